//! Walking backwards over a stream that can only be read forwards.

use std::ops::RangeInclusive;

/// The most messages that one window may hold.
const MAX_MESSAGES: u64 = 1024;

/// Chooses adjacent ranges of sequences, newest first, each of which one request can read whole.
///
/// A window widens fast over sequences that hold nothing, and narrows when it holds too much.
#[derive(Debug)]
pub(crate) struct Windows {
    first: u64,
    /// The newest sequence not yet covered.
    top: u64,
    width: u64,
    crowd: Option<Crowd>,
}

impl Windows {
    /// Covers `sequences`, for a reader who wants about `wanted` messages.
    pub(crate) fn new(sequences: RangeInclusive<u64>, wanted: usize) -> Self {
        let (first, top) = sequences.into_inner();
        // A task takes three sequences, and leaves a message at the last.
        Self { first: first.max(1), top, width: 4 * wanted.max(1) as u64, crowd: None }
    }

    /// The window to read, and how many messages to ask for. `None` once all is covered.
    pub(crate) fn current(&self) -> Option<(RangeInclusive<u64>, usize)> {
        let width = self.width();
        (width > 0).then(|| (self.top - (width - 1)..=self.top, width.min(MAX_MESSAGES) as usize))
    }

    /// The current window was read whole, and held this many messages.
    pub(crate) fn covered(&mut self, messages: usize) {
        let width = self.width();
        self.top -= width;
        let growth = match messages as u64 {
            0 => 16,
            messages => (MAX_MESSAGES / 2 / messages).clamp(1, 4),
        };
        self.width = width.saturating_mul(growth);
        self.crowd = self.crowd.filter(|crowd| crowd.at < self.top);
    }

    /// One request could read the current window only up to `reached`.
    pub(crate) fn too_wide(&mut self, reached: u64) {
        let width = self.width();
        let fitted = reached.saturating_sub(self.top - width);
        self.width = (width / 2).max(1);
        self.crowd = Some(Crowd { at: reached, fitted });
    }

    fn width(&self) -> u64 {
        let remaining = self.top.saturating_sub(self.first - 1);
        let careful = self.crowd.map_or(u64::MAX, |Crowd { at, fitted }| {
            (self.top.saturating_sub(at) / 2).max(fitted / 2).max(1)
        });
        self.width.min(careful).min(remaining)
    }
}

/// A place that held too much to read. A window goes at most half-way there, so finding where the
/// crowd ends is a binary search.
#[derive(Clone, Copy, Debug)]
struct Crowd {
    at: u64,
    /// How many of its sequences one request could read.
    fitted: u64,
}
