//! `taskplane-nats-support`, the three JetStream back ends, and the runtime's `jetstream` feature.

use std::sync::Arc;

use anyhow::Result;
use taskplane::Runtime;
use taskplane_broker_jetstream::async_nats::jetstream::stream::{Config, RetentionPolicy};
use taskplane_broker_jetstream::{JetStreamBroker, JetStreamBrokerConfig, StreamRetentionConfig};
use taskplane_core::{Clock, ErrorKind};
use taskplane_nats_support::{
    ConnectOptions, Connection, Difference, Namespace, Storage, async_nats, escape, unescape,
};
use taskplane_snapshot_jetstream::{JetStreamSnapshotConfig, JetStreamSnapshotSource};
use taskplane_snapshot_plane::SnapshotAdmin;
use taskplane_store_jetstream::{JetStreamStoreConfig, JetStreamTaskStore};

use super::{Double, SECOND, cloneable, comparable, double, send, shareable};

const _: () = {
    cloneable::<(Connection, ConnectOptions, JetStreamBroker, JetStreamSnapshotSource)>();
    comparable::<(StreamRetentionConfig, Namespace, Storage, Difference)>();
    shareable::<JetStreamTaskStore>();
};

#[test]
fn retention_has_three_policies() {
    use StreamRetentionConfig::{Interest, Limits, WorkQueue};
    let unlimited = WorkQueue { max_age: None, max_messages: None, max_bytes: None };
    assert_eq!(StreamRetentionConfig::default(), unlimited);
    let limits =
        Limits { max_age: Some(SECOND), max_messages: Some(2_i64), max_bytes: Some(3_i64) };
    for retention in [Interest, limits, unlimited] {
        let config: Config = retention.build_stream_config("jobs".into(), vec!["jobs.>".into()]);
        let expected = match retention {
            Interest => (RetentionPolicy::Interest, -1),
            Limits { .. } => (RetentionPolicy::Limits, 2),
            WorkQueue { .. } => (RetentionPolicy::WorkQueue, -1),
        };
        assert_eq!((config.retention, config.max_messages), expected);
    }
}

#[tokio::test]
async fn names_and_options_are_checked_without_a_server() -> Result<()> {
    let namespace = Namespace::default();
    assert_eq!(
        [namespace.stream("a"), namespace.subject("b")],
        ["TP_taskplane__a", "taskplane.taskplane.b"]
    );
    assert_eq!([escape("a.B"), unescape("a-=42")?], ["a-=42", "a.B"]);

    let options = ConnectOptions::new("")
        .credentials_file("worker.creds")
        .token("token")
        .user_and_password("user", "password")
        .tls_roots("ca.pem")
        .tls_client_certificate("client.pem", "key.pem")
        .require_tls(true)
        .connect_timeout(SECOND)
        .request_timeout(SECOND);
    let refusals = [
        send(JetStreamBroker::connect(options.clone())).await.unwrap_err(),
        send(JetStreamTaskStore::connect(options.clone())).await.unwrap_err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.kind()), [ErrorKind::Configuration; 2]);
    assert!(matches!(send(Runtime::connect(options)).await, Err(taskplane::Error::Backend(_))));
    Ok(())
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn back_ends_opened_by_hand_share_tasks_with_a_connected_runtime() -> Result<()> {
    let url = taskplane_nats_harness::url();
    let namespace: Namespace = taskplane_nats_harness::namespace().parse()?;
    let nats: Connection = send(Connection::connect(&url)).await?;
    let client: async_nats::Client = nats.client().clone();
    let adopted = send(Connection::from_client(client)).await?;
    send(adopted.ping()).await?;
    assert_eq!(
        (adopted.max_payload(), adopted.request_timeout()),
        (nats.max_payload(), 5 * SECOND)
    );

    let store = JetStreamStoreConfig::default()
        .with_namespace(namespace.clone())
        .with_replicas(1)
        .with_storage(Storage::File)
        .with_task_ttl(600 * SECOND)
        .with_failed_task_ttl(None)
        .with_idempotency_key_ttl(Some(600 * SECOND))
        .with_max_events_per_task(8)
        .with_max_page_size(10);
    let broker = JetStreamBrokerConfig::default()
        .with_namespace(namespace.clone())
        .with_retention(StreamRetentionConfig::default())
        .with_group("workers")
        .with_replicas(1)
        .with_storage(Storage::File)
        .with_lease(30 * SECOND);
    let source = JetStreamSnapshotConfig::default()
        .with_namespace(namespace.clone())
        .with_replicas(1)
        .with_validity(300 * SECOND)
        .with_pushes(false)
        .with_clock(Clock::system());
    store.validate().and(broker.validate()).and(source.validate())?;

    // The runtime's re-exports are these very types.
    use taskplane::jetstream as reexported;
    let store: reexported::JetStreamTaskStore =
        send(JetStreamTaskStore::open(nats.clone(), store)).await?;
    let broker: reexported::JetStreamBroker =
        send(JetStreamBroker::open(nats.clone(), broker)).await?;
    let source: reexported::JetStreamSnapshotSource =
        send(JetStreamSnapshotSource::open(adopted, source)).await?;
    send(broker.apply_config()).await?;
    assert_eq!(send(broker.differences()).await?, Vec::<Difference>::new());
    assert_eq!(source.record(&"acme".parse()?).await?, None);

    let by_hand = Runtime::builder().store(Arc::new(store)).broker(Arc::new(broker));
    let worker = send(by_hand.connect_with(nats)).await?.worker().register(double).start().await?;
    let producer = send(Runtime::builder().namespace(namespace.as_str()).replicas(1).connect(url));
    assert_eq!(producer.await?.submit(Double(21)).await?.result().await?, 42);
    Ok(worker.shutdown(30 * SECOND).await?)
}
