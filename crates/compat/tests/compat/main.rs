//! The promises of `STABILITY.md`. Add to these tests, and never edit them: see the crate's README.

mod api;
mod stored;
