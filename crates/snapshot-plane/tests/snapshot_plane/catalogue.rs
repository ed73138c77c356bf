//! Tracking everything that the source knows.

use taskplane_snapshot_plane::{Denial, Readiness, SnapshotMap};
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn all_is_ready_as_soon_as_one_principal_is_resolved() {
    let source = Source::with(&[("a", Row::Live(1)), ("b", Row::Live(1))]);
    source.fault(fetch("a"), Fault::Hang);
    let manager = source.start(all(&[])).await;
    assert_eq!((manager.readiness(), manager.stats().unresolved), (Readiness::Ready, 1));
    assert_eq!(manager.admit("a"), Err(Denial::NotLoaded));
    assert_eq!(manager.admit("stranger"), Err(Denial::Unknown));
}

#[tokio::test(start_paused = true)]
async fn the_catalogue_is_enumerated_again_every_refresh_interval() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(all(&[])).await;
    source.set("new", Row::Live(5));
    sleep(REFRESH).await;
    assert_eq!(manager.admit("new"), Ok(5));
    sleep(REFRESH * 10).await;
    assert_jittered_below(&source.gaps(&Call::Enumerate), REFRESH);
}

#[tokio::test(start_paused = true)]
async fn the_seed_is_admitted_although_the_enumeration_never_returns() {
    let source = Source::with(&[("seeded", Row::Live(1)), ("other", Row::Live(1))]);
    source.fault(Call::Enumerate, Fault::Hang);
    let manager = source.start(all(&["seeded"])).await;
    assert_eq!((manager.readiness(), manager.admit("seeded")), (Readiness::Ready, Ok(1)));
    assert_eq!(manager.admit("other"), Err(Denial::NotLoaded));
}

#[tokio::test(start_paused = true)]
async fn an_enumeration_that_never_returns_is_abandoned_visibly_and_changes_nothing() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(all(&[])).await;
    source.fault(Call::Enumerate, Fault::Hang);
    manager.refresh_now();
    sleep(ENUMERATION_TIMEOUT - TICK).await;
    assert_eq!(manager.stats().failed_enumerations, 0);
    sleep(TICK * 2).await;
    assert_eq!(manager.stats().failed_enumerations, 1);
    assert!(manager.stats().last_error.unwrap().to_string().contains("enumeration"));
    sleep(VALIDITY * 2).await;
    assert_eq!((manager.stats().tracked, manager.admit("a")), (1, Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_principal_that_leaves_the_catalogue_is_dropped_but_its_generation_remembered() {
    let source = Source::with(&[("a", Row::Live(5)), ("b", Row::Live(1))]);
    let manager = source.start(all(&["a"])).await;
    source.delete("a");
    source.fault(fetch("a"), Fault::Fail);
    sleep(REFRESH).await;
    assert_eq!((manager.admit("a"), manager.stats().tracked), (Err(Denial::Unknown), 1));
    let fetches = source.count(&fetch("a"));
    sleep(REFRESH * 3).await;
    assert_eq!(source.count(&fetch("a")), fetches);

    source.heal();
    source.set("a", Row::Live(4));
    sleep(REFRESH).await;
    assert!(manager.admit("a").is_err() && manager.stats().refused_updates > 0);
    source.set("a", Row::Live(5));
    sleep(BACKOFF).await;
    assert_eq!(manager.admit("a"), Ok(5));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_in_flight_does_not_bring_back_a_dropped_principal() {
    let source = Source::with(&[("a", Row::Live(1)), ("b", Row::Live(1))]);
    let manager = source.start(all(&[])).await;
    source.fault(fetch("a"), Fault::Slow(BACKOFF));
    manager.refresh_now();
    settle().await;
    source.delete("a");
    manager.refresh_now();
    sleep(BACKOFF * 3).await;
    assert_eq!((manager.admit("a"), manager.stats().tracked), (Err(Denial::Unknown), 1));
}

#[tokio::test(start_paused = true)]
async fn a_principal_that_is_dropped_and_listed_again_waits_for_a_new_fetch() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.fault(fetch("a"), Fault::Slow(BACKOFF));
    let manager = source.start(all(&[])).await;
    source.delete("a");
    manager.refresh_now();
    settle().await;
    source.set("a", Row::Revoked(2));
    manager.refresh_now();
    sleep(BACKOFF).await;
    assert_eq!(manager.admit("a"), Err(Denial::NotLoaded));
    sleep(BACKOFF).await;
    assert_eq!(manager.admit("a"), Err(Denial::Revoked));
}

#[tokio::test(start_paused = true)]
async fn an_enumeration_does_not_drop_a_principal_that_was_pushed_while_it_ran() {
    let source = Source::with(&[("a", Row::Live(1))]);
    source.fault(Call::Enumerate, Fault::Slow(BACKOFF));
    let manager = source.start(all(&[])).await;
    source.set("new", Row::Live(2));
    source.push("new", Row::Live(2)).await;
    sleep(BACKOFF * 2).await;
    assert_eq!((manager.admit("a"), manager.admit("new")), (Ok(1), Ok(2)));
}

#[tokio::test(start_paused = true)]
async fn an_empty_catalogue_is_not_ready_and_says_so() {
    let source = Source::with(&[]);
    let manager = source.start(all(&["seeded"])).await;
    assert_eq!(manager.loaded().await, Readiness::EmptyCatalogue);
    assert!(manager.readiness().to_string().contains("no principals"));
    source.set("first", Row::Live(1));
    source.push("first", Row::Live(1)).await;
    assert_eq!(manager.readiness(), Readiness::Ready);
}

#[tokio::test(start_paused = true)]
async fn a_full_map_refuses_new_principals_visibly_and_keeps_its_tombstones() {
    let source = Source::with(&[("a", Row::Live(1)), ("gone", Row::Revoked(3))]);
    let manager = source.start_on(all(&[]), SnapshotMap::new().with_generation_capacity(2)).await;
    source.delete("gone");
    source.set("new", Row::Live(1));
    sleep(REFRESH).await;
    assert_eq!(manager.admit("new"), Err(Denial::Unknown));
    assert_eq!(manager.stats().refused_at_capacity, 1);

    source.set("gone", Row::Live(3));
    source.push("gone", Row::Live(3)).await;
    assert!(manager.admit("gone").is_err());
    source.push("a", Row::Revoked(2)).await;
    assert_eq!(manager.admit("a"), Err(Denial::Revoked), "a full map still takes revocations");
}

#[tokio::test(start_paused = true)]
async fn strangers_take_no_room_and_cause_no_fetch() {
    let source = Source::with(&[]);
    let map = SnapshotMap::new().with_generation_capacity(1);
    let manager = source.start_on(all(&["never-existed"]), map).await;
    assert_eq!(manager.admit("stranger"), Err(Denial::Unknown));
    source.push("deleted", Row::Absent).await;
    source.set("a", Row::Live(1));
    sleep(REFRESH).await;
    assert_eq!((manager.admit("a"), manager.stats().refused_at_capacity), (Ok(1), 0));
    assert_eq!(source.count(&fetch("stranger")) + source.count(&fetch("deleted")), 0);
}
