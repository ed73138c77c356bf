use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;
use taskplane_core::Broker;
use taskplane_nats_harness::Cluster;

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
