//! What the cases share.
//!
//! A case is an `async fn` that takes a [`Fixture`]. Each file ends with [`cases!`], which makes one
//! test of each case for each back end. A case that is left out of that list is dead code, which
//! the lints refuse.

mod checks;
mod fixture;
#[cfg(feature = "jetstream")]
mod jetstream;
mod jobs;

use std::panic::Location;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub(crate) use checks::{accepted, all_tasks, drained, history, inject, inject_once, serve, until};
pub(crate) use fixture::{Fixture, HOUR, INTERVAL, Kind, LEASE, LONG_LEASE, Process};
pub(crate) use jobs::{Attempt, Attempts, Job, Outcome, QUICK_RETRY, by_hand, double, json};
use tokio::runtime::Builder;

/// Expands to the tests `memory::<case>` and `jetstream::<case>`.
///
/// In memory, a case runs on one thread under paused time, unless it is listed after `real_time:`.
/// Those, and all cases on JetStream, run on two threads in real time. A list that starts with
/// `jetstream_only:` is for what cannot be staged in memory.
macro_rules! cases {
    (jetstream_only: $($case:ident),* $(,)?) => {
        #[cfg(feature = "jetstream")]
        mod jetstream {
            $(cases!(@test [#[ignore = "needs NATS: run cargo xtask test"]] JetStream Real $case);)*
        }
    };
    ($($paused:ident),* $(,)? $(; real_time: $($real:ident),* $(,)?)?) => {
        mod memory {
            $(cases!(@test [] Memory Paused $paused);)*
            $($(cases!(@test [] Memory Real $real);)*)?
        }
        cases!(jetstream_only: $($paused,)* $($($real,)*)?);
    };
    (@test [$(#[$attr:meta])*] $kind:ident $time:ident $case:ident) => {
        #[test]
        $(#[$attr])*
        fn $case() {
            use $crate::rig::{Fixture, Kind, Time, run};
            run(Time::$time, super::$case(Fixture::new(Kind::$kind, Kind::$kind)));
        }
    };
}

/// How long one wait may last, by tokio's clock. Only a failing case sits it out.
const WAIT_DEADLINE: Duration = Duration::from_secs(60);

/// How long one case may last, by the real clock.
const CASE_DEADLINE: Duration = Duration::from_secs(600);

pub(crate) enum Time {
    Paused,
    Real,
}

/// Runs one case on a tokio runtime of its own.
pub(crate) fn run(time: Time, case: impl Future<Output = ()>) {
    let runtime = match time {
        Time::Paused => Builder::new_current_thread().enable_all().start_paused(true).build(),
        Time::Real => Builder::new_multi_thread().enable_all().worker_threads(2).build(),
    };
    let (ring, alarm) = tokio::sync::oneshot::channel();
    let (_running, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        (ended.recv_timeout(CASE_DEADLINE) == Err(RecvTimeoutError::Timeout)).then(|| ring.send(()))
    });
    runtime.unwrap().block_on(async {
        tokio::select! {
            () = Box::pin(case) => {}
            _ = alarm => panic!("the case did not end within {CASE_DEADLINE:?}"),
        }
    });
}

/// Awaits `future`, and panics if that takes a minute.
#[track_caller]
pub(crate) fn soon<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    async move {
        let output = tokio::time::timeout(WAIT_DEADLINE, future).await;
        output.unwrap_or_else(|_| panic!("{caller}: waited {WAIT_DEADLINE:?}"))
    }
}
