//! Tests of the testkit itself.

mod faults;
