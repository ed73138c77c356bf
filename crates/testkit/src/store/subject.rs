//! The store under test, and the steps that many cases take with it.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use taskplane_core::store::{
    Append, Changes, Commit, Create, Created, EventRead, ListTasks, ReadEvents, Scan, StoredTask,
    TaskFilter, Update,
};
use taskplane_core::{
    Clock, Event, EventBody, EventItem, EventKind, FailureKind, Holder, Input, Json, NewTask,
    RetryPolicy, TaskId, TaskRecord, TaskStore, Timestamp, advance,
};

use super::StoreSettings;

/// Makes an empty store. Every `async fn(StoreSettings) -> impl TaskStore` is one.
pub trait Fixture {
    /// A store with these settings.
    fn with(&self, settings: StoreSettings) -> impl Future<Output = Subject>;

    /// A store with the default settings.
    fn store(&self) -> impl Future<Output = Subject> {
        self.with(StoreSettings::default())
    }
}

impl<S: TaskStore, F: AsyncFn(StoreSettings) -> S> Fixture for F {
    async fn with(&self, settings: StoreSettings) -> Subject {
        Subject(Arc::new(self(settings).await))
    }
}

/// A store whose helpers panic on any error.
#[derive(Clone, Debug)]
pub struct Subject(pub(super) Arc<dyn TaskStore>);

impl Deref for Subject {
    type Target = dyn TaskStore;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Subject {
    pub(super) async fn try_add(&self, task: NewTask) -> Created {
        self.create(Create::new(task.submitted(now()))).await.unwrap()
    }

    pub(super) async fn add(&self, task: NewTask) -> StoredTask {
        created(self.try_add(task).await)
    }

    /// Adds `count` waiting tasks, one after another.
    pub(super) async fn add_many(&self, count: usize) -> Vec<StoredTask> {
        let mut tasks = Vec::new();
        for _ in 0..count {
            tasks.push(self.add(task()).await);
        }
        tasks
    }

    /// A task in its first attempt. Its log holds two events.
    pub(super) async fn running(&self) -> StoredTask {
        self.apply(&self.add(task()).await, START).await
    }

    pub(super) async fn try_apply(&self, task: &StoredTask, input: Input) -> Commit<StoredTask> {
        self.update(Update::new(task, after(task.record(), input))).await.unwrap()
    }

    pub(super) async fn apply(&self, task: &StoredTask, input: Input) -> StoredTask {
        self.try_apply(task, input).await.applied().expect("an update that nothing races applies")
    }

    pub(super) async fn emit(&self, task: &StoredTask, data: Json) -> Commit<u64> {
        self.append_event(emitted(task, data)).await.unwrap()
    }

    /// Emits each number in turn.
    pub(super) async fn emit_numbers(&self, task: &StoredTask, numbers: impl Iterator<Item = u64>) {
        for n in numbers {
            self.emit(task, number(n)).await.applied().expect("a running attempt may append");
        }
    }

    pub(super) async fn record(&self, id: TaskId) -> Option<Arc<TaskRecord>> {
        self.get(id).await.unwrap().map(StoredTask::into_record)
    }

    pub(super) async fn assert_holds(&self, task: &StoredTask) {
        let held = self.get(id(task)).await.unwrap().expect("the task should be there");
        assert_eq!((held.record(), held.revision()), (task.record(), task.revision()));
    }

    /// No call knows the task or its log.
    pub(super) async fn assert_gone(&self, id: TaskId) {
        assert_eq!(self.record(id).await, None);
        assert_eq!(self.read(id, 0).await, EventRead::NoSuchTask);
        assert_eq!(self.earliest_event_seq(id).await.unwrap(), None);
        assert!(!self.event_log_covers(id, 0).await.unwrap());
        assert!(!self.listed(TaskFilter::default()).await.contains(&id));
        assert!(!self.scanned(Scan::new(TaskFilter::default())).await.0.contains(&id));
    }

    pub(super) async fn total(&self) -> u64 {
        self.count(&TaskFilter::default()).await.unwrap()
    }

    pub(super) async fn read(&self, id: TaskId, after: u64) -> EventRead {
        self.read_events(&ReadEvents::new(id, after)).await.unwrap()
    }

    /// Every event that the log still holds.
    pub(super) async fn log(&self, id: TaskId) -> Vec<Event> {
        let (mut events, mut seen) = (Vec::new(), 0);
        loop {
            match self.read(id, seen).await {
                EventRead::NoSuchTask => panic!("task {id} should have a log"),
                EventRead::Gap(gap) => {
                    assert_eq!((seen, gap.first), (0, 1), "only the oldest events are dropped");
                    assert!(gap.last >= gap.first, "a gap is not empty");
                    seen = gap.last;
                }
                EventRead::Events(batch) => {
                    assert!(!batch.events.is_empty(), "a read gives an event if there is one");
                    for event in batch.events {
                        seen += 1;
                        assert_eq!(event.seq, seen, "events are numbered without holes");
                        events.push(event);
                    }
                    if seen == batch.last_seq {
                        return events;
                    }
                }
            }
        }
    }

    pub(super) async fn kinds(&self, id: TaskId) -> Vec<EventKind> {
        self.log(id).await.iter().map(|event| event.kind).collect()
    }

    /// All that a follower gets from position `after` until its stream ends.
    pub(super) async fn followed(self, id: TaskId, after: u64) -> Vec<EventItem> {
        self.0.follow_events(id, after).try_collect().await.unwrap()
    }

    /// Walks a list to its end. No page may hold more than `most` tasks.
    pub(super) async fn walk(&self, mut request: ListTasks, most: usize) -> Vec<Arc<TaskRecord>> {
        let mut tasks = Vec::new();
        loop {
            let page = self.list(&request).await.unwrap();
            assert!(page.tasks.len() <= most, "a page of {} is over {most}", page.tasks.len());
            tasks.extend(page.tasks);
            match page.next_page_token {
                Some(token) => request = request.with_page_token(token),
                None => return tasks,
            }
        }
    }

    pub(super) async fn listed(&self, filter: TaskFilter) -> Vec<TaskId> {
        self.walk(ListTasks::new(filter), 50).await.iter().map(|record| record.id()).collect()
    }

    /// Scans until it is done. Answers the tasks met, and the position reached.
    pub(super) async fn scanned(&self, mut scan: Scan) -> (Vec<TaskId>, u64) {
        let mut met = Vec::new();
        loop {
            let step = self.scan_unfinished(&scan).await.unwrap();
            assert!(step.tasks.len() <= scan.limit, "a step is over its limit");
            assert!(step.position >= scan.after, "a scan never goes back");
            met.extend(step.tasks.iter().map(id));
            if step.done {
                return (met, step.position);
            }
            scan.after = step.position;
        }
    }

    /// Runs `count` calls at once, each in a tokio task of its own, and answers in their order.
    pub(super) async fn race<F>(&self, count: u64, call: impl Fn(Self, u64) -> F) -> Vec<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let start = Arc::new(tokio::sync::Barrier::new(count as usize));
        let racers = (0..count).map(|n| {
            let (start, call) = (Arc::clone(&start), call(self.clone(), n));
            tokio::spawn(async move {
                start.wait().await;
                call.await
            })
        });
        join_all(racers).await.into_iter().map(Result::unwrap).collect()
    }
}

/// Requires a wake-up once `change` has begun. Earlier ones, which may be spurious, do not count.
pub(super) async fn wakes<T>(changes: &mut Changes, change: impl Future<Output = T>) -> T {
    while let Some(Some(())) = changes.next().now_or_never() {}
    let (woken, outcome) = tokio::join!(biased; changes.next(), change);
    assert_eq!(woken, Some(()), "a watch does not end while its store lives");
    outcome
}

/// The items account for each position after `after` up to `last`, once and in order.
pub(super) fn assert_accounts_for(items: &[EventItem], after: u64, last: u64) {
    let mut seen = after;
    for item in items {
        let first = match item {
            EventItem::Event(event) => event.seq,
            EventItem::Gap(gap) => gap.first,
        };
        assert!(first == seen + 1 && item.position() >= first, "{item:?} came after {seen}");
        seen = item.position();
    }
    assert_eq!(seen, last);
}

pub(super) fn assert_distinct(values: impl IntoIterator<Item = u64>) {
    let mut seen = HashSet::new();
    for value in values {
        assert!(seen.insert(value), "{value} was given twice");
    }
}

#[track_caller]
pub(super) fn created(outcome: Created) -> StoredTask {
    match outcome {
        Created::New(task) => task,
        other => panic!("expected a new task, got {other:?}"),
    }
}

pub(super) fn now() -> Timestamp {
    Clock::system().now()
}

pub(super) fn id(task: &StoredTask) -> TaskId {
    task.record().id()
}

pub(super) fn ids(tasks: &[StoredTask]) -> Vec<TaskId> {
    tasks.iter().map(id).collect()
}

pub(super) fn number(n: u64) -> Json {
    Json::encode(&n).unwrap()
}

/// A JSON string that measures `size` bytes.
pub(super) fn text_of_size(size: usize) -> Json {
    Json::encode(&"x".repeat(size - 2)).unwrap()
}

pub(super) fn task() -> NewTask {
    NewTask::new("suite.job".parse().unwrap(), Json::parse(r#"{"n":1}"#).unwrap())
}

pub(super) fn keyed(key: &str, message: &str) -> NewTask {
    let mut task = task();
    task.key = Some((key.parse().unwrap(), message.parse().unwrap()));
    task
}

pub(super) fn emitted(task: &StoredTask, data: Json) -> Append {
    Append::new(id(task), EventBody::emitted(task.record().attempts(), data, now()))
}

/// The record after `input`, at a time when it is due.
pub(super) fn after(record: &TaskRecord, input: Input) -> TaskRecord {
    let input = match input {
        Input::Start { holder, .. } => {
            Input::Start { dispatch: record.invocation().dispatch(), holder }
        }
        other => other,
    };
    advance(record, &input, now().max(record.due_at())).unwrap()
}

/// Starts whichever dispatch is current, when given to [`after`].
pub(super) const START: Input = Input::Start { dispatch: 0, holder: Holder::new(1, 1, 1) };

pub(super) fn complete(attempt: u32) -> Input {
    Input::Complete { attempt, result: number(42) }
}

/// Fails `attempt` under a policy of that many `attempts`, without backoff.
pub(super) fn fail(attempt: u32, attempts: u32) -> Input {
    let policy =
        RetryPolicy::attempts(attempts).with_backoff(Default::default(), Default::default());
    Input::Fail {
        attempt,
        kind: FailureKind::Error,
        message: "no luck".into(),
        policy,
        jitter: 0.0,
    }
}

/// Writes a waiting task's record without changing its state.
pub(super) fn redispatch(task: &StoredTask) -> Input {
    Input::Redispatch { dispatch: task.record().invocation().dispatch(), due_at: now() }
}
