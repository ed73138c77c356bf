//! Each timer and limit of the configuration, with no help from pushes.

use taskplane_snapshot_plane::{Denial, Readiness, SignedDuration, SnapshotManagerConfig};
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn each_kind_of_answer_is_fetched_again_a_little_before_its_own_bound() {
    let source = Source::with(&[("live", Row::Live(1)), ("revoked", Row::Revoked(1))]);
    source.fault(fetch("failing"), Fault::Fail);
    let _manager = source.start(fixed(&["live", "revoked", "absent", "failing"])).await;
    sleep(REVOKED_TTL * 10).await;
    assert_jittered_below(&source.gaps(&fetch("live")), REFRESH);
    assert_jittered_below(&source.gaps(&fetch("revoked")), REVOKED_TTL);
    assert_jittered_below(&source.gaps(&fetch("absent")), UNKNOWN_TTL);
    assert_jittered_below(&source.gaps(&fetch("failing")), BACKOFF);
    assert_eq!(source.count(&Call::Enumerate), 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_does_not_stretch_the_refresh_interval() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.fault(fetch("a"), Fault::Slow(REFRESH / 2));
    let config = SnapshotManagerConfig { fetch_timeout: REFRESH, ..fixed(&["a"]) };
    let _manager = source.start(config).await;
    sleep(REFRESH * 10).await;
    assert_jittered_below(&source.gaps(&fetch("a")), REFRESH);
}

#[tokio::test(start_paused = true)]
async fn a_revocation_that_is_never_pushed_applies_within_the_refresh_interval() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(fixed(&["a"])).await;
    source.set("a", Row::Revoked(2));
    assert_eq!(manager.admit("a"), Ok(1));
    sleep(REFRESH - TICK).await;
    assert_eq!(manager.admit("a"), Err(Denial::Revoked));
}

#[tokio::test(start_paused = true)]
async fn a_live_principal_reported_absent_once_is_admitted_again_within_unknown_ttl() {
    let source = Source::with(&[("a", Row::Live(7))]);
    let manager = source.start(fixed(&["a"])).await;
    sleep(REFRESH * 10).await;
    source.set("a", Row::Absent);
    manager.refresh_now();
    settle().await;
    assert_eq!(manager.admit("a"), Err(Denial::Unknown));

    source.set("a", Row::Live(7));
    sleep(UNKNOWN_TTL - TICK).await;
    assert_eq!(manager.admit("a"), Ok(7));
}

#[tokio::test(start_paused = true)]
async fn only_restoring_access_waits_on_revoked_ttl() {
    let source = Source::with(&[("a", Row::Revoked(2))]);
    let manager = source.start(fixed(&["a"])).await;
    source.set("a", Row::Live(3));
    sleep(REVOKED_TTL / 2).await;
    assert_eq!(manager.admit("a"), Err(Denial::Revoked));
    sleep(REVOKED_TTL / 2).await;
    assert_eq!(manager.admit("a"), Ok(3));
}

#[tokio::test(start_paused = true)]
async fn an_absence_after_a_tombstone_stands_for_unknown_ttl_only() {
    let source = Source::with(&[("a", Row::Revoked(2))]);
    let manager = source.start(fixed(&["a"])).await;
    source.push("a", Row::Absent).await;
    source.set("a", Row::Live(3));
    sleep(UNKNOWN_TTL).await;
    assert_eq!(manager.admit("a"), Ok(3));
}

#[tokio::test(start_paused = true)]
async fn fixed_is_ready_only_when_every_principal_has_an_answer_of_some_kind() {
    let source = Source::with(&[("live", Row::Live(1)), ("revoked", Row::Revoked(1))]);
    source.fault(fetch("absent"), Fault::Slow(BACKOFF));
    let manager = source.start(fixed(&["live", "revoked", "absent"])).await;
    assert_eq!((manager.readiness(), manager.stats().unresolved), (Readiness::Loading, 1));
    assert_eq!(manager.admit("live"), Ok(1), "each answer applies as it arrives");
    assert_eq!(manager.admit("absent"), Err(Denial::NotLoaded));
    sleep(BACKOFF).await;
    assert_eq!((manager.readiness(), manager.stats().unresolved), (Readiness::Ready, 0));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_down_at_start_is_tried_again_after_each_backoff() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.script().outage = Some(Fault::Fail);
    let manager = source.start(all(&[])).await;
    sleep(BACKOFF * 10).await;
    assert_eq!(manager.readiness(), Readiness::CatalogueUnavailable);
    assert_eq!(manager.admit("a"), Err(Denial::NotLoaded));
    assert_jittered_below(&source.gaps(&Call::Enumerate), BACKOFF);
    assert_jittered_below(&source.gaps(&Call::Subscribe), BACKOFF);

    source.heal();
    sleep(BACKOFF).await;
    assert_eq!((manager.readiness(), manager.admit("a")), (Readiness::Ready, Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn no_more_than_max_concurrent_fetches_are_ever_in_flight() {
    let source = Source::with(&[]);
    (0..50).for_each(|n| source.set(&format!("p{n}"), Row::Live(1)));
    source.script().outage = Some(Fault::Slow(BACKOFF / 10));
    source.fault(fetch("p7"), Fault::Hang);
    let manager = source.start(all(&["p1", "p7"])).await;
    for _ in 0..100 {
        manager.refresh_now();
        sleep(BACKOFF / 7).await;
    }
    assert_eq!(source.script().most_in_flight, 4);
    assert_eq!(manager.stats().unresolved, 1, "constant refreshes starve nobody");
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_never_returns_is_abandoned_and_the_snapshot_kept() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(fixed(&["a"])).await;
    source.fault(fetch("a"), Fault::Hang);
    manager.refresh_now();
    sleep(FETCH_TIMEOUT - TICK).await;
    assert_eq!((manager.stats().timeouts, source.script().in_flight), (0, 1));
    sleep(TICK * 2).await;
    let stats = manager.stats();
    assert_eq!((stats.timeouts, stats.failures, source.script().in_flight), (1, 0, 0));
    assert!(stats.last_error.unwrap().to_string().contains("no answer in 3s"));
    assert_eq!((manager.readiness(), manager.admit("a")), (Readiness::Ready, Ok(1)));
    sleep(BACKOFF).await;
    assert_eq!(source.count(&fetch("a")), 3);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_never_returns_stops_no_tick_push_or_refresh() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.fault(fetch("stuck"), Fault::Hang);
    let config = SnapshotManagerConfig { fetch_timeout: REFRESH * 100, ..fixed(&["stuck", "a"]) };
    let manager = source.start(config).await;

    source.set("a", Row::Live(2));
    sleep(REFRESH).await;
    assert_eq!(manager.admit("a"), Ok(2));
    source.push("a", Row::Live(3)).await;
    assert_eq!(manager.admit("a"), Ok(3));
    source.set("a", Row::Live(4));
    manager.refresh_now();
    settle().await;
    assert_eq!(manager.admit("a"), Ok(4));
    assert_eq!(source.count(&fetch("stuck")), 1);
}

#[tokio::test(start_paused = true)]
async fn a_principal_that_always_fails_delays_no_other() {
    let source = Source::with(&[("z", Row::Live(1))]);
    source.fault(fetch("a"), Fault::Fail);
    let config = SnapshotManagerConfig { max_concurrent_fetches: 1, ..fixed(&["a", "z"]) };
    let manager = source.start(config).await;
    assert_eq!(manager.admit("z"), Ok(1));
    sleep(REFRESH * 10).await;
    assert_jittered_below(&source.gaps(&fetch("z")), REFRESH);
    assert_eq!((manager.readiness(), manager.stats().unresolved), (Readiness::Unresolved, 1));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_panics_counts_as_one_that_failed() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.script().outage = Some(Fault::Panic);
    let manager = source.start(all(&["a"])).await;
    let stats = manager.stats();
    assert_eq!((stats.failures, stats.failed_enumerations, stats.subscription_gaps), (1, 1, 1));
    source.heal();
    sleep(BACKOFF).await;
    assert_eq!(manager.admit("a"), Ok(1));
}

#[tokio::test(start_paused = true)]
async fn readiness_does_not_flap_while_a_negative_answer_is_rechecked() {
    let source = Source::with(&[("revoked", Row::Revoked(1))]);
    let config = SnapshotManagerConfig {
        unknown_ttl: SignedDuration::from_secs(1),
        revoked_ttl: SignedDuration::from_secs(1),
        max_concurrent_fetches: 1,
        ..fixed(&["absent", "revoked"])
    };
    let manager = source.start(config).await;
    let mut readiness = manager.readiness_watch();
    assert_eq!(*readiness.borrow_and_update(), Readiness::Ready);
    // Each recheck outlasts the time to live twice: waiting for the only slot, and then running.
    source.script().outage = Some(Fault::Slow(FETCH_TIMEOUT - TICK * 100));
    sleep(FETCH_TIMEOUT * 20).await;
    assert!(!readiness.has_changed().unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_negative_answer_runs_out_when_its_recheck_fails() {
    for fault in [Fault::Fail, Fault::Hang] {
        let source = Source::with(&[]);
        let manager = source.start(fixed(&["absent"])).await;
        source.fault(fetch("absent"), fault);
        sleep(UNKNOWN_TTL - TICK * 2).await;
        assert_eq!(manager.readiness(), Readiness::Ready);
        sleep(FETCH_TIMEOUT).await;
        let mut readiness = manager.readiness_watch();
        assert_eq!(*readiness.borrow_and_update(), Readiness::Unresolved);
        sleep(UNKNOWN_TTL * 5).await;
        assert!(!readiness.has_changed().unwrap(), "a retry in flight resolves nothing");
        assert_eq!(manager.admit("absent"), Err(Denial::Unknown));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_source_fails_admission_closed_at_valid_until_and_recovery_is_automatic() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(all(&[])).await;
    source.fault(fetch("a"), Fault::Hang);
    sleep(VALIDITY - TICK * 2).await;
    assert_eq!((manager.readiness(), manager.admit("a")), (Readiness::Ready, Ok(1)));
    sleep(TICK).await;
    assert_eq!(manager.admit("a"), Err(Denial::Expired));
    settle().await;
    assert_eq!(manager.readiness(), Readiness::Unresolved);
    assert_eq!(manager.admission().revoked_through(&who("a")), None);

    source.heal();
    sleep(FETCH_TIMEOUT + BACKOFF).await;
    assert_eq!((manager.readiness(), manager.admit("a")), (Readiness::Ready, Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_asked_for_during_a_fetch_fetches_again() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.fault(fetch("a"), Fault::Slow(BACKOFF));
    let manager = source.start(fixed(&["a"])).await;
    source.set("a", Row::Revoked(2));
    manager.refresh_now();
    sleep(BACKOFF * 2).await;
    assert_eq!(manager.admit("a"), Err(Denial::Revoked));
}
