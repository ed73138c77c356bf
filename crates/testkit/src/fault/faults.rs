//! [`Faults`], and the course that it makes a call take.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use taskplane_core::{BackendError, ErrorKind};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Call, Fault, Method};

/// How many of the latest calls are remembered.
const LOG_CAPACITY: usize = 10_000;

type Decide = Arc<Mutex<dyn FnMut(&Call) -> Fault + Send>>;

/// Controls the wrappers that were given a clone of it: usually the store and the broker of one
/// pretended process.
///
/// ```
/// use taskplane_core::ErrorKind;
/// use taskplane_testkit::{Fault, Faults, Method};
///
/// let faults = Faults::new();
/// faults.set(|call| match call.method {
///     Method::Route => Fault::Fail(ErrorKind::Unavailable),
///     Method::Update if call.state.is_some_and(|state| state.is_terminal()) => Fault::LoseReply,
///     _ => Fault::None,
/// });
/// ```
#[derive(Clone, Default)]
pub struct Faults(Arc<Shared>);

#[derive(Default)]
struct Shared {
    decide: Mutex<Option<Decide>>,
    log: Mutex<Log>,
    // Not a `watch` channel: that wakes its receivers in an order that a seed cannot replay.
    frozen: AtomicBool,
    frozen_changed: Notify,
}

#[derive(Default)]
struct Log {
    latest: VecDeque<Call>,
    counts: HashMap<Method, usize>,
}

impl Faults {
    /// Lets every call through.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks `decide` about each call from now on. It may use this handle: if it calls
    /// [`freeze`](Self::freeze), the call that it was asked about is held back too.
    pub fn set(&self, decide: impl FnMut(&Call) -> Fault + Send + 'static) {
        *self.0.decide.lock() = Some(Arc::new(Mutex::new(decide)));
    }

    /// Lets every call from now on through. It neither thaws, nor ends a fault under way.
    pub fn clear(&self) {
        *self.0.decide.lock() = None;
    }

    /// The latest 10,000 calls, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.0.log.lock().latest.iter().copied().collect()
    }

    /// How often `method` has been called.
    pub fn count(&self, method: Method) -> usize {
        self.0.log.lock().counts.get(&method).copied().unwrap_or(0)
    }

    /// Holds back every call, every reply to a call in flight and every wake-up of a watch, as if
    /// the process were stopped. Never thawed, it is a killed one. A waiting `lease` takes nothing.
    pub fn freeze(&self) {
        self.set_frozen(true);
    }

    /// Lets go of what [`freeze`](Self::freeze) held back.
    pub fn thaw(&self) {
        self.set_frozen(false);
    }

    fn set_frozen(&self, frozen: bool) {
        self.0.frozen.store(frozen, SeqCst);
        self.0.frozen_changed.notify_waiters();
    }

    async fn until_frozen_is(&self, wanted: bool) {
        loop {
            let changed = self.0.frozen_changed.notified();
            if self.0.frozen.load(SeqCst) == wanted {
                return;
            }
            changed.await;
        }
    }

    pub(super) async fn thawed(&self) {
        self.until_frozen_is(false).await;
    }

    /// Runs `wait` once thawed, and gives it up for `None` at the next freeze.
    pub(super) async fn unless_frozen<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.thawed().await;
        tokio::select! {
            biased;
            () = self.until_frozen_is(true) => None,
            answer = wait => Some(answer),
        }
    }

    /// Takes a call through its fault. `effect` owns what it needs, since it may run twice, or late.
    pub(super) async fn run<B: ?Sized, A: Clone, T, F>(
        &self,
        call: Call,
        inner: &Arc<B>,
        arguments: A,
        effect: impl Fn(Arc<B>, A) -> F,
    ) -> Result<T, BackendError>
    where
        F: Future<Output = Result<T, BackendError>> + Send + 'static,
    {
        let fault = self.send(call).await;
        match fault {
            Fault::LandLate(delay) => {
                let (flight, late) = (sleep(delay), effect(Arc::clone(inner), arguments.clone()));
                tokio::spawn(async move {
                    flight.await;
                    drop(late.await);
                });
            }
            Fault::Duplicate => drop(effect(Arc::clone(inner), arguments.clone()).await),
            _ => {}
        }
        self.answer(call, fault, effect(Arc::clone(inner), arguments)).await
    }

    /// Decides about a call, and returns when it would reach the back end.
    pub(super) async fn send(&self, call: Call) -> Fault {
        self.thawed().await;
        let call = self.0.log.lock().record(call);
        let decide = self.0.decide.lock().clone();
        let fault = decide.map_or(Fault::None, |decide| decide.lock()(&call));
        match fault {
            Fault::Delay(delay) => sleep(delay).await,
            Fault::Hang => pending().await,
            _ => {}
        }
        self.thawed().await;
        fault
    }

    /// Runs `effect` unless the fault forbids it, and returns when the reply would arrive.
    pub(super) async fn answer<T>(
        &self,
        call: Call,
        fault: Fault,
        effect: impl Future<Output = Result<T, BackendError>>,
    ) -> Result<T, BackendError> {
        let injected = |kind| {
            Err(BackendError::new(kind, format!("{fault:?} was injected into {:?}", call.method)))
        };
        let answer = match fault {
            Fault::Fail(kind) => return injected(kind),
            Fault::LandLate(_) => return injected(ErrorKind::OutcomeUnknown),
            _ => effect.await,
        };
        match fault {
            Fault::DelayReply(delay) => sleep(delay).await,
            Fault::HangAfter => pending().await,
            _ => {}
        }
        self.thawed().await;
        if fault == Fault::LoseReply { injected(ErrorKind::OutcomeUnknown) } else { answer }
    }
}

impl Log {
    fn record(&mut self, mut call: Call) -> Call {
        call.index = self.latest.back().map_or(0, |last| last.index + 1);
        if self.latest.len() == LOG_CAPACITY {
            self.latest.pop_front();
        }
        self.latest.push_back(call);
        *self.counts.entry(call.method).or_default() += 1;
        call
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faults").field("frozen", &self.0.frozen).finish_non_exhaustive()
    }
}
