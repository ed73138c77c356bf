use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use taskplane_broker_jetstream::StreamRetentionConfig::Interest;
use taskplane_core::Priority::High;
use taskplane_core::broker::Subscribe;
use taskplane_core::{Broker, ErrorKind, TaskName};
use taskplane_nats_harness::Cluster;
use taskplane_testkit::eventually;

use crate::support::*;

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn killing_the_leader_of_the_stream_or_of_a_consumer_loses_nothing() {
    for of_consumer in [false, true] {
        let mut cluster = Cluster::start();
        let site = Site::at(cluster.url())
            .with(|config| config.with_replicas(3).with_lease(Duration::from_secs(2)));
        let broker = site.open().await;
        let mut worker = Worker::of(&broker).await;
        let mut owed: HashSet<_> = fill(&broker, 200, job).await.into_iter().collect();
        owed.insert(put(&broker, job_in(Duration::from_secs(2))).await);
        for id in worker.work(50).await {
            owed.remove(&id);
        }

        let lane = site.consumers().await.into_iter().find(|name| name.starts_with("workers"));
        let info = match of_consumer {
            true => site.api("CONSUMER.INFO", &format!(".{}", lane.unwrap()), Value::Null).await,
            false => site.stream_info().await,
        };
        cluster.kill(cluster.node_named(info["cluster"]["leader"].as_str().unwrap()));

        owed.insert(put_at_last(&broker, job()).await);
        while !owed.is_empty() {
            for delivery in worker.lease(16).await {
                if broker.ack(&delivery).await.is_ok() {
                    owed.remove(&delivery.invocation);
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_replica_without_a_leader_is_not_taken_for_a_stream_that_works() {
    let mut cluster = Cluster::start();
    let site = Site::at(cluster.url()).with(|config| config.with_replicas(3));
    site.open().await;
    let leader =
        cluster.node_named(site.stream_info().await["cluster"]["leader"].as_str().unwrap());
    let survivor = Site { url: cluster.node_url((leader + 1) % 3), ..site };
    let (broker, nats) = (survivor.open().await, survivor.connect().await);
    // The leader goes last, or the other two might elect the survivor.
    cluster.kill((leader + 2) % 3);
    cluster.kill(leader);

    let subject = format!("STREAM.INFO.{}", survivor.stream());
    let answers = async || {
        nats.api::<Value>(&subject, &()).await.is_ok_and(|info| info["cluster"]["leader"].is_null())
    };
    eventually("the survivor to answer that the stream has no leader", answers).await;
    assert_eq!(broker.ping().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(broker.retrieve_invocation(None).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn what_was_just_routed_is_retrieved_or_purged_wherever_its_consumer_is_led() {
    let cluster = Cluster::start();
    let site = Site::at(cluster.url()).with(|config| config.with_replicas(3));
    let broker = site.open().await;
    // With several consumers, some are led by a server that follows the stream.
    for round in 0..200 {
        let name: TaskName = format!("name{}", round % 7).parse().unwrap();
        let id = put(&broker, job_with(|route| route.queue = Some(name.clone()))).await;
        if round % 3 == 0 {
            broker.purge(Some(&name)).await.unwrap();
        } else {
            assert_eq!(broker.retrieve_invocation(Some(&name)).await.unwrap(), Some(id));
        }
    }
    site.comes_to_hold(0).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn under_interest_every_group_gets_what_is_routed_while_its_consumer_is_being_made() {
    const PRODUCERS: usize = 24;
    let cluster = Cluster::start();
    let site = Site::at(cluster.url()).keeping(Interest).with(|config| config.with_replicas(3));
    let at_node = |n| Site { url: cluster.node_url(n % Cluster::SIZE), ..site.clone() };
    let brokers = join_all((0..PRODUCERS).map(async |n| at_node(n).open().await)).await;
    let other = site.in_group("other").open().await;
    for round in 0..5 {
        let name: TaskName = format!("name{round}").parse().unwrap();
        Worker::with(&other, Subscribe::new([name.clone()]))
            .await
            .subscription
            .close()
            .await
            .unwrap();
        let urgent =
            || job_with(|route| (route.queue, route.priority) = (Some(name.clone()), High));
        // They come one by one, so that some find a consumer that has no leader yet.
        let routed = join_all(brokers.iter().zip(0..).map(async |(broker, turn)| {
            tokio::time::sleep(Duration::from_millis(2 * turn)).await;
            put(broker, urgent()).await
        }));
        let routed: HashSet<_> = routed.await.into_iter().collect();
        for group in [&brokers[0], &other] {
            let kept = group.retrieve_invocations(PRODUCERS, Some(&name)).await.unwrap();
            assert_eq!(HashSet::from_iter(kept), routed, "round {round}");
        }
    }
}
