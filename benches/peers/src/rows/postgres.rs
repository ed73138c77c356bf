//! The rows of our PostgreSQL back end.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use taskplane::Runtime;
use taskplane_benches::end_to_end::Batch;
use taskplane_benches::load::threads;
use taskplane_benches::{latency, sustained};

use super::{Row, by_default};
use crate::backend::Backend;
use crate::options::Options;
use crate::ours;
use crate::report::{Target, Unit};
use crate::rounds::{Round, each_round, percentile, rate};
use crate::servers::Postgres;
use crate::theirs::{apalis, graphile, river};

const TASKS: usize = 30_000;
/// For the rows that wait for a slow peer.
const FEWER: usize = 15_000;
const RIVER: &str = "riverqueue on PostgreSQL";
const GRAPHILE: &str = "graphile_worker";

pub(super) const ROWS: &[Row] = &[
    Row {
        name: "postgres-graphile",
        work: "end to end on PostgreSQL",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.8),
        ours: |o| end_to_end(o, o.batch(o.scaled(TASKS))),
        theirs: Some((GRAPHILE, |o| rate(o.scaled(TASKS), async |n| graphile::run(o, n).await))),
    },
    Row {
        name: "postgres-river",
        work: "end to end on PostgreSQL",
        unit: Unit::PerSecond,
        target: Target::Ratio(4.0),
        ours: |o| end_to_end(o, o.batch(o.scaled(FEWER))),
        theirs: Some((RIVER, |o| rate(o.scaled(FEWER), river::on_postgres))),
    },
    Row {
        name: "postgres-apalis",
        work: "end to end on PostgreSQL",
        unit: Unit::PerSecond,
        target: Target::Ratio(2.0),
        ours: |o| end_to_end(o, o.batch(o.scaled(FEWER))),
        theirs: Some(("apalis-postgres", |o| {
            rate(o.scaled(FEWER), async |n| apalis::postgres::run(o, n).await)
        })),
    },
    Row {
        name: "postgres-16",
        work: "end to end on PostgreSQL, at the default concurrency of 16",
        unit: Unit::PerSecond,
        target: Target::Ratio(1.0),
        ours: |o| end_to_end(o, by_default(o.scaled(FEWER))),
        theirs: Some((RIVER, |o| rate(o.scaled(FEWER), river::on_postgres))),
    },
    Row {
        name: "postgres-latency-graphile",
        work: "idle latency on PostgreSQL, median",
        unit: Unit::Seconds,
        target: Target::Ratio(1.0),
        ours: |o| percentile(o, 50, latencies),
        theirs: Some((GRAPHILE, |o| percentile(o, 50, graphile::latencies))),
    },
    Row {
        name: "postgres-latency-river",
        work: "idle latency on PostgreSQL, median",
        unit: Unit::Seconds,
        target: Target::Ratio(1.0),
        ours: |o| percentile(o, 50, latencies),
        theirs: Some((RIVER, |o| percentile(o, 50, river::latencies))),
    },
    Row {
        name: "postgres-million",
        work: "end to end on PostgreSQL, 1,000,000 tasks stored and 100,000 delayed",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.7),
        ours: on_filled,
        theirs: Some(("taskplane, empty", |o| end_to_end(o, o.batch(o.scaled(TASKS))))),
    },
    Row {
        name: "postgres-open-transaction",
        work: "end to end on PostgreSQL, in the third minute beside an open transaction",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.7),
        ours: |o| each_round(async || beside_open_transaction(o).await),
        theirs: Some(("taskplane without it, in its first seconds", |o| {
            each_round(async || sustain(o, &Postgres::start()?, 2..15).await)
        })),
    },
];

fn end_to_end(options: &Options, batch: Batch) -> Result<Round<'_>> {
    rate(batch.tasks, async move |_| {
        batch.run(Backend::Postgres.start(options).await?.runtime()).await
    })
}

async fn latencies(options: &Options, count: usize) -> Result<Vec<Duration>> {
    latency::idle(Backend::Postgres.start(options).await?.runtime(), count).await
}

fn on_filled(options: &Options) -> Result<Round<'_>> {
    let server = Postgres::start()?;
    threads()?.block_on(async {
        ours::fill(options, &Runtime::connect(server.url()).await?).await?;
        server.settle().await
    })?;
    rate(options.scaled(TASKS), async move |n| {
        options.batch(n).run(&Runtime::connect(server.url()).await?).await
    })
}

/// While a transaction that has an id stays open, vacuum can remove no row that dies.
async fn beside_open_transaction(options: &Options) -> Result<f64> {
    let server = Postgres::start()?;
    let pool = server.pool().await?;
    let mut transaction = pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
    let id = || sqlx::query_scalar::<_, String>("SELECT pg_current_xact_id()::text");
    let before = id().fetch_one(&mut *transaction).await?;
    let rate = sustain(options, &server, 120..180).await?;
    ensure!(id().fetch_one(&mut *transaction).await? == before, "the transaction has ended");
    Ok(rate)
}

async fn sustain(options: &Options, server: &Postgres, seconds: Range<u64>) -> Result<f64> {
    let time = |seconds| Duration::from_secs(seconds).mul_f64(options.scale);
    let (runtime, step) = (Runtime::connect(server.url()).await?, options.scaled(5_000));
    sustained::rate_in(time(seconds.start)..time(seconds.end), &runtime, options.batch(step)).await
}
