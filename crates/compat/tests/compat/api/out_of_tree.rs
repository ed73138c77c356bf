//! Back ends with only the required methods. They leave the work to the in-memory ones, but make
//! each answer themselves, and match without a wildcard wherever that is allowed.

use std::sync::Arc;
use std::time::Duration;

use taskplane::Runtime;
use taskplane_broker_mem::MemBroker;
use taskplane_core::broker::{
    Delivery, Demand, LaneStats, Lease, QueueStats, Route, Subscribe, Subscription,
};
use taskplane_core::store::{
    Append, Changes, Commit, Control, Create, Created, EventBatch, EventRead, KeyClaim, ListTasks,
    Page, PutControl, ReadEvents, Scan, Scanned, StoreInfo, StoredTask, TaskFilter, Update, Watch,
};
use taskplane_core::{
    BackendError, Broker, CancellationToken, Clock, Gap, IdempotencyClaim, InvocationId, Principal,
    TaskId, TaskName, TaskRecord, TaskStore, async_trait,
};
use taskplane_snapshot_plane::{
    Grant, Resolution, Snapshot, SnapshotManager, SnapshotMap, SnapshotSource, TrackedPrincipals,
};
use taskplane_task_store::InMemoryTaskStore;

use super::{Double, SECOND, double, manager_config};

type Answer<T> = Result<T, BackendError>;

struct OwnStore(InMemoryTaskStore);

fn stored(task: &StoredTask) -> StoredTask {
    StoredTask::new(TaskRecord::decode(&task.record().encode()).unwrap(), task.revision())
}

fn committed(commit: Commit<StoredTask>) -> Commit<StoredTask> {
    match commit {
        Commit::Applied(task) => Commit::Applied(stored(&task)),
        Commit::Superseded => Commit::Superseded,
        Commit::Gone => Commit::Gone,
    }
}

#[async_trait]
impl TaskStore for OwnStore {
    fn info(&self) -> StoreInfo {
        let mut info = StoreInfo::new("own");
        (info.max_data_bytes, info.key_ttl) = (Some(1 << 20), self.0.info().key_ttl);
        info
    }
    async fn create(&self, request: Create) -> Answer<Created> {
        Ok(match self.0.create(Create::new(request.record)).await? {
            Created::New(task) => Created::New(stored(&task)),
            Created::Replay(id) => Created::Replay(id),
            Created::Conflict { held_by } => Created::Conflict { held_by },
            other => other,
        })
    }
    async fn update(&self, request: Update<'_>) -> Answer<Commit<StoredTask>> {
        self.0.update(Update::new(request.previous, request.next)).await.map(committed)
    }
    async fn save(&self, record: TaskRecord) -> Answer<Commit<StoredTask>> {
        self.0.save(record).await.map(committed)
    }
    async fn get(&self, id: TaskId) -> Answer<Option<StoredTask>> {
        Ok(self.0.get(id).await?.as_ref().map(stored))
    }
    async fn delete(&self, id: TaskId) -> Answer<bool> {
        self.0.delete(id).await
    }
    async fn list(&self, request: &ListTasks) -> Answer<Page> {
        let Page { mut tasks, next_page_token, .. } = self.0.list(request).await?;
        tasks.retain(|task| request.filter.matches(task));
        Ok(Page::new(tasks, next_page_token))
    }
    async fn count(&self, filter: &TaskFilter) -> Answer<u64> {
        self.0.count(filter).await
    }
    async fn scan_unfinished(&self, request: &Scan) -> Answer<Scanned> {
        let mut scan = Scan::new(request.filter.clone());
        (scan.after, scan.until, scan.limit) = (request.after, request.until, request.limit);
        let step = self.0.scan_unfinished(&scan).await?;
        Ok(Scanned::new(step.tasks, step.position, step.done))
    }
    async fn claim_idempotency_key(&self, claim: &KeyClaim) -> Answer<IdempotencyClaim> {
        self.0.claim_idempotency_key(claim).await
    }
    async fn release_idempotency_key(&self, claim: &KeyClaim) -> Answer<bool> {
        self.0.release_idempotency_key(claim).await
    }
    async fn append_event(&self, request: Append) -> Answer<Commit<u64>> {
        let mut append = Append::new(request.task, request.event);
        append.ordinal = request.ordinal;
        self.0.append_event(append).await
    }
    async fn read_events(&self, request: &ReadEvents) -> Answer<EventRead> {
        let request = ReadEvents::new(request.task, request.after).with_limit(request.limit);
        Ok(match self.0.read_events(&request).await? {
            EventRead::Events(EventBatch { events, last_seq, finished, .. }) => {
                EventRead::Events(EventBatch::new(events, last_seq, finished))
            }
            EventRead::Gap(Gap { first, last }) => EventRead::Gap(Gap { first, last }),
            EventRead::NoSuchTask => EventRead::NoSuchTask,
        })
    }
    async fn watch(&self, request: Watch) -> Answer<Changes> {
        let watch = if request.events { Watch::events } else { Watch::record };
        Ok(Box::pin(self.0.watch(watch(request.task)).await?))
    }
    async fn run_eviction(&self) -> Answer<usize> {
        self.0.run_eviction().await
    }
    async fn get_control(&self, name: &str) -> Answer<Option<Control>> {
        Ok(self.0.get_control(name).await?.map(|it| Control::new(it.value, it.revision)))
    }
    async fn put_control(&self, request: PutControl) -> Answer<Commit<u64>> {
        self.0.put_control(PutControl::new(request.name, request.value, request.expected)).await
    }
    async fn watch_control(&self, name: &str) -> Answer<Changes> {
        self.0.watch_control(name).await
    }
}

struct OwnBroker(MemBroker);

#[async_trait]
impl Broker for OwnBroker {
    async fn route(&self, route: Route) -> Answer<()> {
        let mut own = Route::global(route.invocation);
        (own.queue, own.priority, own.principal) = (route.queue, route.priority, route.principal);
        (own.not_before, own.hint) = (route.not_before, route.hint);
        self.0.route(own).await
    }
    async fn retrieve_invocations(
        &self,
        max: usize,
        name: Option<&TaskName>,
    ) -> Answer<Vec<InvocationId>> {
        self.0.retrieve_invocations(max, name).await
    }
    async fn retrieve_invocation_for_language(&self, name: &str) -> Answer<Option<InvocationId>> {
        self.0.retrieve_invocation_for_language(name).await
    }
    async fn purge(&self, name: Option<&TaskName>) -> Answer<()> {
        self.0.purge(name).await
    }
    async fn wait_for_work(&self, cancel: &CancellationToken) -> bool {
        self.0.wait_for_work(cancel).await
    }
    async fn subscribe(&self, request: Subscribe) -> Answer<Box<dyn Subscription>> {
        let mut own = Subscribe::new(request.queues);
        (own.global, own.lease) = (request.global, request.lease);
        Ok(Box::new(OwnSubscription(self.0.subscribe(own).await?)))
    }
    async fn ack(&self, delivery: &Delivery) -> Answer<()> {
        self.0.ack(delivery).await
    }
    async fn extend(&self, delivery: &Delivery) -> Answer<Lease> {
        let lease @ (Lease::Held | Lease::Lost) = self.0.extend(delivery).await?;
        Ok(lease)
    }
    async fn release(&self, delivery: &Delivery) -> Answer<()> {
        self.0.release(delivery).await
    }
    async fn stats(&self, name: Option<&TaskName>) -> Answer<Vec<QueueStats>> {
        let lane =
            |it: LaneStats| LaneStats::new(it.priority, it.oldest_ready, it.oldest_outstanding);
        let queue = |it: QueueStats| {
            let mut own = QueueStats::new(it.queue);
            (own.ready, own.leased, own.delayed) = (it.ready, it.leased, it.delayed);
            own.lanes = it.lanes.into_iter().map(lane).collect();
            own
        };
        Ok(self.0.stats(name).await?.into_iter().map(queue).collect())
    }
}

struct OwnSubscription(Box<dyn Subscription>);

#[async_trait]
impl Subscription for OwnSubscription {
    fn lease_time(&self) -> Duration {
        self.0.lease_time()
    }
    async fn lease(&mut self, demand: &Demand) -> Answer<Vec<Delivery>> {
        let mut own = Demand::new(demand.max);
        own.caps.extend(demand.caps.keys().map(|queue| (queue.clone(), demand.cap(queue))));
        let delivery = |it: Delivery| {
            let mut own = Delivery::new(it.invocation, it.queue, it.message, it.count);
            (own.hint, own.receipt) = (it.hint, it.receipt);
            own
        };
        Ok(self.0.lease(&own).await?.into_iter().map(delivery).collect())
    }
}

struct OwnSource;

#[async_trait]
impl SnapshotSource for OwnSource {
    async fn snapshot(&self, principal: &Principal) -> Answer<Resolution> {
        let valid_until = Clock::system().after(300 * SECOND);
        Ok(match principal.as_str() {
            "acme" => Resolution::Present(Snapshot::new(1, valid_until, Grant::new().allow_all())),
            "globex" => Resolution::Revoked { generation: 2 },
            _ => Resolution::Unknown,
        })
    }
    async fn principals(&self) -> Answer<Vec<Principal>> {
        Ok(vec!["acme".parse()?, "globex".parse()?])
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_runs_on_back_ends_with_only_the_required_methods() -> anyhow::Result<()> {
    let config = manager_config(TrackedPrincipals::All { seed: Vec::new() });
    let manager = SnapshotManager::spawn(config, Arc::new(OwnSource), SnapshotMap::default())?;
    assert!(manager.loaded().await.is_ready());
    let runtime = Runtime::builder()
        .store(Arc::new(OwnStore(InMemoryTaskStore::default())))
        .broker(Arc::new(OwnBroker(MemBroker::new())))
        .admission(manager.admission())
        .build()
        .await?;
    runtime.ping().await?;

    let submit = runtime.submit(Double(21)).principal("acme").idempotency_key("key");
    let handle = submit.clone().await?;
    assert_eq!(runtime.queues().await?[0].ready, 1);
    assert!(matches!(submit.principal("globex").await, Err(taskplane::Error::Denied(_))));
    let worker = runtime.worker().register(double).start().await?;
    worker.run_until_idle().await?;
    assert_eq!(handle.result().await?, 42);
    assert_eq!(handle.events_after(3).next().await.unwrap()?.position(), 4);
    assert_eq!(runtime.list(ListTasks::default()).await?.tasks, [handle.status().await?]);
    Ok(worker.shutdown(SECOND).await?)
}
