//! The manager's loop: start what is due, publish how things stand, take one reply.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use taskplane_core::Principal;
use tokio::time::Instant;

use super::Control;
use super::agenda::jittered;
use super::calls::{Calls, Failure, Reply};
use super::tracker::Tracker;
use crate::admission::Shared;
use crate::{
    Push, Pushes, Readiness, Resolution, SnapshotManagerConfig, SnapshotSource, SnapshotStats,
    TrackedPrincipals,
};

/// Expiry goes by the time of day, which can be set while the loop sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub(super) struct Driver {
    config: Arc<SnapshotManagerConfig>,
    shared: Arc<Shared>,
    control: Arc<Control>,
    calls: Calls,
    tracker: Tracker,
    /// `None` under `Fixed`.
    catalogue: Option<Catalogue>,
    subscribe_at: Option<Instant>,
    /// Set when the first attempt to subscribe has ended, so that no change falls between the load
    /// and the subscription.
    may_load: bool,
    stats: SnapshotStats,
}

#[derive(Default)]
struct Catalogue {
    due: Option<Instant>,
    running: Option<Enumeration>,
    /// Whether the latest enumeration succeeded; `None` until one has ended.
    succeeded: Option<bool>,
}

struct Enumeration {
    started: Instant,
    /// Principals that were pushed meanwhile, which the listing may be too old to hold.
    pushed: BTreeSet<Principal>,
    repeat: bool,
}

impl Driver {
    pub(super) fn new(
        config: SnapshotManagerConfig,
        source: Arc<dyn SnapshotSource>,
        shared: Arc<Shared>,
        control: Arc<Control>,
    ) -> Self {
        let (config, now) = (Arc::new(config), Instant::now());
        let mut tracker = Tracker::new(config.clone(), shared.clone());
        for principal in config.principals.listed() {
            tracker.track(principal, now);
        }
        let catalogue = matches!(config.principals, TrackedPrincipals::All { .. })
            .then(|| Catalogue { due: Some(now), ..Catalogue::default() });
        let mut driver = Self {
            config,
            shared,
            control,
            calls: Calls::new(source),
            tracker,
            catalogue,
            subscribe_at: Some(now),
            may_load: false,
            stats: SnapshotStats::default(),
        };
        driver.publish();
        driver
    }

    pub(super) async fn run(mut self) {
        loop {
            self.tracker.expire();
            self.start_due_calls(Instant::now());
            self.publish();
            let wake = self.next_wake();
            tokio::select! {
                biased;
                () = self.control.stop.cancelled() => return,
                () = self.control.refresh.notified() => self.refresh_all(),
                Some(reply) = self.calls.next() => self.take(reply),
                () = tokio::time::sleep_until(wake) => {}
            }
            // A source that always answers at once must not keep the thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn start_due_calls(&mut self, now: Instant) {
        if self.subscribe_at.take_if(|at| *at <= now).is_some() {
            self.calls.subscribe(self.config.fetch_timeout);
        }
        if !self.may_load {
            return;
        }
        if let Some(catalogue) = &mut self.catalogue
            && catalogue.due.take_if(|at| *at <= now).is_some()
        {
            catalogue.running =
                Some(Enumeration { started: now, pushed: BTreeSet::new(), repeat: false });
            self.calls.enumerate(self.config.enumeration_timeout);
        }
        while let Some(principal) = self.tracker.start_fetch(now) {
            self.stats.fetches += 1;
            self.calls.fetch(principal, self.config.fetch_timeout);
        }
    }

    fn next_wake(&self) -> Instant {
        let expiry = self.tracker.next_expiry().map(|time| self.shared.map.clock.until(time));
        let latest = Instant::now() + expiry.map_or(LONGEST_SLEEP, |left| left.min(LONGEST_SLEEP));
        let loads = [self.tracker.next_fetch(), self.catalogue.as_ref().and_then(|all| all.due)];
        let loads = loads.into_iter().flatten().filter(|_| self.may_load);
        loads.chain(self.subscribe_at).fold(latest, Instant::min)
    }

    fn take(&mut self, reply: Reply) {
        match reply {
            Reply::Fetched(principal, result) => self.fetched(&principal, result),
            Reply::Enumerated(result) => self.enumerated(result),
            Reply::Subscribed(result) => self.subscribed(result),
            Reply::Pushed(push, subscription) => {
                self.calls.listen(subscription);
                match push {
                    Push::Changed(principal, resolution) => self.pushed(&principal, resolution),
                    Push::Lagged => {
                        self.stats.subscription_gaps += 1;
                        self.refresh_all();
                    }
                }
            }
            Reply::Unsubscribed => self.subscribe_later(),
        }
    }

    fn fetched(&mut self, principal: &Principal, result: Result<Resolution, Failure>) {
        let answer = result.map_err(|Failure { error, timed_out }| {
            let stats = &mut self.stats;
            *if timed_out { &mut stats.timeouts } else { &mut stats.failures } += 1;
            // An outage fails every principal over and over, so warn ever more rarely.
            if (stats.timeouts + stats.failures).is_power_of_two() {
                tracing::warn!(%principal, %error, "could not fetch a snapshot");
            }
            stats.last_error = Some(error);
        });
        self.tracker.fetched(principal, answer.ok(), Instant::now());
    }

    fn enumerated(&mut self, result: Result<Vec<Principal>, Failure>) {
        let Some(catalogue) = &mut self.catalogue else { return };
        let Some(enumeration) = catalogue.running.take() else { return };
        let now = Instant::now();
        catalogue.succeeded = Some(result.is_ok());
        let due = match result {
            Ok(listed) => {
                let principals = listed.into_iter().chain(enumeration.pushed).collect();
                self.tracker.track_only(&principals, now);
                self.shared.catalogued.store(true, Release);
                jittered(enumeration.started, self.config.refresh_interval)
            }
            Err(Failure { error, .. }) => {
                tracing::warn!(%error, "could not list the principals");
                self.stats.failed_enumerations += 1;
                self.stats.last_error = Some(error);
                jittered(now, self.config.retry_backoff)
            }
        };
        catalogue.due = Some(if enumeration.repeat { now } else { due });
    }

    fn subscribed(&mut self, result: Result<Pushes, Failure>) {
        match result {
            Ok(subscription) => {
                self.calls.listen(subscription);
                // Whatever changed while there was no subscription was pushed to nobody.
                self.refresh_all();
            }
            Err(Failure { error, .. }) => {
                tracing::warn!(%error, "could not subscribe to snapshot changes; polling goes on");
                self.stats.last_error = Some(error);
                self.subscribe_later();
            }
        }
        self.may_load = true;
    }

    fn subscribe_later(&mut self) {
        self.stats.subscription_gaps += 1;
        self.subscribe_at = Some(jittered(Instant::now(), self.config.retry_backoff));
    }

    fn pushed(&mut self, principal: &Principal, resolution: Resolution) {
        let now = Instant::now();
        if let Some(catalogue) = &mut self.catalogue
            && resolution != Resolution::Unknown
        {
            self.tracker.track(principal, now);
            if let Some(enumeration) = &mut catalogue.running {
                enumeration.pushed.insert(principal.clone());
            }
        }
        self.tracker.pushed(principal, resolution, now);
    }

    fn refresh_all(&mut self) {
        let now = Instant::now();
        self.tracker.refresh_all(now);
        match &mut self.catalogue {
            Some(Catalogue { running: Some(enumeration), .. }) => enumeration.repeat = true,
            Some(catalogue) => catalogue.due = Some(now),
            None => {}
        }
    }

    fn readiness(&self) -> Readiness {
        let (tracked, resolved) = (self.tracker.tracked(), self.tracker.resolved());
        let listed = self.catalogue.as_ref().map(|catalogue| catalogue.succeeded);
        let troubled = self.stats.failures + self.stats.timeouts > 0;
        match listed {
            None if resolved == tracked => Readiness::Ready,
            Some(_) if resolved > 0 => Readiness::Ready,
            Some(Some(false)) => Readiness::CatalogueUnavailable,
            Some(Some(true)) if tracked == 0 => Readiness::EmptyCatalogue,
            Some(None) if !troubled => Readiness::Loading,
            _ if self.tracker.untried() > 0 && !troubled => Readiness::Loading,
            _ => Readiness::Unresolved,
        }
    }

    /// Shows the state to the handle: counters first, so that they explain any readiness seen.
    fn publish(&mut self) {
        if self.tracker.refused_at_capacity > self.stats.refused_at_capacity {
            let capacity = self.shared.map.capacity;
            tracing::warn!(capacity, "the snapshot map is full and refuses new principals");
        }
        self.stats.refused_at_capacity = self.tracker.refused_at_capacity;
        self.stats.refused_updates = self.tracker.refused_updates;
        self.stats.tracked = self.tracker.tracked();
        self.stats.unresolved = self.tracker.tracked() - self.tracker.resolved();
        *self.control.stats.lock() = self.stats.clone();

        let readiness = self.readiness();
        self.shared
            .readiness
            .send_if_modified(|shown| std::mem::replace(shown, readiness) != readiness);
        if matches!(readiness, Readiness::Ready | Readiness::EmptyCatalogue)
            && self.tracker.untried() == 0
            && self.catalogue.as_ref().is_none_or(|all| all.succeeded == Some(true))
        {
            self.shared.loaded.send_if_modified(|loaded| !std::mem::replace(loaded, true));
        }
    }
}

/// Runs however the task ends: by shutdown, by a panic, or with its runtime.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.readiness.send_replace(Readiness::Stopped);
        self.control.stopped.cancel();
    }
}
