//! The snapshot plane, driven through its public API under paused time.

mod admission;
mod catalogue;
mod config;
mod generations;
mod keys;
mod lifecycle;
mod memory;
mod polling;
mod pushes;
mod rig;
