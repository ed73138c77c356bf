use taskplane_task_store::{InMemoryTaskStore, TaskStoreConfig};
use taskplane_testkit::{StoreSettings, store_suite};

async fn fixture(settings: StoreSettings) -> InMemoryTaskStore {
    let config = TaskStoreConfig::default()
        .with_task_ttl(Some(settings.task_ttl))
        .with_idempotency_key_ttl(Some(settings.key_ttl))
        .with_max_events_per_task(Some(settings.max_events_per_task))
        .with_max_page_size(settings.max_page_size);
    InMemoryTaskStore::with_config(config)
}

store_suite!(fixture);
