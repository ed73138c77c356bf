//! Benchmarks of taskplane.
