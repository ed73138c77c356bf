//! A source of admission snapshots on a NATS JetStream key-value bucket.
