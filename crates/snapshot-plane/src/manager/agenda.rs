//! Deadlines, earliest first.

use std::collections::BTreeSet;
use std::time::Duration;

use taskplane_core::Principal;
use tokio::time::Instant;

/// Stands in for longer waits, which an `Instant` may be unable to hold.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// A random time somewhat less than `bound` after `from`, so that instances do not ask in step and
/// a prompt answer still arrives within the bound.
pub(super) fn jittered(from: Instant, bound: Duration) -> Instant {
    from + bound.min(LONGEST_WAIT).mul_f64(0.80 + 0.15 * fastrand::f64())
}

/// At most one time for each principal. The caller keeps each principal's own time in a `slot`.
pub(super) struct Agenda<T>(BTreeSet<(T, Principal)>);

impl<T: Copy + Ord> Agenda<T> {
    pub(super) fn new() -> Self {
        Self(BTreeSet::new())
    }

    /// Moves the principal from the time in `slot` to `time`.
    pub(super) fn set(&mut self, principal: &Principal, slot: &mut Option<T>, time: Option<T>) {
        if let Some(old) = std::mem::replace(slot, time) {
            self.0.remove(&(old, principal.clone()));
        }
        if let Some(time) = time {
            self.0.insert((time, principal.clone()));
        }
    }

    /// Like `set`, but never to a later time.
    pub(super) fn hasten(&mut self, principal: &Principal, slot: &mut Option<T>, time: T) {
        if slot.is_none_or(|planned| time < planned) {
            self.set(principal, slot, Some(time));
        }
    }

    pub(super) fn earliest(&self) -> Option<T> {
        self.0.first().map(|(time, _)| *time)
    }

    /// Removes the principal with the earliest time, if that has come. The caller clears its slot.
    pub(super) fn pop_reached(&mut self, now: T) -> Option<Principal> {
        self.earliest().filter(|&time| time <= now)?;
        self.0.pop_first().map(|(_, principal)| principal)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}
