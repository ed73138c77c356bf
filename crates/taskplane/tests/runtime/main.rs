//! The runtime's behaviour, written once and run on every back end: see [`rig`].

#[macro_use]
mod rig;

mod submitting;
