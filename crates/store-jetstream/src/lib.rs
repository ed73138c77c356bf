//! A durable task store on NATS JetStream.
