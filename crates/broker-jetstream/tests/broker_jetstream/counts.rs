//! Counts that the server's consumers get wrong.

use futures_util::future::join_all;
use serde_json::Value;
use taskplane_core::Broker;
use taskplane_core::broker::Route;

use crate::support::*;

/// Deletes all but one of many messages, while others keep asking for their consumers' counts.
async fn counts_after_deletes_under_watch(make: fn() -> Route) -> [u64; 4] {
    const MESSAGES: u64 = 1_000;
    let site = Site::shared();
    let (broker, connection, stream) = (site.open().await, site.connect().await, site.stream());
    fill(&broker, MESSAGES as usize, make).await;
    let watch = async |name: String| loop {
        let subject = format!("CONSUMER.INFO.{stream}.{name}");
        connection.api::<Value>(&subject, &()).await.unwrap();
    };
    let watchers = site.consumers().await.into_iter().cycle().take(4).map(watch);
    let delete = async {
        for sequence in 1..MESSAGES {
            connection.delete_message(&stream, sequence).await.unwrap();
        }
    };
    tokio::select! {
        () = delete => {}
        _ = join_all(watchers) => unreachable!(),
    }
    let stats = broker.stats(None).await.unwrap();
    stats.first().map_or([0; 4], |queue| [queue.ready, queue.leased, queue.delayed, queue.held])
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_message_that_is_deleted_while_its_queue_is_counted_is_taken_off_once() {
    assert_eq!(counts_after_deletes_under_watch(job).await, [1, 0, 0, 0]);
    assert_eq!(counts_after_deletes_under_watch(|| job_in(HOUR)).await, [0, 0, 1, 0]);
    assert_eq!(counts_after_deletes_under_watch(held_job).await, [0, 0, 0, 1]);
}
