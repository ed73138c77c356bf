//! The rules by which the map accepts and refuses answers.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use taskplane_snapshot_plane::{Clock, Denial, Grant, Push, Resolution, Snapshot};
use tokio::time::sleep;

use crate::rig::Row::{Absent, Live, Revoked};
use crate::rig::*;

/// The decision and the count of refusals after the answers, which must come out the same whether
/// they are pushed or fetched.
async fn after(answers: &[Row]) -> (Result<u64, Denial>, u64) {
    let (pushing, polled) = (Source::with(&[]), Source::with(&[]));
    let managers = [pushing.start(fixed(&["a"])).await, polled.start(fixed(&["a"])).await];
    for answer in answers {
        polled.set("a", answer.clone());
        managers[1].refresh_now();
        pushing.push("a", answer.clone()).await;
    }
    let [pushed, fetched] = managers.map(|each| (each.admit("a"), each.stats().refused_updates));
    assert_eq!(pushed, fetched);
    pushed
}

#[tokio::test(start_paused = true)]
async fn an_older_snapshot_is_refused() {
    assert_eq!(after(&[Live(5), Live(4)]).await, (Ok(5), 1));
    assert_eq!(after(&[Revoked(5), Live(4)]).await, (Err(Denial::Revoked), 1));
}

#[tokio::test(start_paused = true)]
async fn an_equal_snapshot_is_refused_against_a_tombstone() {
    assert_eq!(after(&[Revoked(5), Live(5)]).await, (Err(Denial::Revoked), 1));
    assert_eq!(after(&[Revoked(0), Live(0)]).await, (Err(Denial::Revoked), 1));
    assert_eq!(after(&[Revoked(5), Absent, Live(5)]).await, (Err(Denial::Unknown), 1));
}

#[tokio::test(start_paused = true)]
async fn an_equal_snapshot_restores_after_an_absence() {
    assert_eq!(after(&[Live(5), Absent, Live(5)]).await, (Ok(5), 0));
}

#[tokio::test(start_paused = true)]
async fn a_newer_snapshot_is_accepted_also_after_a_tombstone() {
    assert_eq!(after(&[Live(0), Live(6)]).await, (Ok(6), 0));
    assert_eq!(after(&[Revoked(5), Live(6)]).await, (Ok(6), 0));
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_is_accepted_unless_it_is_older() {
    assert_eq!(after(&[Live(5), Revoked(5)]).await, (Err(Denial::Revoked), 0));
    assert_eq!(after(&[Live(5), Revoked(6)]).await, (Err(Denial::Revoked), 0));
    assert_eq!(after(&[Live(5), Revoked(4)]).await, (Ok(5), 1));
}

#[tokio::test(start_paused = true)]
async fn an_absence_denies_now_and_leaves_the_generation_alone() {
    assert_eq!(after(&[Live(5), Absent]).await, (Err(Denial::Unknown), 0));
    assert_eq!(after(&[Live(5), Absent, Live(4)]).await, (Err(Denial::Unknown), 1));
}

fn pushed(generation: u64, validity: Duration, revoked_through: Option<u64>) -> Push {
    let mut snapshot = Snapshot::new(generation, Clock::system().after(validity), Grant::new());
    snapshot.revoked_through = revoked_through;
    Push::Changed(who("a"), Resolution::Present(snapshot))
}

#[tokio::test(start_paused = true)]
async fn an_equal_snapshot_moves_valid_until_later_but_only_a_newer_one_earlier() {
    let source = Source::with(&[]);
    source.fault(fetch("a"), Fault::Fail);
    let manager = source.start(fixed(&["a"])).await;
    for validity in [BACKOFF, VALIDITY, BACKOFF] {
        source.send(pushed(1, validity, None)).await;
    }
    sleep(VALIDITY / 2).await;
    assert_eq!(manager.admit("a"), Ok(1));
    source.send(pushed(2, BACKOFF, None)).await;
    sleep(BACKOFF).await;
    assert_eq!(manager.admit("a"), Err(Denial::Expired));
}

#[tokio::test(start_paused = true)]
async fn a_revocation_is_announced_once_and_remembered_after_a_reinstatement() {
    let source = Source::with(&[("a", Live(1))]);
    let admission = source.start(fixed(&["a"])).await.admission();
    let mut revocations = admission.revocations();
    source.push("a", Absent).await;
    assert!(!revocations.has_changed().unwrap());

    source.set("a", Revoked(2));
    revocations.changed().await.unwrap();
    assert_eq!(admission.revoked_through(&who("a")), Some(2));
    sleep(REVOKED_TTL * 2).await;
    source.push("a", Live(3)).await;
    assert!(admission.admit(&who("a")).is_ok() && !revocations.has_changed().unwrap());
    assert_eq!(admission.revoked_through(&who("a")), Some(2));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_missed_a_tombstone_learns_of_it_from_the_reinstatement() {
    let source = Source::with(&[("a", Live(1))]);
    let manager = source.start(fixed(&["a"])).await;
    let revocations = manager.admission().revocations();
    source.send(pushed(3, VALIDITY, Some(2))).await;
    assert!(revocations.has_changed().unwrap());
    assert_eq!(manager.admission().revoked_through(&who("a")), Some(2));
    assert_eq!(manager.admit("a"), Ok(3));
}

/// One thing that can happen, in any order and any number of times.
#[derive(Clone, Debug)]
enum Step {
    Push(Row),
    /// Fetches answer this from now on, so many milliseconds late.
    Serve(Row, u64),
    Unlist,
    Lag,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let row = || prop_oneof![3 => (0..6u64).prop_map(Live), 2 => (0..6u64).prop_map(Revoked), 1 => Just(Absent)];
    prop_oneof![
        4 => row().prop_map(Step::Push),
        4 => (row(), 0..8u64).prop_map(|(row, late)| Step::Serve(row, late)),
        1 => Just(Step::Unlist),
        1 => Just(Step::Lag),
        1 => (0..20_000u64).prop_map(Step::Wait),
    ]
}

async fn play(steps: Vec<Step>) {
    let source = Source::with(&[("other", Live(1))]);
    let manager = source.start(all(&["a"])).await;
    let (mut highest, mut revoked) = (None, None);
    for step in steps {
        match step {
            Step::Push(row) => {
                source.push("a", row.clone()).await;
                if let Revoked(generation) = row {
                    revoked = revoked.max(Some(generation));
                }
            }
            Step::Serve(row, late) => {
                source.set("a", row);
                source.fault(fetch("a"), Fault::Slow(Duration::from_millis(late)));
                manager.refresh_now();
            }
            Step::Unlist => source.delete("a"),
            Step::Lag => source.send(Push::Lagged).await,
            Step::Wait(millis) => sleep(Duration::from_millis(millis)).await,
        }
        settle().await;
        revoked = revoked.max(source.script().delivered_tombstone);
        if let Ok(generation) = manager.admit("a") {
            assert!(Some(generation) > revoked, "{generation} was revoked through {revoked:?}");
            assert!(Some(generation) >= highest, "went back from {highest:?} to {generation}");
            highest = Some(generation);
        }
    }
    // Whatever came before, the manager still follows the source.
    source.heal();
    source.set("a", Live(6));
    sleep(REVOKED_TTL + REFRESH).await;
    assert_eq!((manager.admit("a"), manager.stats().unresolved), (Ok(6), 0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_pushes_and_fetch_results_readmits_a_revoked_generation(
        seed in any::<u64>(),
        steps in prop::collection::vec(step(), 1..40),
    ) {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(play(steps));
    }
}
