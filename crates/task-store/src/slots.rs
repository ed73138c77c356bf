//! Counting what a sharded map holds against its limit.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// A slot is taken before an entry is inserted, so racing writers cannot pass the limit together.
pub(crate) struct Slots {
    taken: AtomicUsize,
    limit: usize,
}

impl Slots {
    pub(crate) fn new(limit: Option<usize>) -> Self {
        Self { taken: AtomicUsize::new(0), limit: limit.unwrap_or(usize::MAX) }
    }

    /// Takes a slot, unless all are taken.
    pub(crate) fn take(&self) -> bool {
        let one_more = |taken| (taken < self.limit).then(|| taken + 1);
        self.taken.fetch_update(SeqCst, SeqCst, one_more).is_ok()
    }

    pub(crate) fn give_back(&self) {
        self.taken.fetch_sub(1, SeqCst);
    }

    pub(crate) fn taken(&self) -> usize {
        self.taken.load(SeqCst)
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn all_taken(&self) -> bool {
        self.taken() >= self.limit
    }
}
