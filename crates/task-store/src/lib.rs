//! A sharded in-memory task store with idempotency keys and bounded event logs.
