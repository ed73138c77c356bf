//! Short ways to put tasks into a store.

use std::time::Duration;

use taskplane_core::store::{Append, Create, Created, KeyClaim, ListTasks, StoredTask, Update};
use taskplane_core::{
    BackendError, Clock, EventBody, Holder, IdempotencyClaim, Input, Json, NewTask, TaskId,
    TaskRecord, TaskStore, advance,
};
use taskplane_task_store::{InMemoryTaskStore as Store, TaskStoreConfig};

pub(crate) const HOUR: Duration = Duration::from_hours(1);
pub(crate) const TICK: Duration = Duration::from_nanos(1);
pub(crate) const START: Input = Input::Start { dispatch: 0, holder: Holder::new(1, 1, 1) };

pub(crate) fn store(change: impl FnOnce(TaskStoreConfig) -> TaskStoreConfig) -> Store {
    Store::with_config(change(TaskStoreConfig::default()))
}

pub(crate) fn new_task() -> NewTask {
    NewTask::new("job".parse().unwrap(), Json::parse("1").unwrap())
}

pub(crate) fn waiting() -> TaskRecord {
    new_task().submitted(Clock::system().now())
}

pub(crate) fn keyed(key: &str) -> TaskRecord {
    let mut task = new_task();
    task.key = Some((key.parse().unwrap(), "message".parse().unwrap()));
    task.submitted(Clock::system().now())
}

pub(crate) fn after(record: &TaskRecord, input: &Input) -> TaskRecord {
    advance(record, input, record.due_at()).unwrap()
}

pub(crate) fn running() -> TaskRecord {
    after(&waiting(), &START)
}

pub(crate) fn ended() -> TaskRecord {
    after(&waiting(), &Input::Cancel)
}

pub(crate) fn bid(key: &str) -> KeyClaim {
    keyed(key).key_claim().unwrap()
}

pub(crate) trait Steps: TaskStore {
    async fn put(&self, record: TaskRecord) -> TaskId {
        self.save(record).await.unwrap().applied().unwrap().record().id()
    }

    async fn put_many(&self, count: usize, record: impl Fn() -> TaskRecord) -> Vec<TaskId> {
        let mut ids = Vec::new();
        for _ in 0..count {
            ids.push(self.put(record()).await);
        }
        ids
    }

    async fn add(&self, record: TaskRecord) -> Result<Created, BackendError> {
        self.create(Create::new(record)).await
    }

    async fn apply(&self, id: TaskId, input: &Input) -> StoredTask {
        let read = self.get(id).await.unwrap().unwrap();
        let update = Update::new(&read, after(read.record(), input));
        self.update(update).await.unwrap().applied().unwrap()
    }

    /// Emits a JSON string of `size` bytes from the first attempt.
    async fn emit(&self, id: TaskId, size: usize) -> u64 {
        let data = Json::encode(&"x".repeat(size - 2)).unwrap();
        let append = Append::new(id, EventBody::emitted(1, data, Clock::system().now()));
        self.append_event(append).await.unwrap().applied().unwrap()
    }

    async fn claim(&self, key: &str) -> Result<IdempotencyClaim, BackendError> {
        self.claim_idempotency_key(&bid(key)).await
    }

    async fn has(&self, id: TaskId) -> bool {
        self.get(id).await.unwrap().is_some()
    }

    async fn total(&self) -> u64 {
        self.count(&Default::default()).await.unwrap()
    }

    /// The latest thousand tasks, oldest write first.
    async fn held(&self) -> Vec<TaskId> {
        let page = self.list(&ListTasks::default().with_page_size(1000)).await.unwrap();
        page.tasks.iter().rev().map(|record| record.id()).collect()
    }
}

impl Steps for Store {}
