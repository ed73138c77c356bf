//! Each command's arguments, and what it does with the library.

mod batch;
pub(crate) mod doctor;
pub(crate) mod events;
pub(crate) mod mend;
pub(crate) mod principal;
pub(crate) mod queues;
pub(crate) mod serve;
pub(crate) mod submit;
pub(crate) mod tasks;
pub(crate) mod worker;
