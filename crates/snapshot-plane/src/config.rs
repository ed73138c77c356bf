//! The eight choices that an operator makes.

use std::collections::HashSet;
use std::time::Duration;

use jiff::SignedDuration;
use taskplane_core::Principal;

/// Which principals a manager keeps snapshots of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TrackedPrincipals {
    /// Exactly these. The manager is ready when every one is resolved.
    Fixed(Vec<Principal>),
    /// Everything that the source knows. The manager is ready when at least one is resolved.
    All {
        /// Fetched without waiting for the first enumeration, and then treated like any other.
        seed: Vec<Principal>,
    },
}

impl TrackedPrincipals {
    pub(crate) fn listed(&self) -> &[Principal] {
        match self {
            Self::Fixed(principals) | Self::All { seed: principals } => principals,
        }
    }
}

/// How a [`SnapshotManager`](crate::SnapshotManager) keeps its map fresh.
///
/// There is no default, because each value trades safety against load or availability. Timers
/// fire at a random 80% to 95% of the times given here; the two timeouts are exact.
#[derive(Clone, Debug)]
pub struct SnapshotManagerConfig {
    /// Which principals to track.
    pub principals: TrackedPrincipals,
    /// How often each live principal is fetched again, and the catalogue enumerated again. It
    /// bounds how long a revocation takes when its push is lost.
    pub refresh_interval: Duration,
    /// How long "the source has no row" stands before a recheck. It applies to every absence, so it
    /// bounds how long a lagging replica can lock a customer out.
    pub unknown_ttl: SignedDuration,
    /// How long a tombstone stands before a recheck. Only restoring access waits on it.
    pub revoked_ttl: SignedDuration,
    /// The pause before trying again after a call to the source failed or timed out.
    pub retry_backoff: Duration,
    /// The most fetches in flight at once.
    pub max_concurrent_fetches: usize,
    /// When a fetch, or an attempt to subscribe, is abandoned. The principal keeps what it had.
    pub fetch_timeout: Duration,
    /// When an enumeration is abandoned. The tracked set stays as it was.
    pub enumeration_timeout: Duration,
}

impl SnapshotManagerConfig {
    /// Reports the first fault, in the order of the fields: a repeated principal, a time that is
    /// not positive, or zero concurrency.
    pub fn validate(&self) -> Result<(), SnapshotManagerConfigError> {
        let mut seen = HashSet::new();
        if let Some(repeated) = self.principals.listed().iter().find(|&each| !seen.insert(each)) {
            return Err(SnapshotManagerConfigError::RepeatedPrincipal(repeated.clone()));
        }
        let fields = [
            ("refresh_interval", !self.refresh_interval.is_zero()),
            ("unknown_ttl", self.unknown_ttl.is_positive()),
            ("revoked_ttl", self.revoked_ttl.is_positive()),
            ("retry_backoff", !self.retry_backoff.is_zero()),
            ("max_concurrent_fetches", self.max_concurrent_fetches > 0),
            ("fetch_timeout", !self.fetch_timeout.is_zero()),
            ("enumeration_timeout", !self.enumeration_timeout.is_zero()),
        ];
        match fields.into_iter().find(|&(_, positive)| !positive) {
            Some((field, _)) => Err(SnapshotManagerConfigError::NotPositive { field }),
            None => Ok(()),
        }
    }
}

/// Why a [`SnapshotManagerConfig`] was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotManagerConfigError {
    /// A time or a count is zero or negative.
    #[error("{field} must be greater than zero")]
    #[non_exhaustive]
    NotPositive {
        /// The field's name.
        field: &'static str,
    },
    /// The list or the seed names a principal twice.
    #[error("principals lists `{0}` more than once")]
    RepeatedPrincipal(Principal),
    /// A `Fixed` list does not fit the map.
    #[error(
        "principals lists {listed} principals, but the map's generation capacity is {capacity}; \
         raise it with SnapshotMap::with_generation_capacity"
    )]
    #[non_exhaustive]
    OverCapacity {
        /// The length of the list.
        listed: usize,
        /// The map's generation capacity.
        capacity: usize,
    },
}
