use std::time::Duration;

use taskplane_broker_jetstream::StreamRetentionConfig::{self, Interest, Limits, WorkQueue};
use taskplane_core::{Broker, Priority, Timestamp};

use crate::support::*;

/// Both policies that have limits, with these.
fn limited(
    max_age: Option<Duration>,
    max_messages: Option<i64>,
    max_bytes: Option<i64>,
) -> [StreamRetentionConfig; 2] {
    [Limits { max_age, max_messages, max_bytes }, WorkQueue { max_age, max_messages, max_bytes }]
}

fn policies() -> [(&'static str, StreamRetentionConfig); 3] {
    [("Interest", Interest), ("Limits", UNLIMITED), ("WorkQueue", StreamRetentionConfig::default())]
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_work_queue_keeps_a_message_until_one_worker_acknowledges_it() {
    let site = Site::shared();
    let broker = site.open().await;
    put(&broker, job()).await;
    let delivery = Worker::of(&broker).await.lease(1).await.remove(0);
    site.comes_to_hold(1).await;
    broker.ack(&delivery).await.unwrap();
    site.comes_to_hold(0).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_work_queue_refuses_a_second_group() {
    let site = Site::shared();
    let (first, early) = (site.open().await, site.in_group("early").open().await);
    let id = put(&first, job()).await;
    assert_refused(
        site.in_group("late").try_open().await,
        &["\"late\"", "\"workers\"", "one group"],
    );
    assert_refused(early.retrieve_invocation(None).await, &["\"early\"", "one group"]);
    assert_eq!(drain(&first).await, [id]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_limits_a_late_group_replays_what_is_held_in_every_lane() {
    let site = Site::shared().keeping(UNLIMITED);
    let first = site.open().await;
    let mut ids = fill(&first, 3, job).await;
    ids.push(put(&first, job_of("ada")).await);
    ids.push(put(&first, job_with(|route| route.priority = Priority::Low)).await);
    assert_eq!(drain(&first).await.len(), 5);
    assert_eq!((drain(&first).await, counts(&first).await), (vec![], [0; 3]));

    let late = site.in_group("late").open().await;
    assert_eq!(counts(&late).await, [5, 0, 0]);
    let mut replayed = Worker::of(&late).await.work(5).await;
    replayed.sort();
    assert_eq!(replayed, ids);
    site.comes_to_hold(5).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_interest_the_first_route_is_kept_although_nobody_has_subscribed() {
    let broker = Site::shared().keeping(Interest).open().await;
    for route in [job(), job_of("ada"), job_with(|route| route.queue = None)] {
        let id = put(&broker, route).await;
        assert_eq!(drain(&broker).await, [id]);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_interest_a_late_group_sees_only_what_comes_after() {
    let site = Site::shared().keeping(Interest);
    let first = site.open().await;
    let before = put(&first, job()).await;
    let mut late = Worker::of(&site.in_group("late").open().await).await;
    let after = put(&first, job()).await;
    assert_eq!(late.work(1).await, [after]);
    late.gets_nothing().await;
    assert_eq!(drain(&first).await, [before, after]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_interest_a_message_stays_until_every_group_has_acknowledged_it() {
    let site = Site::shared().keeping(Interest);
    let (first, second) = (site.open().await, site.in_group("second").open().await);
    // The second group is away while the producer opens a lane that it has never seen.
    Worker::of(&second).await.subscription.close().await.unwrap();
    let id = put(&first, job_with(|route| route.priority = Priority::High)).await;
    assert_eq!(drain(&first).await, [id]);
    site.comes_to_hold(1).await;
    assert_eq!(Worker::of(&second).await.work(1).await, [id]);
    site.comes_to_hold(0).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn one_groups_purge_leaves_another_its_messages() {
    for retention in [Interest, UNLIMITED] {
        let site = Site::shared().keeping(retention);
        let first = site.open().await;
        let mut second = Worker::of(&site.in_group("second").open().await).await;
        let ids = fill(&first, 3, job).await;
        first.purge(None).await.unwrap();
        assert_eq!(drain(&first).await, []);
        assert_eq!(second.work(3).await, ids);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_every_policy_a_delay_is_counted_kept_and_purged() {
    for (_, retention) in policies() {
        let site = Site::shared().keeping(retention);
        let broker = site.open().await;
        put(&broker, job_in(HOUR)).await;
        put(&site.open().await, job_in(HOUR)).await;
        comes_to_count(&broker, [0, 0, 2]).await;
        let mut route = job_in(QUIET);
        route.hint = Some("hint".into());
        put(&broker, route.clone()).await;
        let delivery = Worker::of(&broker).await.lease(1).await.remove(0);
        assert!(Some(Timestamp::now()) >= route.not_before);
        assert_eq!((delivery.invocation, delivery.hint), (route.invocation, route.hint));
        broker.purge(None).await.unwrap();
        assert_eq!(counts(&broker).await, [0, 1, 0]);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_every_policy_what_was_handed_back_keeps_its_order_for_the_next_process() {
    for (policy, retention) in policies() {
        let site = Site::shared().keeping(retention);
        let broker = site.open().await;
        let ids = fill(&broker, 3, job).await;
        let (mut worker, mut leased) = (Worker::of(&broker).await, Vec::new());
        while leased.len() < ids.len() {
            leased.extend(worker.lease(ids.len()).await);
        }
        worker.subscription.close().await.unwrap();
        for delivery in &leased {
            broker.release(delivery).await.unwrap();
        }
        assert_eq!(Worker::of(&site.open().await).await.work(3).await, ids, "{policy}");
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn at_the_limit_on_messages_the_oldest_are_dropped() {
    for retention in limited(None, Some(3), None) {
        let broker = Site::shared().keeping(retention).open().await;
        let ids = fill(&broker, 5, job).await;
        assert_eq!(drain(&broker).await, ids[2..]);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn at_the_limit_on_bytes_the_oldest_are_dropped() {
    for retention in limited(None, None, Some(10_000)) {
        let broker = Site::shared().keeping(retention).open().await;
        let large = || job_with(|route| route.hint = Some(vec![0; 3_000].into()));
        let ids = fill(&broker, 5, large).await;
        assert_eq!(drain(&broker).await, ids[2..]);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn at_the_limit_on_age_a_message_is_dropped() {
    for retention in limited(Some(QUIET), None, None) {
        let site = Site::shared().keeping(retention);
        let broker = site.open().await;
        put(&broker, job()).await;
        site.comes_to_hold(0).await;
        assert_eq!(drain(&broker).await, []);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn the_policy_of_a_stream_is_not_changed_in_any_direction() {
    for (existing, retention) in policies() {
        let site = Site::shared().keeping(retention);
        let broker = site.open().await;
        let id = put(&broker, job()).await;
        let before = site.stream_info().await["config"].take();
        for (wanted, other) in policies().into_iter().filter(|(name, _)| *name != existing) {
            assert_refused(site.keeping(other).try_open().await, &[existing, wanted, "delete"]);
        }
        assert_eq!(site.stream_info().await["config"], before);
        assert_eq!(drain(&broker).await, [id]);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn limits_that_the_server_would_refuse_or_ignore_are_errors() {
    for (name, retentions) in [
        ("max_age", limited(Some(Duration::ZERO), None, None)),
        ("max_age", limited(Some(Duration::from_millis(99)), None, None)),
        ("max_age", limited(Some(Duration::MAX), None, None)),
        ("max_messages", limited(None, Some(0), None)),
        ("max_messages", limited(None, Some(-1), None)),
        ("max_bytes", limited(None, None, Some(0))),
        ("max_bytes", limited(None, None, Some(i64::MIN))),
    ] {
        for retention in retentions {
            assert_refused(Site::shared().keeping(retention).try_open().await, &[name, "None"]);
        }
    }
}
