//! Bringing a batch of keys up to date: free places, call waiters, and decide about offered tasks.
//!
//! It goes by the stored state and the tasks' records alone, so any worker may do it at any time. That
//! is how a kill, a cancel or a changed limit leaks nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use taskplane_core::control::Control;
use taskplane_core::store::WriteItem;
use taskplane_core::{Input, TaskId, TaskRecord, Timestamp};

use super::key_state::{KeyRules, KeyState, Status};
use super::limits::{Key, LIMITS, Limits};
use super::waiters::{Calls, Front, Lane, waiter_of};
use crate::items::{self, Result, Tasks};
use crate::shared::Shared;

/// Why a worker looks at a key.
#[derive(Clone, Debug, Default)]
pub(crate) struct Look {
    /// Attempts that are known to be over.
    pub(crate) ended: Vec<(TaskId, u32)>,
    /// Whether to check the state against the records, even if that is not due.
    pub(crate) check: bool,
}

/// A task that asks for a place under each of its keys.
#[derive(Debug)]
pub(crate) struct Request {
    task: Arc<TaskRecord>,
    keys: Vec<Key>,
    /// The key and the lane in which it has been listed. From then on it waits, whatever changes.
    listed: Option<(usize, Lane)>,
    pub(crate) verdict: Option<Verdict>,
}

impl Request {
    pub(crate) fn new(task: Arc<TaskRecord>, limits: &Limits) -> Self {
        let keys = if task.is_ending() { Vec::new() } else { limits.keys_of(&task) };
        Self { keys, task, listed: None, verdict: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// It has its places, and may start at this time.
    Start(Timestamp),
    /// It is listed as waiting under this limit, and is to be held.
    Hold(String),
    /// It could start, but the worker has no slot for it.
    NoSlot,
    /// The state of one of its keys cannot be read.
    Unreadable,
}

/// One worker's update of some keys.
pub(crate) struct Update<'a> {
    shared: &'a Shared,
    limits: Arc<Limits>,
    /// How long a place is kept for a start that is not committed, or a handler that is canceled.
    patience: Duration,
    calls: Calls,
    /// The records that have been read.
    tasks: Tasks,
    /// When to look at each key again. `None` if it is idle.
    pub(crate) next_looks: BTreeMap<Key, Option<Timestamp>>,
}

/// One key during one try.
struct Open<'a> {
    rules: KeyRules<'a>,
    stored: Option<(KeyState, u64)>,
    calls: Calls,
}

type Opened<'a> = BTreeMap<&'a Key, Open<'a>>;

impl<'a> Update<'a> {
    pub(crate) fn new(shared: &'a Shared, limits: Arc<Limits>, patience: Duration) -> Self {
        let (calls, tasks, next_looks) = Default::default();
        Self { shared, limits, patience, calls, tasks, next_looks }
    }

    /// Gives every request its verdict, and empties `looks`. After an error it may be called again.
    ///
    /// `take_slot` is asked, by the request's index, before a task is given places.
    pub(crate) async fn run(
        &mut self,
        looks: &mut BTreeMap<Key, Look>,
        requests: &mut [Request],
        mut take_slot: impl FnMut(usize) -> bool + Send,
    ) -> Result<()> {
        while !looks.is_empty() || requests.iter().any(|request| request.verdict.is_none()) {
            self.try_once(looks, requests, &mut take_slot).await?;
        }
        Ok(())
    }

    /// What loses a compare-and-set is left for the next try.
    async fn try_once(
        &mut self,
        looks: &mut BTreeMap<Key, Look>,
        requests: &mut [Request],
        take_slot: &mut (impl FnMut(usize) -> bool + Send),
    ) -> Result<()> {
        let undecided = || requests.iter().filter(|request| request.verdict.is_none());
        let asked: BTreeSet<_> = undecided().flat_map(|request| &request.keys).cloned().collect();
        let keys: BTreeSet<_> = asked.iter().chain(looks.keys()).cloned().collect();
        let states = self.read_states(&keys).await?;
        let (limits, now) = (self.limits.clone(), self.shared.clock().now());
        let mut opened = Opened::from_iter(states.into_iter().map(|(key, stored)| {
            let state = stored.as_ref().map_or_else(|| KeyState::new(now), |it| it.0.clone());
            let rules = KeyRules::new(state, &key.limit, limits.of(key), now);
            (key, Open { rules, stored, calls: Calls::default() })
        }));
        let joining = undecided().filter(|it| it.listed.is_some()).map(|it| it.task.id()).collect();
        self.free_and_call(&mut opened, looks, &joining).await?;

        let now = self.shared.clock().now();
        opened.values_mut().for_each(|open| open.rules.now = now);
        let (mut verdicts, mut joins) = (Vec::new(), Vec::new());
        for (index, request) in requests.iter().enumerate().filter(|it| it.1.verdict.is_none()) {
            let (verdict, lane) = decide(&mut opened, request, || take_slot(index));
            verdicts.push((index, verdict));
            joins.extend(lane.map(|lane| (index, lane)));
        }
        let join = |(index, (at, lane)): &(usize, (usize, Lane))| {
            lane.join(&requests[*index].keys[*at], &requests[*index].task)
        };
        let writes = Vec::from_iter(joins.iter().map(join));
        for (index, lane) in joins {
            requests[index].listed = Some(lane);
        }
        // Writing the state after the waiters keeps others from dropping their lanes as empty.
        items::write(self.shared, &writes).await?;
        let lost = self.write_states(opened, &asked).await?;
        looks.retain(|key, _| lost.contains(key));
        for (index, verdict) in verdicts {
            let request = &mut requests[index];
            request.verdict = request.keys.iter().all(|key| !lost.contains(key)).then_some(verdict);
        }
        Ok(())
    }

    /// Leaves out the keys whose state does not decode.
    async fn read_states<'k>(
        &mut self,
        keys: &'k BTreeSet<Key>,
    ) -> Result<Vec<(&'k Key, Option<(KeyState, u64)>)>> {
        let found = items::get(self.shared, &Vec::from_iter(keys.iter().map(Key::item))).await?;
        let mut states = Vec::new();
        for (key, item) in keys.iter().zip(found) {
            match item.map(|item| KeyState::decode(&item).map(|it| (it, item.revision))).transpose()
            {
                Ok(stored) => states.push((key, stored)),
                Err(error) => {
                    tracing::error!(%error, "tasks wait under a limit that cannot be read")
                }
            }
        }
        // A limit that this worker has not heard of yet must not be taken for one that was removed.
        let mut stored = states.iter().filter_map(|(_, stored)| stored.as_ref());
        if stored.any(|(state, _)| state.limits > self.limits.version) {
            self.limits = Arc::new(Control::read(&*self.shared.backend, LIMITS).await?.value);
        }
        Ok(states)
    }

    /// `joining` are the offered tasks that an earlier try has listed. They are not called yet.
    async fn free_and_call(
        &mut self,
        opened: &mut Opened<'_>,
        looks: &BTreeMap<Key, Look>,
        joining: &BTreeSet<TaskId>,
    ) -> Result<()> {
        let (mut checked, mut ids) = (BTreeSet::new(), BTreeSet::new());
        for (&key, Open { rules, .. }) in opened.iter_mut() {
            let look = looks.get(key);
            for &(task, attempt) in look.iter().flat_map(|look| &look.ended) {
                rules.state.free(task, attempt);
            }
            if rules.is_check_due() || look.is_some_and(|look| look.check) {
                checked.insert(key);
                ids.extend(rules.state.places.iter().map(|place| place.0));
                ids.extend(rules.state.called.iter().map(|called| called.task));
            }
        }
        let tasks = items::read(self.shared, ids).await?;
        let mut wanted = Vec::new();
        for (&key, Open { rules, calls, .. }) in opened.iter_mut() {
            let check = checked.contains(key);
            if check {
                calls.wake = rules.check(|id| Some(&**tasks.get(&id)?.record()), self.patience);
            }
            calls.wake.extend(rules.call_next());
            wanted.extend(rules.lanes_to_read(check).into_iter().map(|lane| (key, lane)));
        }
        self.tasks.extend(tasks);

        let lists = wanted.iter().map(|(key, (lane, count))| Front::request(lane, key, *count));
        let lists = items::list(self.shared, &Vec::from_iter(lists)).await?;
        let (mut fronts, mut ids) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for ((key, (lane, count)), items) in wanted.into_iter().zip(lists) {
            let mut front = Front::new(lane, items, count);
            let is_joining = |item: &_| waiter_of(item).is_some_and(|it| joining.contains(&it.0));
            if let Some(first) = front.items.iter().position(is_joining) {
                front.items.truncate(first);
                front.is_all = false;
            }
            ids.extend(front.items.iter().filter_map(|item| Some(waiter_of(item)?.0)));
            fronts.entry(key).or_default().push(front);
        }
        let tasks = items::read(self.shared, ids).await?;
        for (&key, Open { rules, calls, .. }) in opened.iter_mut() {
            if let Some(fronts) = fronts.remove(key) {
                rules.call(key, fronts, |id| Some(&**tasks.get(&id)?.record()), calls);
            }
        }
        self.tasks.extend(tasks);
        Ok(())
    }

    /// Answers the keys whose write lost. Those that were `asked` for a place are written even if
    /// nothing has changed, so that nobody acts on an older reading of them.
    async fn write_states(
        &mut self,
        opened: Opened<'_>,
        asked: &BTreeSet<Key>,
    ) -> Result<BTreeSet<Key>> {
        let (mut writes, mut outcomes) = (Vec::new(), Vec::new());
        for (key, Open { mut rules, stored, calls }) in opened {
            let revision = stored.as_ref().map(|(_, revision)| *revision);
            let write = if rules.is_idle() {
                revision.map(|revision| WriteItem::delete(key.item(), revision))
            } else if asked.contains(key) || stored.is_none_or(|(state, _)| state != rules.state) {
                rules.state.limits = self.limits.version;
                Some(WriteItem::put(key.item(), rules.state.encode(), revision))
            } else {
                None
            };
            outcomes.push((
                key,
                write.is_some(),
                calls,
                (!rules.is_idle()).then(|| rules.next_look()),
            ));
            writes.extend(write);
        }
        let mut applied = items::write(self.shared, &writes).await?.into_iter();
        let mut lost = BTreeSet::new();
        for (key, was_written, calls, next_look) in outcomes {
            if was_written && applied.next() != Some(true) {
                lost.insert(key.clone());
                continue;
            }
            self.calls.wake.extend(calls.wake);
            self.calls.delete.extend(calls.delete);
            self.next_looks.insert(key.clone(), next_look);
        }
        Ok(lost)
    }

    /// Wakes the tasks that were called. If this fails, the next check of their keys does it.
    pub(crate) async fn wake_called(&mut self) -> Result<()> {
        let Calls { wake, mut delete } = std::mem::take(&mut self.calls);
        let wake = BTreeMap::from_iter(wake);
        let unread = Vec::from_iter(wake.keys().copied().filter(|id| !self.tasks.contains_key(id)));
        self.tasks.extend(items::read(self.shared, unread).await?);
        let due_at = self.shared.clock().now();
        let inputs = wake.into_iter().filter_map(|(id, dispatch)| {
            Some((self.tasks.remove(&id)?, Input::Wake { dispatch, due_at }))
        });
        delete.sort_by(|a, b| a.key.cmp(&b.key));
        delete.dedup_by(|a, b| a.key == b.key);
        let woken = items::apply(self.shared, inputs.collect());
        let (woken, deleted) = futures_util::join!(woken, items::write(self.shared, &delete));
        woken.and(deleted).map(drop)
    }
}

/// Gives the task all its places or none. Answers also the key and the lane to list it in, if any.
fn decide(
    opened: &mut Opened<'_>,
    request: &Request,
    take_slot: impl FnOnce() -> bool,
) -> (Verdict, Option<(usize, Lane)>) {
    let Request { task, keys, listed, .. } = request;
    if !keys.iter().all(|key| opened.contains_key(key)) {
        return (Verdict::Unreadable, None);
    }
    let mut each = |visit: &mut dyn FnMut(usize, &mut KeyRules<'_>)| {
        for (index, key) in keys.iter().enumerate() {
            opened.get_mut(key).into_iter().for_each(|open| visit(index, &mut open.rules));
        }
    };

    let (mut refused, mut without_room) = (listed.as_ref().map(|(index, _)| *index), None);
    each(&mut |index, rules| {
        // The task waits, so its earlier attempts are over.
        rules.state.free(task.id(), task.attempts());
        refused = refused.or((!rules.admits(task)).then_some(index));
        without_room = without_room.or((!rules.can_call(task)).then_some(index));
    });
    let Some(refused) = refused else {
        if !take_slot() {
            return (Verdict::NoSlot, None);
        }
        let mut start = Timestamp::MIN;
        each(&mut |_, rules| start = start.max(rules.take(task)));
        return (Verdict::Start(start), None);
    };

    // A narrower key that cannot keep the task's turn has it wait there instead.
    let waits_at = without_room.filter(|_| listed.is_none()).map_or(refused, |it| it.min(refused));
    let mut join = None;
    each(&mut |index, rules| match index.cmp(&waits_at) {
        std::cmp::Ordering::Less => rules.set_status(task, Status::Elsewhere),
        std::cmp::Ordering::Greater => rules.uncall(task),
        _ if rules.is_called(task.id()) => rules.set_status(task, Status::Next),
        _ => {
            let lane =
                listed.as_ref().map_or_else(|| rules.lane_for(task), |(_, lane)| lane.clone());
            rules.add_waiter(&lane);
            join = Some((index, lane));
        }
    });
    (Verdict::Hold(keys[waits_at].limit.to_string()), join)
}
