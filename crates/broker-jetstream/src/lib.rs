//! A durable task broker on NATS JetStream.
