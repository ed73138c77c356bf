//! Messages that no task needs.

use std::collections::BTreeSet;
use std::time::Duration;

use taskplane_core::broker::InvocationCheck;
use taskplane_core::{BackendError, Broker, InvocationId, async_trait};
use taskplane_nats_harness::Server;
use taskplane_testkit::eventually;

use crate::support::*;

struct Needs(BTreeSet<InvocationId>);

#[async_trait]
impl InvocationCheck for Needs {
    async fn is_needed(&self, invocation: InvocationId) -> Result<bool, BackendError> {
        Ok(self.0.contains(&invocation))
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_sweep_removes_what_is_not_needed_in_bounded_steps() {
    let site = Site::shared();
    let broker = site.open().await;
    let ready = fill(&broker, 600, job).await;
    let delayed = fill(&broker, 3, || job_in(HOUR)).await;
    let needs = Needs([ready[0], ready[599], delayed[1]].into());

    broker.sweep(&needs).await.unwrap();
    assert!(counts(&broker).await[0] > 2);
    broker.sweep(&needs).await.unwrap();
    comes_to_count(&broker, [2, 0, 1]).await;
    assert_eq!(drain(&broker).await, [ready[0], ready[599]]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn what_is_left_behind_after_a_round_goes_within_a_minute_of_the_queue_draining() {
    let site = Site::shared();
    let broker = site.open().await;
    let needs = Needs(BTreeSet::from_iter(fill(&broker, 500, job).await));
    let sweep_a_minute_later = async || {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(60)).await;
        tokio::time::resume();
        broker.sweep(&needs).await.unwrap();
        site.stream_info().await["state"]["messages"].clone()
    };
    broker.sweep(&needs).await.unwrap();
    // As if its canceler had died.
    put(&broker, job_in(HOUR)).await;
    assert_eq!(sweep_a_minute_later().await, 501);

    assert_eq!(drain(&broker).await.len(), 500);
    eventually("the queue to drain", async || site.stream_info().await["state"]["messages"] == 1)
        .await;
    assert_eq!(sweep_a_minute_later().await, 0);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn what_a_killed_server_brings_back_leaves_the_counts_and_the_storage() {
    let mut server = Server::start();
    let site = Site::at(server.url());
    let broker = site.open().await;
    let mut needs = Needs(BTreeSet::new());
    // With this round done, only the restart can bring on the next.
    broker.sweep(&needs).await.unwrap();
    // Removed messages fill more than a block of the server's, and others keep the block in use.
    for _ in 0..600 {
        let mut removed = job_in(HOUR);
        removed.hint = Some(vec![b'x'; 16_000].into());
        needs.0.insert(put(&broker, job_in(HOUR)).await);
        put(&broker, removed.clone()).await;
        broker.remove(removed).await.unwrap();
    }
    // A server that brings nothing back still has this one, as if its canceler had died.
    put(&broker, job_in(HOUR)).await;
    for _ in 0..2 {
        server.restart();
        eventually("the broker to reconnect", async || broker.ping().await.is_ok()).await;
    }
    println!("after the kills: {}", site.stream_info().await["state"]["messages"]);

    eventually("the sweep to leave what is needed", async || {
        broker.sweep(&needs).await.is_ok() && site.stream_info().await["state"]["messages"] == 600
    })
    .await;
    comes_to_count(&broker, [0, 0, 600]).await;
}
