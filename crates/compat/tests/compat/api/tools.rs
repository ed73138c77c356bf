//! `taskplane-http` and `taskplane-testkit`.

use std::sync::Arc;

use anyhow::Result;
use taskplane::memory::{InMemoryTaskStore, MemBroker, TaskStoreConfig};
use taskplane::{Broker, CancellationToken, ErrorKind, Runtime, TaskId, TaskStore};
use taskplane_http::{Api, axum};
use taskplane_snapshot_plane::InMemorySnapshotSource;
use taskplane_testkit::{
    Call, Fault, Faults, FaultyBroker, FaultyStore, Method, StoreSettings, eventually,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::SECOND;

#[tokio::test]
async fn the_http_api_nests_and_serves() -> Result<()> {
    let (runtime, stop) = (Runtime::in_memory(), CancellationToken::new());
    let router: axum::Router<u8> = Api::new(runtime.clone()).router();
    assert!(axum::Router::new().nest("/tasks", router).has_routes());

    let api = Api::new(runtime)
        .shutdown_on(stop.clone())
        .max_body_bytes(1024)
        .max_streams(2)
        .max_streams_per_principal(1)
        .allow_host("tasks.test")
        .metrics(|| "own_gauge 1\n".to_owned());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let server = tokio::spawn(api.serve(listener));
    client
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: tasks.test\r\nConnection: close\r\n\r\n")
        .await?;
    let mut response = String::new();
    client.read_to_string(&mut response).await?;
    assert!(response.starts_with("HTTP/1.1 200") && response.contains("own_gauge 1"), "{response}");
    stop.cancel();
    Ok(server.await?)
}

#[tokio::test(start_paused = true)]
async fn faults_reach_the_wrapped_back_ends() -> Result<()> {
    let faults = Faults::new();
    let store = FaultyStore::new(Arc::new(InMemoryTaskStore::new()), faults.clone());
    let broker = FaultyBroker::new(Arc::new(MemBroker::new()), faults.clone());
    faults.set(|call: &Call| match call.method {
        Method::Get => Fault::Fail(ErrorKind::Unavailable),
        Method::PingBroker => Fault::LoseReply,
        _ => Fault::None,
    });
    let id = TaskId::new();
    assert_eq!(store.get(id).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(broker.ping().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    let Call { index, task, state, .. } = faults.calls()[0];
    assert_eq!((index, task, state, faults.count(Method::Get)), (0, Some(id), None, 1));

    faults.clear();
    faults.freeze();
    assert!(tokio::time::timeout(SECOND, store.ping()).await.is_err());
    faults.thaw();
    eventually("an answer", async || store.ping().await.is_ok()).await;
    Ok(())
}

// Inside a block the suites are compiled and not run. The back ends' own tests run them.
#[allow(unnameable_test_items, dead_code)]
const _: () = {
    async fn store(settings: StoreSettings) -> InMemoryTaskStore {
        let StoreSettings { task_ttl, key_ttl, max_events_per_task, max_page_size, .. } = settings;
        let config = TaskStoreConfig::default()
            .with_task_ttl(Some(task_ttl))
            .with_idempotency_key_ttl(Some(key_ttl))
            .with_max_events_per_task(Some(max_events_per_task))
            .with_max_page_size(max_page_size);
        InMemoryTaskStore::with_config(config)
    }
    async fn broker() -> MemBroker {
        MemBroker::new()
    }
    async fn source(validity: std::time::Duration) -> InMemorySnapshotSource {
        InMemorySnapshotSource::new(validity)
    }
    taskplane_testkit::store_suite!(store);
    taskplane_testkit::broker_suite!(broker);
    taskplane_testkit::source_suite!(
        #[ignore = "takes attributes"]
        source
    );
};
