//! Finishing a write that a crash of the server has cut in two.
//!
//! The server stores a message first and removes the one that it replaces second. If it dies in
//! between, the older one stays, and would show again once the newer has expired.

use taskplane_core::BackendError;

use crate::JetStreamTaskStore;
use crate::stream::State;

/// A busy server is often caught between the two steps, so the search waits for this many looks.
const LOOKS: usize = 16;

impl JetStreamTaskStore {
    /// Makes no request while the stream has as many subjects as messages.
    pub(crate) async fn finish_rollups(&self, state: &State) -> Result<(), BackendError> {
        let mut surplus = state.messages.saturating_sub(state.subjects);
        for _ in 0..LOOKS {
            if surplus == 0 {
                return Ok(());
            }
            let state = self.stream.state().await?;
            surplus = surplus.min(state.messages.saturating_sub(state.subjects));
        }
        let mut offset = 0;
        while surplus > 0 && (offset as u64) < state.subjects {
            let page = self.stream.subjects(&self.subjects.all(), offset).await?;
            for (subject, messages) in page.iter().filter(|&(_, &messages)| messages > 1) {
                tracing::info!(subject, "removing a message that was replaced as NATS crashed");
                self.stream.keep_latest(subject).await?;
                surplus = surplus.saturating_sub(messages - 1);
            }
            if page.is_empty() {
                break;
            }
            offset += page.len();
        }
        Ok(())
    }
}
