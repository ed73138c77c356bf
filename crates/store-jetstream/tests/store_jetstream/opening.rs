//! Opening a store: its settings, its stream and its identity.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use taskplane_core::store::{Create, TaskFilter, Watch};
use taskplane_core::{ErrorKind, Input, TaskStore};
use taskplane_nats_harness::{Proxy, Server, url};
use taskplane_store_jetstream::{Connection, JetStreamStoreConfig, JetStreamTaskStore};
use taskplane_testkit::eventually;

use crate::support::*;

async fn assert_refused(nats: &Connection, config: JetStreamStoreConfig, naming: &str) {
    let error = JetStreamTaskStore::open(nats.clone(), config).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Configuration, "{error}");
    assert!(error.to_string().contains(naming), "{error}");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_bad_setting_is_named_before_any_request_is_made() {
    let proxy = Proxy::start(&url());
    let nats = Connection::connect(proxy.url()).await.unwrap();
    proxy.reset_counts();
    assert_refused(&nats, config().with_replicas(0), "replicas").await;
    assert_refused(&nats, config().with_replicas(6), "replicas").await;
    assert_refused(&nats, config().with_task_ttl(Duration::ZERO), "task_ttl").await;
    assert_refused(&nats, config().with_failed_task_ttl(Duration::ZERO), "failed_task_ttl").await;
    assert_refused(&nats, config().with_idempotency_key_ttl(Duration::ZERO), "key_ttl").await;
    assert_eq!(proxy.count(""), 0);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_server_whose_messages_are_too_small_is_refused() {
    let server = Server::builder().max_payload(65_536).start();
    let error = JetStreamTaskStore::connect(server.url()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Configuration);
    assert!(error.to_string().contains("max_payload (65536)"), "{error}");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_bounded_stream_is_accepted_and_one_that_could_lose_tasks_is_refused() {
    let store = Store::new(config()).await;
    store.set("max_bytes", 1 << 20).await;
    Store::new(store.config.clone()).await;
    assert_refused(&store.nats, store.config.clone().with_replicas(3), "num_replicas").await;
    store.set("discard", "old").await;
    store.set("max_age", 3_600_000_000_000_u64).await;
    for setting in ["discard", "max_age"] {
        assert_refused(&store.nats, store.config.clone(), setting).await;
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn processes_that_open_at_once_agree_on_an_id_that_goes_with_the_stream() {
    let config = config();
    let stores = join_all((0..8).map(|_| Store::new(config.clone()))).await;
    let first = &stores[0];
    assert!(stores.iter().all(|store| store.info().id == first.info().id));

    let delete = format!("STREAM.DELETE.{}", first.stream());
    first.nats.api::<Value>(&delete, &()).await.unwrap();
    assert_eq!(first.ping().await.unwrap_err().kind(), ErrorKind::StorageLost);
    assert_ne!(Store::new(config).await.info().id, first.info().id);
}

/// Makes the stream anew while the proxied store is cut off, and lets that reconnect.
async fn make_anew(Lossy { direct, proxied: old, proxy }: &Lossy) -> Store {
    proxy.cut();
    eventually("the client to notice", async || old.nats.check_connected().is_err()).await;
    direct.nats.api::<Value>(&format!("STREAM.DELETE.{}", old.stream()), &()).await.unwrap();
    let new = Store::new(old.config.clone()).await;
    proxy.restore();
    eventually("the reconnect", async || old.nats.ping().await.is_ok()).await;
    new
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_call_that_was_under_way_writes_nothing_to_a_stream_that_was_made_anew() {
    let mut lossy = Lossy::new(config()).await;
    // This client does its I/O on the test's thread, so one poll sends only one request.
    let client = async_nats::connect(lossy.proxy.url()).await.unwrap();
    let nats = Connection::from_client(client).await.unwrap();
    lossy.proxied = Store::on(nats, lossy.direct.config.clone()).await;
    let old = &lossy.proxied;
    old.add(task()).await;
    let mut create = old.create(Create::new(keyed("key").submitted(now())));
    assert!((&mut create).now_or_never().is_none());
    // The key is written and the record is not.
    old.ping().await.unwrap();

    let new = make_anew(&lossy).await;
    create.await.unwrap_err();
    assert_eq!(new.listed(TaskFilter::default()).await, []);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_process_whose_stream_was_made_anew_fails_every_call_and_touches_nothing() {
    let lossy = Lossy::new(short_lived()).await;
    let Lossy { direct, proxied: old, .. } = &lossy;
    let stale = old.add(task()).await;
    let mut changes = old.watch(Watch::record(id(&stale))).await.unwrap();
    let new = make_anew(&lossy).await;
    let kept = id(&new.add(task()).await);

    for error in [
        old.create(Create::new(task().submitted(now()))).await.unwrap_err(),
        old.try_apply(&stale, Input::Cancel).await.unwrap_err(),
        old.get(kept).await.unwrap_err(),
        old.run_eviction().await.unwrap_err(),
        old.ping().await.unwrap_err(),
        direct.run_eviction().await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::StorageLost, "{error}");
        assert!(error.to_string().contains("has been made anew"), "{error}");
    }
    assert_eq!(within_a_minute(changes.next()).await, Some(()));
    assert_eq!(new.listed(TaskFilter::default()).await, [kept]);
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_stream_that_was_emptied_is_lost_to_its_processes_and_opens_for_new_ones() {
    let old = Store::new(config()).await;
    old.nats.api::<Value>(&format!("STREAM.PURGE.{}", old.stream()), &()).await.unwrap();
    assert_eq!(old.run_eviction().await.unwrap_err().kind(), ErrorKind::StorageLost);
    let new = Store::new(old.config.clone()).await;
    new.apply(&new.running().await, complete()).await;
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_mirror_that_answers_for_the_stream_neither_hides_nor_revives_a_task() {
    let store = Store::new(config()).await;
    let done = store.apply(&store.running().await, complete()).await;
    let (origin, mirror) = (store.stream(), store.stream() + "_mirror");
    let settings = json!({
        "name": mirror, "mirror": { "name": origin }, "allow_direct": true, "mirror_direct": true,
    });
    store.nats.api::<Value>(&format!("STREAM.CREATE.{mirror}"), &settings).await.unwrap();
    eventually("the mirror to answer", async || {
        let get = json!({ "seq": done.revision() }).to_string();
        let reply = store.nats.client().request(format!("$JS.API.DIRECT.GET.{origin}"), get.into());
        let headers = reply.await.unwrap().headers.unwrap_or_default();
        headers.get("Nats-Stream").is_some_and(|name| name.as_str() == mirror)
    })
    .await;

    let kept = id(&store.add(task()).await);
    assert!(store.delete(id(&done)).await.unwrap());
    // The server picks one of the two at random.
    for _ in 0..30 {
        assert_eq!(store.listed(TaskFilter::default()).await, [kept]);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn two_namespaces_share_neither_tasks_nor_keys() {
    let (one, other) = (Store::new(config()).await, Store::new(config()).await);
    let (mine, theirs) = (id(&one.add(keyed("key")).await), id(&other.add(keyed("key")).await));
    assert_eq!(one.state(theirs).await, None);
    assert!(!one.delete(theirs).await.unwrap());
    assert_eq!(one.listed(TaskFilter::default()).await, [mine]);
    assert_eq!(other.listed(TaskFilter::default()).await, [theirs]);
}
