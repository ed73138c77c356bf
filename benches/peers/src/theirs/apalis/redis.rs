//! apalis-redis, which keeps each job's payload, state and result.

use std::time::{Duration, Instant};

use anyhow::Result;
use apalis::prelude::{BackendExt, Data, TaskSink, WorkerBuilder};
use apalis_redis::{Config, ConnectionManager, RedisStorage};
use taskplane_benches::latency::{WARM_UP, sample};
use taskplane_benches::load::{Job, Progress, until};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{POLL, PUSH, beside, handle, pushes, time};
use crate::options::Options;
use crate::servers::Redis;

/// Its fetch passes all due jobs to Lua's `unpack`, which fails near 8,000, and the worker dies.
const MOST_WAITING: usize = 7_000;

pub(crate) async fn run(options: &Options, count: usize) -> Result<Duration> {
    let redis = Redis::start().await?;
    let (mut source, backend) = (storage(&redis, options).await?, storage(&redis, options).await?);
    let mut tally = Tally::new(&redis, options).await?;

    let progress = Progress::expecting(count);
    let worker = WorkerBuilder::new("bench").backend(backend.poll_with_interval(POLL));
    let worker = tokio::spawn(worker.data(progress.clone()).build(handle).run());
    let handled = progress.clone();
    let producer = async move {
        for (n, jobs) in pushes(count).enumerate() {
            while (n + 1) * PUSH > handled.done() + MOST_WAITING {
                tokio::time::sleep(POLL).await;
            }
            source.push_bulk(jobs).await?;
        }
        Ok(())
    };
    time(worker, producer, &progress, async || tally.is(count).await).await
}

pub(crate) async fn latencies(options: &Options, count: usize) -> Result<Vec<Duration>> {
    async fn report(_: Job, starts: Data<UnboundedSender<Instant>>) -> bool {
        starts.send(Instant::now()).is_ok()
    }

    let redis = Redis::start().await?;
    let (mut source, backend) = (storage(&redis, options).await?, storage(&redis, options).await?);
    let mut tally = Tally::new(&redis, options).await?;
    let (starts, started) = unbounded_channel::<Instant>();
    let worker = WorkerBuilder::new("bench").backend(backend.poll_with_interval(POLL));
    beside(tokio::spawn(worker.data(starts).build(report).run()), async {
        let submit = async || Ok(source.push(Job::default()).await?);
        let latencies = sample(count, submit, started).await?;
        until("every job is recorded as done", async || tally.is(WARM_UP + count).await).await?;
        Ok(latencies)
    })
    .await
}

/// Nobody listens to its pub/sub events here, so it is spared sending them.
fn config(options: &Options) -> Config {
    Config::default().queue("bench").batch_size(options.peer_batch.get()).emit_events(false)
}

async fn storage(redis: &Redis, options: &Options) -> Result<RedisStorage<Job>> {
    Ok(RedisStorage::new(redis.connect().await?).with_config(config(options)))
}

/// The number of jobs that Redis has as done.
struct Tally {
    connection: ConnectionManager,
    count: redis::Cmd,
}

impl Tally {
    async fn new(redis: &Redis, options: &Options) -> Result<Self> {
        let count = redis::Cmd::scard(config(options).done_jobs_set());
        Ok(Self { connection: redis.connect().await?, count })
    }

    async fn is(&mut self, expected: usize) -> Result<bool> {
        Ok(self.count.query_async::<usize>(&mut self.connection).await? == expected)
    }
}
