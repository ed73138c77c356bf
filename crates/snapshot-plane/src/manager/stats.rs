//! The manager's counters.

use taskplane_core::BackendError;

/// What a manager has done since it started, and how it stands.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SnapshotStats {
    /// Fetches started.
    pub fetches: u64,
    /// Fetches that returned an error or panicked.
    pub failures: u64,
    /// Fetches abandoned at `fetch_timeout`.
    pub timeouts: u64,
    /// Enumerations that returned an error, panicked or were abandoned.
    pub failed_enumerations: u64,
    /// Attempts to subscribe that failed, and subscriptions that ended or lagged.
    pub subscription_gaps: u64,
    /// Answers and pushes refused because of their generation.
    pub refused_updates: u64,
    /// Times that a new principal was refused because the map was full.
    pub refused_at_capacity: u64,
    /// Principals tracked now.
    pub tracked: usize,
    /// Tracked principals without an unexpired answer now.
    pub unresolved: usize,
    /// The latest failure of a call to the source, however long ago.
    pub last_error: Option<BackendError>,
}
