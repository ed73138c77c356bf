//! Background tasks with idempotent submits and resumable events, in memory or on NATS JetStream.
