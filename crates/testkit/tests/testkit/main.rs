//! Tests of the testkit itself.

mod broker_suite;
mod faults;
