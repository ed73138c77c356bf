use std::future::poll_fn;
use std::task::Poll;

use taskplane_core::{Broker, CancellationToken};
use tokio::time::timeout;

use crate::support::*;

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_waiter_that_is_dropped_while_it_checks_a_wake_up_passes_it_on() {
    let (broker, never) = (Site::shared().open().await, CancellationToken::new());
    let (mut first, mut second) = (broker.wait_for_work(&never), broker.wait_for_work(&never));
    assert!(timeout(QUIET, &mut first).await.is_err());
    assert!(timeout(QUIET, &mut second).await.is_err());

    // One poll to be told of the wake-up, and one to take it and begin asking the server.
    let (producer, mut polls) = (broker.clone(), 0);
    let routed = tokio::spawn(async move { put(&producer, job()).await });
    let woken = poll_fn(|context| {
        polls += 1;
        let is_over = first.as_mut().poll(context).is_ready() || polls == 2;
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    });
    soon(woken).await;
    drop(first);
    routed.await.unwrap();
    assert!(soon(second).await);
}
