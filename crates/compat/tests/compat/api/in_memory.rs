//! `taskplane-task-store` and `taskplane-broker-mem`, each used alone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use taskplane_broker_mem::MemBroker;
use taskplane_core::store::KeyClaim;
use taskplane_core::{
    Broker, CancellationToken, Clock, IdempotencyClaim, InvocationId, NewTask, TaskId, TaskName,
    TaskStore,
};
use taskplane_task_store::{InMemoryTaskStore, TaskStoreConfig};

use super::{SECOND, cloneable};

const _: () = cloneable::<TaskStoreConfig>();

type Limits = (Option<usize>, Option<Duration>, u64, u32, Option<Duration>, Option<usize>);

fn limits(it: &TaskStoreConfig) -> Limits {
    let TaskStoreConfig { max_capacity, task_ttl, eviction_interval, max_page_size, .. } = *it;
    let (key_ttl, events) = (it.idempotency_key_ttl, it.max_events_per_task);
    (max_capacity, task_ttl, eviction_interval, max_page_size, key_ttl, events)
}

const fn tight(config: TaskStoreConfig) -> TaskStoreConfig {
    config
        .with_max_capacity(Some(2))
        .with_task_ttl(None)
        .with_eviction_interval(3)
        .with_max_page_size(4)
        .with_idempotency_key_ttl(None)
        .with_max_events_per_task(Some(0))
        .with_max_event_bytes_per_task(Some(5))
        .with_max_idempotency_keys(Some(6))
}

#[test]
fn the_store_config_keeps_its_defaults_and_const_setters() {
    let (hour, day) = (Some(3600 * SECOND), Some(86_400 * SECOND));
    let config = TaskStoreConfig::default();
    assert_eq!(limits(&config), (Some(10_000), hour, 64, 1_000, day, Some(512)));
    let config = tight(config);
    assert_eq!(limits(&config), (Some(2), None, 3, 4, None, Some(1)));
    assert_eq!((config.max_event_bytes_per_task, config.max_idempotency_keys), (Some(5), Some(6)));
}

#[tokio::test]
async fn a_store_holds_keys_and_logs() -> Result<()> {
    let store: Arc<dyn TaskStore> = Arc::new(InMemoryTaskStore::with_config(Default::default()));
    let task = NewTask::new("a".parse()?, "1".parse()?).submitted(Clock::system().now());
    let id = task.id();
    let first = KeyClaim::new("acme".parse()?, "key".parse()?, "first".parse()?, id);
    let second = KeyClaim::new("acme".parse()?, "key".parse()?, "second".parse()?, TaskId::new());
    assert_eq!(store.claim_idempotency_key(&first).await?, IdempotencyClaim::Claimed);
    assert_eq!(store.claim_idempotency_key(&first).await?, IdempotencyClaim::Replay(id));
    let conflict = IdempotencyClaim::Conflict { held_by: first.message };
    assert_eq!(store.claim_idempotency_key(&second).await?, conflict);

    assert!(store.save(task).await?.applied().is_some());
    assert_eq!(store.earliest_event_seq(id).await?, Some(1_u64));
    assert!(store.event_log_covers(id, 1_u64).await?);
    Ok(())
}

#[tokio::test]
async fn a_broker_routes_and_retrieves() -> Result<()> {
    let broker = MemBroker::default().with_lease(SECOND).with_clock(Clock::system());
    let broker: Arc<dyn Broker> = Arc::new(broker);
    let name: TaskName = "python::a".parse()?;
    let [a, b, c, d, e] = std::array::from_fn(|_| InvocationId::new());
    broker.route_invocation_for_task(&d, &name).await?;
    broker.route_invocation_for_task(&e, &name).await?;
    broker.route_invocation(&a).await?;
    broker.route_invocations(&[b, c]).await?;

    let cancel = CancellationToken::new();
    assert!(broker.wait_for_work(&cancel).await);
    assert_eq!(broker.count_invocations(None).await?, 5_usize);
    assert_eq!(broker.retrieve_invocation(None).await?, Some(a));
    assert_eq!(broker.retrieve_invocations(2_usize, None).await?, vec![b, c]);
    assert_eq!(broker.retrieve_invocation_for_language("python").await?, Some(d));
    broker.purge(Some(&name)).await?;
    cancel.cancel();
    assert!(!broker.wait_for_work(&cancel).await);
    Ok(())
}
