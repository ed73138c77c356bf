//! The least that a queue on JetStream can do: confirmed publishes, one pull consumer, and acks.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::{StreamExt, TryStreamExt, stream};
use taskplane_benches::broker::BODY;
use taskplane_benches::load::{IN_FLIGHT, PATIENCE, until};
use tokio::time::timeout;

use crate::options::Options;
use crate::servers::Nats;

const NAME: &str = "bare";

pub(crate) async fn run(options: &Options, count: usize) -> Result<Duration> {
    let nats = Nats::single(options)?;
    let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await?);
    let retention = RetentionPolicy::WorkQueue;
    let config = Config { name: NAME.into(), retention, ..Config::default() };
    let queue = jetstream.create_stream(config).await?;
    let durable_name = Some(NAME.into());
    let config = pull::Config { durable_name, max_ack_pending: -1, ..pull::Config::default() };
    let consumer = queue.create_consumer(config).await?;
    let batch = options.peer_batch.get();
    let mut messages = consumer.stream().max_messages_per_batch(batch).messages().await?;

    let consumer = async move {
        let mut seen = HashSet::with_capacity(count);
        while seen.len() < count {
            let message = timeout(PATIENCE, messages.next()).await?.context("the pull ended")??;
            message.ack().await.map_err(|error| anyhow!(error))?;
            seen.insert(message.info().map_err(|error| anyhow!(error))?.stream_sequence);
        }
        anyhow::Ok(())
    };
    let producer = async move {
        let publishes = stream::iter(0..count)
            .map(|_| async { jetstream.publish(NAME, BODY).await?.await.map(drop) });
        publishes.buffer_unordered(IN_FLIGHT).try_collect::<()>().await
    };

    let started = Instant::now();
    let (producer, consumer) = (tokio::spawn(producer), tokio::spawn(consumer));
    producer.await??;
    consumer.await??;
    until("the queue is empty", async || Ok(queue.get_info().await?.state.messages == 0)).await?;
    Ok(started.elapsed())
}
