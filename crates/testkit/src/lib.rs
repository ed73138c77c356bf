//! Conformance suites and fault-injecting wrappers for taskplane back ends.

mod harness;

pub use harness::eventually;
#[doc(hidden)]
pub use harness::run_case;
