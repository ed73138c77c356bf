//! Benchmarks of taskplane.

/// Runs the repository's README as a doctest, which a published crate cannot reach.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
