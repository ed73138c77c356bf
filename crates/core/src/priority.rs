//! How a task's turns compare with those of others under the same name.

use crate::task::text_enum;

text_enum! {
    /// Within one queue, priorities are served by weighted turns: of 13 tasks started while all
    /// three wait, 9 are high, 3 normal and 1 low. The lowest slows down but never starves.
    #[derive(Default)]
    Priority, "priority" {
        /// Nine turns in thirteen.
        High = "high",
        /// Three turns in thirteen.
        #[default]
        Normal = "normal",
        /// One turn in thirteen.
        Low = "low",
    }
}

impl Priority {
    /// Every priority, highest first.
    pub const ALL: &[Self] = &[Self::High, Self::Normal, Self::Low];

    /// This priority's share of the turns.
    pub const fn weight(self) -> u32 {
        match self {
            Self::High => 9,
            Self::Normal => 3,
            Self::Low => 1,
        }
    }
}
