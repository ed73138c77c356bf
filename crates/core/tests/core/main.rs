//! The vocabulary, the state machine and the stored formats.

mod clock;
mod format;
mod json;
mod machine;
mod names;
mod properties;
mod retry;
mod samples;
