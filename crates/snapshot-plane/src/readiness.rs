//! Whether an instance should be sent traffic.

use std::fmt;

/// Whether admission has fresh answers, or else why not. `Display` gives the reason in words.
///
/// A principal is *resolved* while this instance holds an unexpired answer about it, be it present,
/// revoked or unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// Every `Fixed` principal is resolved, or under `All` at least one.
    Ready,
    /// The first answers have not come yet.
    Loading,
    /// Fetches failed, or answers expired before they were renewed.
    Unresolved,
    /// Nothing is resolved, and the last enumeration failed.
    CatalogueUnavailable,
    /// The source lists no principal.
    EmptyCatalogue,
    /// The manager has ended. Snapshots admit until they expire, and no revocation arrives.
    Stopped,
}

impl Readiness {
    /// Whether this is [`Ready`](Self::Ready).
    pub fn is_ready(&self) -> bool {
        *self == Self::Ready
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ready => "ready",
            Self::Loading => "snapshots are still loading",
            Self::Unresolved => "the snapshot source has not given fresh answers",
            Self::CatalogueUnavailable => "the snapshot source could not list its principals",
            Self::EmptyCatalogue => "the snapshot source has no principals; grant one",
            Self::Stopped => "the snapshot manager has stopped",
        })
    }
}
