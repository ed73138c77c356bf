//! Conformance suites and fault-injecting wrappers for taskplane back ends.
