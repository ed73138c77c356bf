//! The table: what is measured, how much of it, against whom, and the target.

mod flow;
mod operate;
mod postgres;
mod programs;
mod sqlite;
mod workflow;

use anyhow::Result;
use taskplane::Runtime;
use taskplane::memory::InMemoryTaskStore as Store;
use taskplane_benches::end_to_end::Batch;
use taskplane_benches::store::CAPACITY;
use taskplane_benches::{admission, broker, store};

use crate::backend::Backend;
use crate::options::Options;
use crate::report::{Target, Unit};
use crate::rounds::{Round, each_round, on_new_stores, percentile, rate, time_each};
use crate::servers::Nats;
use crate::theirs::{a2a, apalis, bare_nats, rustvello, tollgate};
use crate::{footprint, ours};

/// Sets up whatever a side's rounds share.
type Prepare = fn(&Options) -> Result<Round<'_>>;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) work: &'static str,
    pub(crate) unit: Unit,
    pub(crate) target: Target,
    pub(crate) ours: Prepare,
    pub(crate) theirs: Option<(&'static str, Prepare)>,
}

/// Four rows, one for each back end. The target and the two sides are given the back end.
macro_rules! on_each_backend {
    (name: $($row:tt)*) => {
        &[
            on_each_backend!(Backend::Memory, "memory", "in memory", $($row)*),
            on_each_backend!(Backend::Sqlite, "sqlite", "on SQLite", $($row)*),
            on_each_backend!(Backend::Postgres, "postgres", "on PostgreSQL", $($row)*),
            on_each_backend!(Backend::JetStream, "jetstream", "on JetStream", $($row)*),
        ]
    };
    (
        $backend:expr, $suffix:literal, $place:literal, $name:literal,
        work: $work:literal,
        unit: $unit:expr,
        target: |$which:pat_param| $target:expr,
        ours: $ours:expr,
        theirs: ($against:literal, $theirs:expr),
    ) => {
        Row {
            name: concat!($name, "-", $suffix),
            work: concat!($work, ", ", $place),
            unit: $unit,
            target: {
                let $which = $backend;
                $target
            },
            ours: |options| super::on($backend, options, $ours),
            theirs: Some(($against, |options| super::on($backend, options, $theirs))),
        }
    };
}
use on_each_backend;

/// Gives the closures of [`on_each_backend`] their types.
fn on(
    backend: Backend,
    options: &Options,
    prepare: fn(&Options, Backend) -> Result<Round<'_>>,
) -> Result<Round<'_>> {
    prepare(options, backend)
}

const CALLS: usize = 1_000_000;
const LOOKUPS: usize = 10_000_000;
const SAVES_WHEN_FULL: usize = 500;
const IN_MEMORY: usize = 300_000;
const MESSAGES: usize = 100_000;
const DURABLE: usize = 30_000;
const EVENTS_PER_TASK: usize = 200;

const A2A: &str = "a2a-protocol-server";
const POLLING_REDIS: &str = "apalis-redis, polling at 2 ms";

/// What a worker runs at once unless it is told otherwise.
const DEFAULT_CONCURRENCY: usize = 16;

pub(crate) fn all() -> impl Iterator<Item = &'static Row> {
    let tables = [ROWS, sqlite::ROWS, postgres::ROWS].into_iter();
    let tables = tables.chain(workflow::ROWS.iter().chain(flow::ROWS).copied());
    tables.chain([programs::ROWS, operate::ROWS]).flatten()
}

const ROWS: &[Row] = &[
    Row {
        name: "broker-one-task",
        work: "`MemBroker`: route and retrieve, one task",
        unit: Unit::Seconds,
        target: Target::Ratio(3.0),
        ours: |o| time_each(o.scaled(CALLS), async |n| broker::route_and_retrieve(1, n).await),
        theirs: Some(("rustvello-mem", |o| {
            time_each(o.scaled(CALLS), async |n| rustvello::route_and_retrieve(1, n).await)
        })),
    },
    Row {
        name: "broker-two-tasks",
        work: "`MemBroker`: route and retrieve, two tasks",
        unit: Unit::Seconds,
        target: Target::Ratio(3.0),
        ours: |o| time_each(o.scaled(CALLS), async |n| broker::route_and_retrieve(2, n).await),
        theirs: Some(("rustvello-mem", |o| {
            time_each(o.scaled(CALLS), async |n| rustvello::route_and_retrieve(2, n).await)
        })),
    },
    Row {
        name: "broker-many-queues",
        work: "`MemBroker`: route and retrieve among 10,000 busy queues",
        unit: Unit::Seconds,
        target: Target::Ratio(0.5),
        ours: |o| time_each(o.scaled(CALLS), async |n| broker::among_busy_queues(10_000, n).await),
        theirs: Some(("taskplane with one queue", |o| {
            time_each(o.scaled(CALLS), async |n| broker::among_busy_queues(1, n).await)
        })),
    },
    Row {
        name: "store-save",
        work: "store: save",
        unit: Unit::Seconds,
        target: Target::Ratio(2.0),
        ours: |o| on_new_stores(o, CAPACITY, async |n| store::save(&Store::new(), n).await),
        theirs: Some((A2A, |o| on_new_stores(o, CAPACITY, a2a::save))),
    },
    Row {
        name: "store-claim",
        work: "store: claim a key",
        unit: Unit::Seconds,
        target: Target::Ratio(2.0),
        ours: |o| on_new_stores(o, CAPACITY, async |n| store::claim(&Store::new(), n).await),
        theirs: Some((A2A, |o| on_new_stores(o, CAPACITY, a2a::claim))),
    },
    Row {
        name: "store-append",
        work: "store: append an event",
        unit: Unit::Seconds,
        target: Target::Ratio(2.0),
        ours: |o| on_new_stores(o, CAPACITY, async |n| store::append(&Store::new(), n).await),
        theirs: Some((A2A, |o| on_new_stores(o, CAPACITY, a2a::append))),
    },
    Row {
        name: "store-get",
        work: "store: get",
        unit: Unit::Seconds,
        target: Target::Ratio(5.0),
        ours: |o| on_new_stores(o, CAPACITY, async |n| store::get(&Store::new(), n).await),
        theirs: Some((A2A, |o| on_new_stores(o, CAPACITY, a2a::get))),
    },
    Row {
        name: "store-full",
        work: "store: save when full of running tasks",
        unit: Unit::Seconds,
        target: Target::Ratio(20.0),
        ours: |o| {
            on_new_stores(o, SAVES_WHEN_FULL, async |n| {
                store::save_when_full(&Store::new(), n).await
            })
        },
        theirs: Some((A2A, |o| on_new_stores(o, SAVES_WHEN_FULL, a2a::save_when_full))),
    },
    Row {
        name: "snapshot-lookup",
        work: "snapshot lookup, 512 principals",
        unit: Unit::Seconds,
        target: Target::Ratio(1.0),
        ours: |o| time_each(o.scaled(LOOKUPS), admission::lookups),
        theirs: Some(("tollgate-admission", |o| {
            time_each(o.scaled(LOOKUPS), async |n| tollgate::lookups(n))
        })),
    },
    Row {
        name: "e2e-memory",
        work: "end to end in memory",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.45),
        ours: |o| rate(o.scaled(IN_MEMORY), async |n| o.batch(n).run(&Runtime::in_memory()).await),
        theirs: Some(("apalis `MemoryStorage`", |o| {
            rate(o.scaled(IN_MEMORY), apalis::memory::run)
        })),
    },
    Row {
        name: "e2e-memory-16",
        work: "end to end in memory, at the default concurrency of 16",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.7),
        ours: |o| {
            rate(o.scaled(IN_MEMORY), async |n| by_default(n).run(&Runtime::in_memory()).await)
        },
        theirs: Some(("taskplane at 512", |o| {
            rate(o.scaled(IN_MEMORY), async |n| o.batch(n).run(&Runtime::in_memory()).await)
        })),
    },
    Row {
        name: "broker-jetstream",
        work: "`JetStreamBroker` alone: route, lease, ack",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.9),
        ours: |o| rate(o.scaled(MESSAGES), async |n| ours::broker_alone(o, n).await),
        theirs: Some(("a bare async-nats loop", |o| {
            rate(o.scaled(MESSAGES), async |n| bare_nats::run(o, n).await)
        })),
    },
    Row {
        name: "e2e-redis",
        work: "end to end on JetStream",
        unit: Unit::PerSecond,
        target: Target::Ratio(1.75),
        ours: |o| rate(o.scaled(DURABLE), async |n| ours::on_jetstream(o, o.batch(n)).await),
        theirs: Some(("apalis-redis", |o| {
            rate(o.scaled(DURABLE), async |n| apalis::redis::run(o, n).await)
        })),
    },
    Row {
        name: "latency-median",
        work: "idle latency on JetStream, median",
        unit: Unit::Seconds,
        target: Target::Ratio(1.0),
        ours: |o| percentile(o, 50, ours::latencies),
        theirs: Some((POLLING_REDIS, |o| percentile(o, 50, apalis::redis::latencies))),
    },
    Row {
        name: "million-memory",
        work: "end to end in memory, 1,000,000 tasks stored",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.8),
        ours: |o| ours::stored_in_memory(o, 1_000_000),
        theirs: Some(("taskplane with 100,000", |o| ours::stored_in_memory(o, 100_000))),
    },
    Row {
        name: "million-jetstream",
        work: "end to end on JetStream, 1,000,000 tasks stored",
        unit: Unit::PerSecond,
        target: Target::Ratio(0.8),
        ours: |o| ours::stored_on_jetstream(o, 1_000_000),
        theirs: Some(("taskplane with 100,000", |o| ours::stored_on_jetstream(o, 100_000))),
    },
    Row {
        name: "footprint-task",
        work: "memory per finished task in the in-memory store",
        unit: Unit::Bytes,
        target: Target::AtMost(700.0),
        ours: |o| each_round(async || footprint::per_finished_task(o)),
        theirs: None,
    },
    Row {
        name: "footprint-worker",
        work: "peak memory of a JetStream worker, backlog of 100,000",
        unit: Unit::Bytes,
        target: Target::AtMost(50e6),
        ours: |o| each_round(async || footprint::worker_peak(o, &Nats::single(o)?.url()).await),
        theirs: None,
    },
    Row {
        name: "snapshot-admit",
        work: "admission: the lookup, and the check of its expiry",
        unit: Unit::Seconds,
        target: Target::None,
        ours: |o| time_each(o.scaled(LOOKUPS), admission::admissions),
        theirs: Some(("tollgate-admission, its lookup alone", |o| {
            time_each(o.scaled(LOOKUPS), async |n| tollgate::lookups(n))
        })),
    },
    Row {
        name: "keyed-memory",
        work: "end to end in memory, a key on each task",
        unit: Unit::PerSecond,
        target: Target::None,
        ours: |o| rate(o.scaled(IN_MEMORY), async |n| keyed(o, n).run(&Runtime::in_memory()).await),
        theirs: None,
    },
    Row {
        name: "keyed-jetstream",
        work: "end to end on JetStream, a key on each task",
        unit: Unit::PerSecond,
        target: Target::None,
        ours: |o| rate(o.scaled(DURABLE / 2), async |n| ours::on_jetstream(o, keyed(o, n)).await),
        theirs: None,
    },
    Row {
        name: "three-replicas",
        work: "end to end on JetStream, three replicas on this machine",
        unit: Unit::PerSecond,
        target: Target::None,
        ours: |o| rate(o.scaled(DURABLE / 2), async |n| ours::on_cluster(o, n).await),
        theirs: None,
    },
    Row {
        name: "latency-p99",
        work: "idle latency on JetStream, 99th percentile",
        unit: Unit::Seconds,
        target: Target::None,
        ours: |o| percentile(o, 99, ours::latencies),
        theirs: Some((POLLING_REDIS, |o| percentile(o, 99, apalis::redis::latencies))),
    },
    Row {
        name: "events-memory",
        work: "events emitted in memory",
        unit: Unit::PerSecond,
        target: Target::None,
        ours: |o| {
            rate(o.scaled(5_000) * EVENTS_PER_TASK, async |n| {
                emitting(o, n).run(&Runtime::in_memory()).await
            })
        },
        theirs: None,
    },
    Row {
        name: "events-jetstream",
        work: "events emitted on JetStream",
        unit: Unit::PerSecond,
        target: Target::None,
        ours: |o| {
            rate(o.scaled(250) * EVENTS_PER_TASK, async |n| {
                ours::on_jetstream(o, emitting(o, n)).await
            })
        },
        theirs: None,
    },
    Row {
        name: "operations",
        work: "messages sent to the NATS server per task",
        unit: Unit::Count,
        target: Target::None,
        ours: |o| each_round(async || ours::operations_per_task(o, o.scaled(DURABLE / 3)).await),
        theirs: None,
    },
];

fn by_default(tasks: usize) -> Batch {
    Batch { concurrency: DEFAULT_CONCURRENCY, ..Batch::of(tasks) }
}

fn keyed(options: &Options, tasks: usize) -> Batch {
    Batch { keyed: true, ..options.batch(tasks) }
}

fn emitting(options: &Options, events: usize) -> Batch {
    Batch { events: EVENTS_PER_TASK, ..options.batch(events / EVENTS_PER_TASK) }
}
