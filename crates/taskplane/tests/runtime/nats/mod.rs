//! What only a real NATS server, or a real process, can show.

mod faults;
mod processes;
mod revocation;

use taskplane::Runtime;
use taskplane::jetstream::Connection;

/// A runtime on a connection of its own, as another process would have.
async fn connect(url: &str, namespace: &str) -> Runtime {
    Runtime::builder().namespace(namespace).connect(url).await.unwrap()
}

/// The name of the namespace's stream that has consumers.
async fn queue_stream(nats: &Connection, namespace: &str) -> String {
    use futures_util::TryStreamExt;
    let streams: Vec<_> = nats.jetstream().streams().try_collect().await.unwrap();
    let own = |name: &str| name.to_lowercase().contains(namespace);
    let queues = streams.into_iter().find(|s| own(&s.config.name) && s.state.consumer_count > 0);
    queues.expect("a worker should have made a consumer").config.name
}
