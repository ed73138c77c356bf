//! The one lock round the state, and sleeping and waking outside it.

use std::convert::Infallible;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep_until;

use crate::state::{Alarms, State};

/// Who is to be woken once the lock is released.
#[derive(Debug, Default)]
pub(crate) struct Wakes {
    /// One caller of `wait_for_work` for each message that became ready.
    pub(crate) waiters: usize,
    /// Parked subscriptions.
    pub(crate) bells: Vec<Arc<Notify>>,
    /// Whether sleepers must set their timers sooner.
    pub(crate) timers: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Shared {
    state: Mutex<State>,
    work: Notify,
    /// How many wait on `work`. Each is counted before it takes the lock to look for work, so
    /// whoever adds work after that look sees it.
    waiters: AtomicUsize,
    timers: Notify,
}

impl Shared {
    /// Runs `change` under the lock, then wakes whom it concerns.
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let answer = change(&mut state);
        let wakes = &mut state.queues.wakes;
        wakes.waiters = wakes.waiters.min(self.waiters.load(Relaxed));
        if wakes.waiters > 0 || wakes.timers || !wakes.bells.is_empty() {
            let wakes = mem::take(wakes);
            drop(state);
            self.wake(wakes);
        }
        answer
    }

    fn wake(&self, wakes: Wakes) {
        for bell in wakes.bells {
            bell.notify_one();
        }
        for _ in 0..wakes.waiters {
            self.work.notify_one();
        }
        if wakes.timers {
            self.timers.notify_waiters();
        }
    }

    /// Returns once some queue has work. If it is dropped after it was chosen to wake, `Notify`
    /// chooses another waiter.
    pub(crate) async fn work(&self) {
        let _counted = Counted::new(&self.waiters);
        let has_work = || self.with(|state| state.count(None)) > 0;
        // Looking before getting in line leaves the wake-ups to those who sleep.
        while !has_work() {
            let mut woken = pin!(self.work.notified());
            woken.as_mut().enable();
            if has_work() {
                return;
            }
            self.sleep(woken).await;
        }
    }

    /// Waits to be `woken`, and meanwhile readies what falls due or expires.
    pub(crate) async fn sleep(&self, woken: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = woken => {}
            never = self.keep_time() => match never {},
        }
    }

    async fn keep_time(&self) -> Infallible {
        loop {
            let sooner = self.timers.notified();
            let Alarms { clock, due, expiry } = self.with(State::alarms);
            tokio::select! {
                biased;
                () = sooner => {}
                () = when(expiry.map(sleep_until)) => {}
                () = when(due.map(|due| clock.sleep_until(due))) => {}
            }
        }
    }
}

/// Waits for `timer`, or for ever.
async fn when(timer: Option<impl Future<Output = ()>>) {
    match timer {
        Some(timer) => timer.await,
        None => std::future::pending().await,
    }
}

/// Adds one to a count for as long as it lives.
struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
