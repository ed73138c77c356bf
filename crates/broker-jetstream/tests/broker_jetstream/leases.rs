use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::Value;
use taskplane_core::broker::{Delivery, Lease, Subscribe};
use taskplane_core::{Broker, ErrorKind, InvocationId, Timestamp};

use crate::support::*;

/// Runs a future on this thread, with no tokio runtime.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_lease_is_extended_from_a_foreign_thread_while_the_runtime_is_blocked() {
    let broker = Site::shared().open().await;
    put(&broker, job()).await;
    let delivery = Worker::of(&broker).await.lease(1).await.remove(0);
    let extended = thread::spawn(move || block_on(broker.extend(&delivery))).join().unwrap();
    assert_eq!(extended.unwrap(), Lease::Held);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn the_brokers_own_lease_expires_and_is_not_changed_by_a_subscriber() {
    let site = Site::shared().with(|config| config.with_lease(QUIET));
    let broker = site.open().await;
    Worker::with(&broker, Subscribe::new([jobs()]).with_lease(HOUR)).await;
    let id = put(&broker, job()).await;
    let mut worker = Worker::of(&broker).await;
    let (first, again) = (worker.lease(1).await.remove(0), worker.lease(1).await.remove(0));
    assert_eq!((first.invocation, again.invocation), (id, id));
    assert!(again.count > first.count);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_lease_of_a_subscribers_own_expires_while_its_lane_stays_busy() {
    let broker = Site::shared().with(|config| config.with_lease(HOUR)).open().await;
    let request = Subscribe::new([jobs()]).with_lease(Duration::from_millis(500));
    let mut worker = Worker::with(&broker, request).await;
    let abandoned = put(&broker, job()).await;
    worker.lease(1).await;
    soon(async {
        loop {
            put(&broker, job()).await;
            if worker.work(1).await == [abandoned] {
                break;
            }
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn extensions_of_a_subscribers_own_lease_pause_at_the_start_of_each_second() {
    let site = Site::shared();
    let (broker, nats) = (site.open().await, site.connect().await);
    let advisories = format!("$JS.EVENT.ADVISORY.CONSUMER.MSG_NAKED.{}.*", site.stream());
    let mut naks = nats.client().subscribe(advisories).await.unwrap();
    nats.ping().await.unwrap();
    put(&broker, job()).await;
    let request = Subscribe::new([jobs()]).with_lease(HOUR);
    let delivery = Worker::with(&broker, request).await.lease(1).await.remove(0);
    soon(naks.next()).await;

    // One extension may be on its way when a pause begins.
    let (mut seconds, mut interrupted) = (HashSet::new(), HashSet::new());
    while seconds.len() < 4 {
        assert_eq!(broker.extend(&delivery).await.unwrap(), Lease::Held);
        let nak: Value = serde_json::from_slice(&soon(naks.next()).await.unwrap().payload).unwrap();
        let at: Timestamp = nak["timestamp"].as_str().unwrap().parse().unwrap();
        seconds.insert(at.as_second());
        if (10..30).contains(&at.subsec_millisecond()) {
            assert!(interrupted.insert(at.as_second()), "a second NAK in one pause, at {at}");
        }
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_delivery_from_another_broker_is_refused() {
    let broker = Site::shared().open().await;
    let foreign = Delivery::new(InvocationId::new(), None, 1, 1);
    assert_eq!(broker.ack(&foreign).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
}
