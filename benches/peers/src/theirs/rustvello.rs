//! rustvello's in-memory broker.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustvello_core::broker::Broker;
use rustvello_mem::broker::MemBroker;
use rustvello_proto::identifiers::{InvocationId, TaskId};

pub(crate) async fn route_and_retrieve(queues: usize, count: usize) -> Result<Duration> {
    let (broker, id) = (MemBroker::new(), InvocationId::new());
    let names: Vec<_> = (0..queues).map(|n| TaskId::new("bench", format!("task_{n}"))).collect();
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
