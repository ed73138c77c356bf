//! A store under test, with a view of its stream from outside.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_nats::HeaderMap;
use futures_util::stream::{BoxStream, StreamExt};
use taskplane_core::store::{
    Append, Commit, Create, Created, ListTasks, Scan, StoredTask, TaskFilter, Update,
};
use taskplane_core::{
    Author, BackendError, Bytes, Clock, ErrorKind, Event, EventBody, EventItem, FailureKind,
    Holder, Input, Json, NewTask, RetryPolicy, TaskId, TaskRecord, TaskState, TaskStore, Timestamp,
    advance,
};
use taskplane_nats_harness::Proxy;
use taskplane_nats_support::{Message, Published};
use taskplane_store_jetstream::{Connection, JetStreamStoreConfig, JetStreamTaskStore};
use taskplane_testkit::{StoreSettings, eventually};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Default settings in a fresh namespace.
pub(crate) fn config() -> JetStreamStoreConfig {
    let namespace = taskplane_nats_harness::namespace().parse().unwrap();
    JetStreamStoreConfig::default().with_namespace(namespace)
}

pub(crate) fn short_lived() -> JetStreamStoreConfig {
    config().with_task_ttl(SECOND).with_failed_task_ttl(SECOND).with_idempotency_key_ttl(SECOND)
}

pub(crate) async fn open_for_suite(
    url: &str,
    replicas: usize,
    settings: StoreSettings,
) -> JetStreamTaskStore {
    let config = config()
        .with_replicas(replicas)
        .with_task_ttl(settings.task_ttl)
        .with_idempotency_key_ttl(settings.key_ttl)
        .with_max_events_per_task(settings.max_events_per_task)
        .with_max_page_size(settings.max_page_size);
    JetStreamTaskStore::open(Connection::connect(url).await.unwrap(), config).await.unwrap()
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) store: Arc<JetStreamTaskStore>,
    pub(crate) nats: Connection,
    pub(crate) config: JetStreamStoreConfig,
}

impl Deref for Store {
    type Target = JetStreamTaskStore;

    fn deref(&self) -> &Self::Target {
        &self.store
    }
}

impl Store {
    /// On the shared server.
    pub(crate) async fn new(config: JetStreamStoreConfig) -> Self {
        Self::at(taskplane_nats_harness::url(), config).await
    }

    pub(crate) async fn at(
        options: impl Into<taskplane_store_jetstream::ConnectOptions>,
        config: JetStreamStoreConfig,
    ) -> Self {
        Self::on(Connection::connect(options).await.unwrap(), config).await
    }

    pub(crate) async fn on(nats: Connection, config: JetStreamStoreConfig) -> Self {
        let store = JetStreamTaskStore::open(nats.clone(), config.clone()).await.unwrap().into();
        Self { store, nats, config }
    }

    pub(crate) async fn add(&self, task: NewTask) -> StoredTask {
        match self.create(Create::new(task.submitted(now()))).await.unwrap() {
            Created::New(task) => task,
            other => panic!("expected a new task, got {other:?}"),
        }
    }

    /// The task that a repeat of [`keyed`] is a replay of.
    pub(crate) async fn holder_of(&self, key: &str) -> TaskId {
        match self.create(Create::new(keyed(key).submitted(now()))).await.unwrap() {
            Created::Replay(holder) => holder,
            other => panic!("expected a replay, got {other:?}"),
        }
    }

    pub(crate) async fn running(&self) -> StoredTask {
        self.start(&self.add(task()).await).await
    }

    pub(crate) async fn start(&self, task: &StoredTask) -> StoredTask {
        self.apply(task, start(task.record())).await
    }

    pub(crate) async fn try_apply(
        &self,
        task: &StoredTask,
        input: Input,
    ) -> Result<Commit<StoredTask>, BackendError> {
        self.update(Update::new(task, after(task.record(), &input))).await
    }

    pub(crate) async fn apply(&self, task: &StoredTask, input: Input) -> StoredTask {
        self.try_apply(task, input).await.unwrap().applied().expect("the update should apply")
    }

    pub(crate) async fn emit(&self, task: &StoredTask, n: u64) -> Commit<u64> {
        self.append_event(emitted(task, n)).await.unwrap()
    }

    pub(crate) async fn try_record(
        &self,
        task: &StoredTask,
        entry: Bytes,
    ) -> Result<Commit<StoredTask>, BackendError> {
        let input = Input::Journal { author: Author::Outsider, added: Box::default() };
        self.update_with_entry(Update::new(task, after(task.record(), &input)), entry).await
    }

    /// Adds entries to a task's journal.
    pub(crate) async fn record_all(&self, mut task: StoredTask, entries: &[Bytes]) -> StoredTask {
        for entry in entries {
            task = self.try_record(&task, entry.clone()).await.unwrap().applied().unwrap();
        }
        task
    }

    /// Reads a journal to its end.
    pub(crate) async fn journal(&self, id: TaskId) -> Vec<Bytes> {
        let mut entries = Vec::new();
        loop {
            let more = self.read_journal(id, entries.len() as u32).await.unwrap();
            if more.is_empty() {
                return entries;
            }
            entries.extend(more);
        }
    }

    /// Adds tasks until one is refused for lack of room. They are smaller than the 128 KiB that the
    /// reserve needs to spare before it refills, so submits stay refused.
    pub(crate) async fn fill_storage(&self) {
        loop {
            let mut large = task();
            large.payload = text(100_000);
            if let Err(error) = self.create(Create::new(large.submitted(now()))).await {
                return assert_eq!(error.kind(), ErrorKind::Full);
            }
        }
    }

    /// A running task that has emitted this many events.
    pub(crate) async fn talkative(&self, events: u64) -> StoredTask {
        let task = self.running().await;
        for n in 0..events {
            self.emit(&task, n).await.applied().unwrap();
        }
        task
    }

    pub(crate) async fn state(&self, id: TaskId) -> Option<TaskState> {
        self.get(id).await.unwrap().map(|task| task.record().state())
    }

    /// Walks a list to its end.
    pub(crate) async fn listed(&self, filter: TaskFilter) -> Vec<TaskId> {
        let (mut request, mut ids) = (ListTasks::new(filter), Vec::new());
        loop {
            let page = self.list(&request).await.unwrap();
            ids.extend(page.tasks.iter().map(|task| task.id()));
            let Some(token) = page.next_page_token else { return ids };
            request = request.with_page_token(token);
        }
    }

    /// Scans to the end.
    pub(crate) async fn unfinished(&self) -> Vec<TaskId> {
        let (mut scan, mut ids) = (Scan::new(TaskFilter::default()), Vec::new());
        loop {
            let step = self.scan_unfinished(&scan).await.unwrap();
            ids.extend(step.tasks.iter().map(id));
            if step.done {
                return ids;
            }
            scan.after = step.position;
        }
    }

    /// Every event of a task until it ends. Like the runtime, it carries on after an error.
    pub(crate) fn follow(&self, id: TaskId) -> BoxStream<'static, Event> {
        let items = Arc::clone(&self.store).follow_events(id, 0);
        let events = items.filter_map(async |item| match item {
            Ok(EventItem::Event(event)) => Some(event),
            Err(error) if error.is_retryable() => {
                tokio::time::sleep(SECOND / 20).await;
                None
            }
            other => panic!("a follower got {other:?}"),
        });
        events.boxed()
    }

    pub(crate) fn stream(&self) -> String {
        self.config.namespace.stream("store")
    }

    pub(crate) fn subject(&self, suffix: &str) -> String {
        self.config.namespace.subject(&format!("store.{suffix}"))
    }

    pub(crate) async fn stream_info(&self) -> serde_json::Value {
        self.nats.api(&format!("STREAM.INFO.{}", self.stream()), &()).await.unwrap()
    }

    /// Changes one of the stream's settings, as an operator would.
    pub(crate) async fn set(&self, setting: &str, value: impl Into<serde_json::Value>) {
        let mut config = self.stream_info().await["config"].take();
        config[setting] = value.into();
        let subject = format!("STREAM.UPDATE.{}", self.stream());
        self.nats.api::<serde_json::Value>(&subject, &config).await.unwrap();
    }

    /// What the stream holds beside the retention record and its pages.
    pub(crate) async fn messages(&self) -> Vec<Message> {
        let own = [self.subject("retention"), self.subject("s.")];
        let mut messages = self.all_messages().await;
        messages.retain(|message| !own.iter().any(|own| message.subject.starts_with(own)));
        messages
    }

    pub(crate) async fn all_messages(&self) -> Vec<Message> {
        let mut messages: Vec<Message> = Vec::new();
        loop {
            let from = messages.last().map_or(1, |message| message.sequence + 1);
            match self.nats.next_message(&self.stream(), from, ">").await.unwrap() {
                Some(message) => messages.push(message),
                None => return messages,
            }
        }
    }

    pub(crate) async fn put_raw(&self, suffix: &str, body: impl Into<bytes::Bytes>) {
        let published =
            self.nats.publish(self.subject(suffix), HeaderMap::new(), body.into()).await;
        assert!(matches!(published, Ok(Published::Stored { .. })), "{published:?}");
    }

    pub(crate) async fn sweep_until_empty(&self) {
        eventually("the stream to be empty", async || {
            self.run_eviction().await.unwrap();
            self.messages().await.is_empty()
        })
        .await;
    }

    /// Waits for the store to answer again after an outage.
    pub(crate) async fn recovered(&self) {
        eventually("the store to be back", async || self.ping().await.is_ok()).await;
    }
}

/// One store, reached both directly and through a proxy that can lose replies.
pub(crate) struct Lossy {
    pub(crate) direct: Store,
    pub(crate) proxied: Store,
    pub(crate) proxy: Proxy,
}

impl Lossy {
    pub(crate) async fn new(config: JetStreamStoreConfig) -> Self {
        let proxy = Proxy::start(&taskplane_nats_harness::url());
        let proxied = Store::at(proxy.url(), config.clone()).await;
        Self { direct: Store::new(config).await, proxied, proxy }
    }

    /// Loses the reply to one request of `call`, counted from 0.
    pub(crate) async fn losing<T>(&self, request: usize, call: impl Future<Output = T>) -> T {
        self.refresh().await;
        tokio::join!(biased; self.lose_reply(request), call).1
    }

    /// Drops `call` once the server has served one of its requests, counted from 0. `None` unless
    /// it ended before that.
    pub(crate) async fn dying<T>(
        &self,
        request: usize,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        self.refresh().await;
        let outcome = tokio::select! {
            biased;
            () = self.lose_reply(request) => None,
            outcome = call => Some(outcome),
        };
        self.proxy.restore();
        outcome
    }

    /// Reads the retention record, so that the next call has no need to.
    async fn refresh(&self) {
        self.proxied.lifetimes().await.unwrap();
    }

    async fn lose_reply(&self, request: usize) {
        let before = self.proxy.swallowed();
        self.proxy.swallow_replies_after(request);
        eventually("a reply to be lost", async || self.proxy.swallowed() > before).await;
        self.proxy.restore();
    }
}

pub(crate) async fn within_a_minute<T>(call: impl Future<Output = T>) -> T {
    tokio::time::timeout(60 * SECOND, call).await.expect("it should not take a minute")
}

pub(crate) fn now() -> Timestamp {
    Clock::system().now()
}

pub(crate) fn id(task: &StoredTask) -> TaskId {
    task.record().id()
}

pub(crate) fn task() -> NewTask {
    NewTask::new("mail.send".parse().unwrap(), Json::parse(r#"{"to":"ada"}"#).unwrap())
}

/// Where the record of a [`task`] is stored.
pub(crate) fn record_subject(task: &StoredTask) -> String {
    format!("t.{}.r.default.mail-send", id(task))
}

pub(crate) fn keyed(key: &str) -> NewTask {
    let mut task = task();
    task.key = Some((key.parse().unwrap(), "message".parse().unwrap()));
    task
}

/// A JSON string that measures `size` bytes.
pub(crate) fn text(size: usize) -> Json {
    Json::encode(&"x".repeat(size - 2)).unwrap()
}

pub(crate) fn numbered_entries(count: usize) -> Vec<Bytes> {
    (0..count).map(|n| n.to_string().into()).collect()
}

pub(crate) fn emitted(task: &StoredTask, n: u64) -> Append {
    let event = EventBody::emitted(task.record().attempts(), Json::encode(&n).unwrap(), now());
    Append::new(id(task), event)
}

pub(crate) fn in_state(state: TaskState) -> TaskFilter {
    TaskFilter::default().with_state(state)
}

pub(crate) fn after(record: &TaskRecord, input: &Input) -> TaskRecord {
    advance(record, input, now().max(record.due_at())).unwrap()
}

pub(crate) fn start(record: &TaskRecord) -> Input {
    Input::Start { dispatch: record.invocation().dispatch(), holder: Holder::new(1, 1, 1) }
}

pub(crate) fn complete() -> Input {
    Input::Complete { attempt: 1, result: Json::parse("42").unwrap() }
}

/// Fails the first attempt for good.
pub(crate) fn fail() -> Input {
    fail_with(1, 1, "no luck")
}

pub(crate) fn fail_with(attempt: u32, attempts: u32, message: &str) -> Input {
    let policy = RetryPolicy::attempts(attempts).with_backoff(Duration::ZERO, Duration::ZERO);
    Input::Fail { attempt, kind: FailureKind::Error, message: message.into(), policy, jitter: 0.0 }
}
