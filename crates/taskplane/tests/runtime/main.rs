//! The runtime's behaviour, written once and run on every back end: see [`rig`].

#[macro_use]
mod rig;

mod admission;
mod at_scale;
mod canceling;
mod controls;
mod cron;
mod events;
mod every_call;
#[cfg(unix)]
mod example;
mod hazards;
mod in_memory;
mod leases;
#[cfg(all(unix, feature = "jetstream"))]
mod nats;
mod observability;
#[cfg(feature = "jetstream")]
mod on_a_server;
mod outages;
#[cfg(unix)]
mod programs;
mod queues;
mod retries;
mod shutdown;
mod stale_reads;
mod submitting;
mod turns;
mod validation;
mod workers;
