//! Calls to the source, each bounded in time and shielded from panics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use taskplane_core::{BackendError, ErrorKind, Principal};

use crate::{Push, Pushes, Resolution, SnapshotSource};

/// How a call ended.
pub(super) enum Reply {
    Fetched(Principal, Result<Resolution, Failure>),
    Enumerated(Result<Vec<Principal>, Failure>),
    Subscribed(Result<Pushes, Failure>),
    Pushed(Push, Pushes),
    Unsubscribed,
}

pub(super) struct Failure {
    pub(super) error: BackendError,
    pub(super) timed_out: bool,
}

/// The calls in flight. They share one queue and are served in the order in which they wake, so
/// neither a long sweep nor a flood of pushes can starve the other.
pub(super) struct Calls {
    source: Arc<dyn SnapshotSource>,
    running: FuturesUnordered<BoxFuture<'static, Reply>>,
}

impl Calls {
    pub(super) fn new(source: Arc<dyn SnapshotSource>) -> Self {
        Self { source, running: FuturesUnordered::new() }
    }

    pub(super) fn fetch(&mut self, principal: Principal, limit: Duration) {
        let source = self.source.clone();
        self.running.push(Box::pin(async move {
            let result = bounded("fetch", limit, async { source.snapshot(&principal).await }).await;
            Reply::Fetched(principal, result)
        }));
    }

    pub(super) fn enumerate(&mut self, limit: Duration) {
        let source = self.source.clone();
        let call = async move { source.principals().await };
        self.running.push(bounded("enumeration", limit, call).map(Reply::Enumerated).boxed());
    }

    pub(super) fn subscribe(&mut self, limit: Duration) {
        let source = self.source.clone();
        let call = async move { source.subscribe().await };
        self.running.push(bounded("subscription", limit, call).map(Reply::Subscribed).boxed());
    }

    pub(super) fn listen(&mut self, mut subscription: Pushes) {
        self.running.push(Box::pin(async move {
            match AssertUnwindSafe(subscription.next()).catch_unwind().await {
                Ok(Some(push)) => Reply::Pushed(push, subscription),
                Ok(None) | Err(_) => Reply::Unsubscribed,
            }
        }));
    }

    /// `None` at once if nothing is in flight. Cancel-safe.
    pub(super) async fn next(&mut self) -> Option<Reply> {
        self.running.next().await
    }
}

async fn bounded<T>(
    what: &str,
    limit: Duration,
    call: impl Future<Output = Result<T, BackendError>>,
) -> Result<T, Failure> {
    let unavailable = |how: String| {
        BackendError::new(ErrorKind::Unavailable, format!("the snapshot source's {what} {how}"))
    };
    let (error, timed_out) =
        match tokio::time::timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(Ok(answer))) => return Ok(answer),
            Ok(Ok(Err(error))) => (error, false),
            Ok(Err(_panic)) => (unavailable("panicked".into()), false),
            Err(_elapsed) => (unavailable(format!("gave no answer in {limit:?}")), true),
        };
    Err(Failure { error, timed_out })
}
