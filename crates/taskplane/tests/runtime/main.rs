//! The runtime's behaviour, written once and run on every back end: see [`rig`].

#[macro_use]
mod rig;

mod canceling;
mod controls;
mod cron;
mod events;
mod every_call;
mod hazards;
mod in_memory;
mod leases;
#[cfg(feature = "jetstream")]
mod on_a_server;
mod outages;
mod queues;
mod retries;
mod scale;
mod shutdown;
mod submitting;
mod turns;
mod validation;
mod workers;
