//! The real binary, against real NATS.

mod batch;
mod connecting;
mod operating;
mod principals;
mod python;
mod rig;
mod serving;
mod stopping;
mod submitting;
mod working;
