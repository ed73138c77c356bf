//! Brokers alone, with no store and no handler.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use taskplane::memory::MemBroker;
use taskplane_core::broker::{Demand, Route, Subscribe};
use taskplane_core::{Broker, Bytes, InvocationId, TaskName};
use tokio::time::timeout;

use crate::load::{IN_FLIGHT, PATIENCE, until};

/// What an invocation carries through [`route_lease_ack`].
pub const BODY: Bytes = Bytes::from_static(&[b'x'; 64]);

/// `count` times, routes an invocation to each of `queues` queues and then retrieves each by name.
pub async fn route_and_retrieve(queues: usize, count: usize) -> Result<Duration> {
    let (broker, names, id) = (MemBroker::new(), names(queues)?, InvocationId::new());
    let started = Instant::now();
    for _ in 0..count {
        for name in &names {
            broker.route_invocation_for_task(&id, name).await?;
        }
        for name in &names {
            broker.retrieve_invocation(Some(name)).await?.context("an invocation is missing")?;
        }
    }
    Ok(started.elapsed())
}

/// `count` times, routes to the next of `queues` queues that are never empty, and retrieves from
/// whichever has its turn.
pub async fn among_busy_queues(queues: usize, count: usize) -> Result<Duration> {
    let (broker, names, id) = (MemBroker::new(), names(queues)?, InvocationId::new());
    for name in names.iter().chain(&names) {
        broker.route_invocation_for_task(&id, name).await?;
    }
    let started = Instant::now();
    for name in names.iter().cycle().take(count) {
        broker.route_invocation_for_task(&id, name).await?;
        broker.retrieve_invocation(None).await?.context("an invocation is missing")?;
    }
    let elapsed = started.elapsed();
    let busy = broker.stats(None).await?.iter().filter(|queue| queue.ready > 0).count();
    ensure!(busy == queues, "only {busy} queues of {queues} stayed busy");
    Ok(elapsed)
}

/// Routes `count` invocations while a subscriber leases and acknowledges them, until the broker
/// holds none.
pub async fn route_lease_ack(broker: Arc<dyn Broker>, count: usize) -> Result<Duration> {
    let queue: TaskName = "bench.queue".parse()?;
    let mut subscription = broker.subscribe(Subscribe::new([queue.clone()])).await?;
    let acker = broker.clone();
    let consumer = async move {
        let (demand, mut seen) = (Demand::new(IN_FLIGHT), HashSet::with_capacity(count));
        while seen.len() < count {
            for delivery in timeout(PATIENCE, subscription.lease(&demand)).await?? {
                acker.ack(&delivery).await?;
                seen.insert(delivery.message);
            }
        }
        anyhow::Ok(subscription.close().await?)
    };
    let (router, name) = (broker.clone(), queue.clone());
    let producer = async move {
        let routes = stream::iter(0..count).map(|_| {
            let mut route = Route::named(InvocationId::new(), name.clone());
            route.hint = Some(BODY);
            router.route(route)
        });
        routes.buffer_unordered(IN_FLIGHT).try_collect::<()>().await
    };

    let started = Instant::now();
    let (producer, consumer) = (tokio::spawn(producer), tokio::spawn(consumer));
    producer.await??;
    consumer.await??;
    let is_empty = async || {
        Ok(broker.stats(Some(&queue)).await?.iter().all(|queue| queue.ready + queue.leased == 0))
    };
    until("the queue is empty", is_empty).await?;
    Ok(started.elapsed())
}

fn names(count: usize) -> Result<Vec<TaskName>> {
    (0..count).map(|n| Ok(format!("bench.task_{n}").parse()?)).collect()
}
