//! How a manager starts and ends.

use taskplane_snapshot_plane::{Denial, Readiness, SnapshotManager, SnapshotMap};
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn loaded_waits_for_every_principal_although_all_is_ready_with_one() {
    let source = Source::with(&[("a", Row::Live(1)), ("slow", Row::Live(1))]);
    source.fault(fetch("slow"), Fault::Slow(BACKOFF));
    let manager = source.start(all(&[])).await;
    assert_eq!(manager.admit("slow"), Err(Denial::NotLoaded));
    assert_eq!(manager.loaded().await, Readiness::Ready);
    assert_eq!(manager.admit("slow"), Ok(1));
}

#[tokio::test(start_paused = true)]
async fn shutdown_abandons_calls_and_readiness_falls() {
    let source = Source::with(&[("a", Row::Live(1)), ("stuck", Row::Live(1))]);
    source.fault(fetch("stuck"), Fault::Hang);
    let manager = source.start(all(&[])).await;
    manager.shutdown().await;
    assert_eq!((manager.loaded().await, source.script().in_flight), (Readiness::Stopped, 0));
    manager.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_stops_admitting_at_valid_until_with_no_manager_running() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let manager = source.start(fixed(&["a"])).await;
    manager.shutdown().await;
    sleep(VALIDITY - TICK * 2).await;
    assert_eq!(manager.admit("a"), Ok(1));
    sleep(TICK).await;
    assert_eq!(manager.admit("a"), Err(Denial::Expired));
}

#[tokio::test(start_paused = true)]
async fn the_manager_runs_for_as_long_as_anyone_can_read_its_map() {
    let source = Source::with(&[("a", Row::Live(1))]);
    let admission = source.start(fixed(&["a"])).await.admission();
    sleep(VALIDITY * 2).await;
    assert!(admission.admit(&who("a")).is_ok());
    let readiness = admission.readiness_watch();
    drop(admission);
    settle().await;
    assert_eq!(*readiness.borrow(), Readiness::Stopped);
}

#[test]
fn readiness_falls_when_the_runtime_ends_even_before_the_manager_ran() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let manager = {
        let _inside = runtime.enter();
        SnapshotManager::spawn(fixed(&[]), Source::with(&[]), SnapshotMap::new()).unwrap()
    };
    assert_eq!(manager.readiness(), Readiness::Ready);
    drop(runtime);
    assert_eq!(manager.readiness(), Readiness::Stopped);
}
