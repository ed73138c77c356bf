use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use taskplane_core::{IdempotencyClaim, TaskStore};
use taskplane_task_store::{InMemoryTaskStore, TaskStoreConfig};
use tracing::Dispatch;

use crate::steps::*;

#[test]
fn the_defaults_are_as_documented() {
    let config = TaskStoreConfig::default();
    assert_eq!(config.max_capacity, Some(10_000));
    assert_eq!(config.task_ttl, Some(HOUR));
    assert_eq!(config.eviction_interval, 64);
    assert_eq!(config.max_page_size, 1_000);
    assert_eq!(config.idempotency_key_ttl, Some(24 * HOUR));
    assert_eq!(config.max_events_per_task, Some(512));
    assert_eq!(config.max_event_bytes_per_task, Some(4 * 1024 * 1024));
    assert_eq!(config.max_idempotency_keys, Some(10_000_000));
}

#[test]
fn each_setter_is_const_and_sets_its_own_field() {
    const fn change(config: TaskStoreConfig) -> TaskStoreConfig {
        config
            .with_max_capacity(Some(1))
            .with_task_ttl(Some(TICK))
            .with_eviction_interval(2)
            .with_max_page_size(3)
            .with_idempotency_key_ttl(None)
            .with_max_events_per_task(Some(4))
            .with_max_event_bytes_per_task(Some(5))
            .with_max_idempotency_keys(Some(6))
    }
    let c = change(TaskStoreConfig::default());
    assert_eq!((c.task_ttl, c.idempotency_key_ttl), (Some(TICK), None));
    assert_eq!((c.eviction_interval, c.max_page_size), (2, 3));
    let limits =
        [c.max_capacity, c.max_events_per_task, c.max_event_bytes_per_task, c.max_idempotency_keys];
    assert_eq!(limits, [1, 4, 5, 6].map(Some));
    assert_eq!(c.with_max_events_per_task(Some(0)).max_events_per_task, Some(1));
}

#[test]
fn the_store_needs_no_tokio_runtime() {
    let store = InMemoryTaskStore::default();
    let id = store.put(running()).now_or_never().unwrap();
    assert_eq!(store.emit(id, 2).now_or_never(), Some(2));
    assert_eq!(store.claim("key").now_or_never().unwrap().unwrap(), IdempotencyClaim::Claimed);
    assert_eq!(store.run_eviction().now_or_never().unwrap().unwrap(), 0);
}

#[test]
fn a_key_ttl_below_the_task_ttl_logs_a_warning() {
    // With a single dispatcher, tracing lets whichever thread logs first decide for all of them.
    let _second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let logged = |key_ttl, task_ttl| {
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let subscriber = tracing_subscriber::fmt().with_writer(Arc::clone(&file)).finish();
        tracing::subscriber::with_default(subscriber, || {
            store(|config| config.with_idempotency_key_ttl(key_ttl).with_task_ttl(task_ttl))
        });
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    };
    for task_ttl in [Some(2 * HOUR), None] {
        let text = logged(Some(HOUR), task_ttl);
        assert!(text.contains("WARN") && text.contains("shorter than task_ttl"), "{text}");
    }
    assert_eq!(
        logged(Some(HOUR), Some(HOUR)) + &logged(None, Some(HOUR)) + &logged(None, None),
        ""
    );
}

#[tokio::test(start_paused = true)]
async fn no_ttl_and_the_longest_ttl_both_keep_everything() {
    for ttl in [None, Some(Duration::MAX)] {
        let store = store(|config| {
            config.with_task_ttl(ttl).with_idempotency_key_ttl(ttl).with_eviction_interval(1)
        });
        let id = store.put(ended()).await;
        store.claim("key").await.unwrap();
        tokio::time::advance(10_000 * HOUR).await;
        assert_eq!(store.run_eviction().await.unwrap(), 0);
        assert!(store.has(id).await);
        assert!(matches!(store.claim("key").await, Ok(IdempotencyClaim::Replay(_))));
    }
}
