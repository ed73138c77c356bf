//! An in-memory task broker with leases, priorities and delayed delivery.
