//! The state of one key of one limit, and the rules for who may start under it. All of it is pure.
//!
//! A task is in one of three lists. It waits in a [lane](super::waiters), is then *called*, which
//! wakes it and sets room aside for it, and takes a *place* when a worker is about to start it.

use std::cell::LazyCell;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskplane_core::store::Item;
use taskplane_core::{
    BackendError, ErrorKind, HeldBy, Principal, TaskId, TaskName, TaskRecord, TaskState, Timestamp,
};

use super::limits::{Limit, MAX_RUNNING, Rate};
use super::waiters::Lane;

const FORMAT_VERSION: u32 = 1;

/// How far ahead a worker may reserve a start under a rate.
const RESERVE_AHEAD: Duration = Duration::from_millis(100);
/// How long before its start a waiter is called, so that it has come by then.
const CALL_AHEAD: Duration = Duration::from_millis(60);
/// Under a high rate, waiters are called in batches this far apart.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// For this long, the room of a called task is kept from every other. After that its queue may be
/// paused, flooded or without a worker, so the room is only kept from its principal's waiters of its name.
const CALL_LASTS: Duration = Duration::from_millis(500);

/// These keep the state small enough for one item.
const MOST_CALLED: usize = 320;
const MOST_CALLED_OF_A_NAME: usize = 128;

/// How often the state is checked against the tasks' records: while that could make room for a waiter,
/// and otherwise.
const CHECK_OFTEN: Duration = Duration::from_millis(500);
const CHECK_SELDOM: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyState {
    v: u32,
    /// The version of the limits that its last writer knew.
    pub(super) limits: u64,
    pub(super) checked_at: Timestamp,
    pub(super) places: Vec<Place>,
    pace: Option<Pace>,
    pub(super) called: Vec<Called>,
    /// The principal whose turn is next comes first.
    pub(super) lanes: Vec<Lane>,
}

/// The task, the attempt, the dispatch that it starts from, and when it starts. The attempt runs, or
/// is about to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Place(pub(super) TaskId, u32, u32, Timestamp);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Pace {
    rate: Rate,
    /// When all the starts so far are paid for. After that, a whole burst may start.
    paid_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Called {
    pub(super) task: TaskId,
    pub(super) name: TaskName,
    /// The dispatch at which it was last refused.
    pub(super) dispatch: u32,
    pub(super) status: Status,
    /// The fingerprint of its principal.
    owner: u64,
    /// Whether it has come back from [elsewhere](Status::Elsewhere) to find its room taken. Then its
    /// room is kept from all, or two busy limits could send it to and fro for ever.
    lost_turn: bool,
}

impl Called {
    pub(super) fn new(task: &TaskRecord, dispatch: u32, status: Status) -> Self {
        let (name, owner) = (task.name().clone(), task.principal().fingerprint());
        Self { task: task.id(), name, dispatch, status, owner, lost_turn: false }
    }
}

/// Who asks for room.
#[derive(Clone, Copy)]
enum Asker<'a> {
    /// A task that a claim has offered, and that was not called.
    Offer(&'a TaskName),
    /// A task that is [next](Status::Next).
    Next(&'a TaskName),
    Lane(&'a Lane),
}

impl<'a> Asker<'a> {
    fn name(self) -> &'a TaskName {
        match self {
            Self::Offer(name) | Self::Next(name) => name,
            Self::Lane(lane) => &lane.name,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    /// It was woken at this time.
    Woken(Timestamp),
    /// It waits under a wider limit. So would every other task of its name under this key, and those
    /// stay here rather than go to and fro. Tasks of other names may have its room.
    Elsewhere,
    /// It is held again, and is the first to be woken.
    Next,
}

/// A key's state with the definition of its limit, at one moment.
pub(super) struct KeyRules<'a> {
    pub(super) state: KeyState,
    pub(super) limit_name: &'a str,
    /// `None` once the limit is gone. Then all waiters leave.
    pub(super) limit: Option<&'a Limit>,
    pub(super) now: Timestamp,
}

impl KeyState {
    pub(super) fn new(now: Timestamp) -> Self {
        let (places, called, lanes) = Default::default();
        Self { v: FORMAT_VERSION, limits: 0, checked_at: now, places, pace: None, called, lanes }
    }

    pub(super) fn decode(item: &Item) -> Result<Self, BackendError> {
        let unreadable = |kind, why: &str| {
            BackendError::new(kind, format!("the state of the limit's key {} {why}", item.name))
        };
        match serde_json::from_slice::<Self>(&item.value) {
            Ok(state) if state.v <= FORMAT_VERSION => Ok(state),
            Ok(_) => {
                Err(unreadable(ErrorKind::NewerFormat, "has a newer format; upgrade taskplane"))
            }
            Err(error) => Err(unreadable(ErrorKind::Corrupt, "is corrupt").with_source(error)),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("the state has only string keys")
    }

    fn has_waiters(&self) -> bool {
        !(self.lanes.is_empty() && self.called.is_empty())
    }

    /// Frees the places of the task's attempts up to this one.
    pub(super) fn free(&mut self, task: TaskId, attempt: u32) {
        self.places.retain(|place| place.0 != task || place.1 > attempt);
    }
}

fn since(now: Timestamp, then: Timestamp) -> Duration {
    // A time that is ahead came from another worker's clock, and must not put things off for long.
    now.duration_since(then).unsigned_abs()
}

pub(super) fn is_held_by(task: &TaskRecord, limit: &str) -> bool {
    matches!(task.held_by(), Some(HeldBy::Limit { name }) if name == limit)
}

pub(super) fn is_waiting(task: &TaskRecord) -> bool {
    task.state() == TaskState::Submitted && !task.is_ending()
}

/// Whether this copy of the record is older than one at `dispatch`, as a deposed leader's can be.
pub(super) fn is_stale(task: &TaskRecord, dispatch: u32) -> bool {
    task.invocation().dispatch() < dispatch && !task.outcome().is_terminal()
}

impl<'a> KeyRules<'a> {
    pub(super) fn new(
        mut state: KeyState,
        limit_name: &'a str,
        limit: Option<&'a Limit>,
        now: Timestamp,
    ) -> Self {
        let rate = limit.and_then(|limit| limit.rate);
        // After a change of the rate, no start costs more than it does now.
        state.pace = state.pace.zip(rate).map(|(pace, rate)| match pace.rate == rate {
            true => pace,
            false => Pace { rate, paid_at: pace.paid_at.min(now + rate.interval() * rate.burst) },
        });
        if limit.is_none() {
            state.places.clear();
        }
        Self { state, limit_name, limit, now }
    }

    pub(super) fn covers(&self, name: &TaskName) -> bool {
        self.limit.is_some_and(|limit| limit.covers(name))
    }

    fn rate(&self) -> Option<Rate> {
        self.limit?.rate
    }

    fn paid_at(&self) -> Timestamp {
        self.state.pace.map_or(self.now, |pace| pace.paid_at.max(self.now))
    }

    /// When the rate allows the next start. It is in the past if a burst is allowed.
    fn next_start(&self, rate: Rate) -> Timestamp {
        self.paid_at() - rate.interval() * rate.burst.saturating_sub(1)
    }

    /// How many starts the rate allows until `ahead` from now.
    fn starts_within(&self, ahead: Duration) -> usize {
        let Some(rate) = self.rate() else { return usize::MAX };
        let span = Duration::try_from((self.now + ahead).duration_since(self.next_start(rate)));
        let count = |span: Duration| span.as_nanos() / rate.interval().as_nanos().max(1) + 1;
        span.map_or(0, count).try_into().unwrap_or(usize::MAX)
    }

    fn free_places(&self) -> usize {
        let most = self.limit.and_then(|limit| limit.running);
        most.map_or(usize::MAX, |most| (most as usize).saturating_sub(self.state.places.len()))
    }

    fn is_overdue(&self, called: &Called) -> bool {
        matches!(called.status, Status::Woken(at) if since(self.now, at) >= CALL_LASTS)
    }

    /// How many called tasks have room set aside that the `asker` may not have.
    fn called_before(&self, asker: Asker<'_>) -> usize {
        let owner = LazyCell::new(|| match asker {
            Asker::Lane(lane) => lane.principal.as_ref().map(Principal::fingerprint),
            _ => None,
        });
        let comes_first = |called: &&Called| match called.status {
            Status::Next => !matches!(asker, Asker::Next(_)),
            Status::Elsewhere => called.lost_turn || called.name == *asker.name(),
            Status::Woken(_) if !self.is_overdue(called) => true,
            Status::Woken(_) => {
                matches!(asker, Asker::Lane(lane) if lane.name == called.name)
                    && owner.is_none_or(|owner| owner == called.owner)
            }
        };
        self.state.called.iter().filter(comes_first).count()
    }

    fn room(&self, asker: Asker<'_>, ahead: Duration) -> usize {
        if !self.covers(asker.name()) {
            return usize::MAX;
        }
        let room = self.free_places().min(self.starts_within(ahead));
        room.saturating_sub(self.called_before(asker))
    }

    /// How many more tasks of this name the list of called ones can take. A name leaves as many
    /// entries free as it has, so that a few paused queues cannot fill the list.
    fn room_in_list(&self, name: &TaskName) -> usize {
        let own = self.state.called.iter().filter(|called| called.name == *name).count();
        let share = MOST_CALLED.saturating_sub(self.state.called.len() + own).div_ceil(2);
        share.min(MOST_CALLED_OF_A_NAME.saturating_sub(own))
    }

    /// How many waiters of this lane can be called now.
    pub(super) fn room_to_call(&self, lane: &Lane) -> usize {
        self.room(Asker::Lane(lane), CALL_AHEAD).min(self.room_in_list(&lane.name))
    }

    /// Whether a called task of the same name and principal is stuck in the queue that `task` has
    /// come from. That is behind a flood, which would otherwise stop the key until all of it is held.
    fn is_ahead_of_a_call(&self, task: &TaskRecord) -> bool {
        let owner = LazyCell::new(|| task.principal().fingerprint());
        let is_stuck = |called: &Called| self.is_overdue(called) && called.name == *task.name();
        self.state.called.iter().any(|called| is_stuck(called) && called.owner == *owner)
    }

    pub(super) fn is_called(&self, task: TaskId) -> bool {
        self.state.called.iter().any(|called| called.task == task)
    }

    /// The place that an earlier try to start this very attempt has taken.
    fn own_place(&self, task: &TaskRecord) -> Option<usize> {
        let attempt = (task.id(), task.attempts().saturating_add(1));
        self.state.places.iter().position(|place| (place.0, place.1) == attempt)
    }

    /// The start that such a try has reserved, unless that is well past.
    fn own_start(&self, task: &TaskRecord) -> Option<Timestamp> {
        Some(self.state.places[self.own_place(task)?].3).filter(|&at| at + RESERVE_AHEAD > self.now)
    }

    /// Whether the waiting `task` may start. One that was not called overtakes only waiters that
    /// cannot be called.
    pub(super) fn admits(&self, task: &TaskRecord) -> bool {
        let has_start = || self.starts_within(RESERVE_AHEAD) > 0;
        if !self.covers(task.name()) {
            true
        } else if self.own_place(task).is_some() {
            self.own_start(task).is_some() || has_start()
        } else if self.is_called(task.id()) {
            self.free_places() > 0 && has_start()
        } else {
            self.room(Asker::Offer(task.name()), RESERVE_AHEAD) > 0
                && (self.state.lanes.is_empty() || self.is_ahead_of_a_call(task))
        }
    }

    /// Gives a place to a task that it [admits](Self::admits), and answers when that may start.
    pub(super) fn take(&mut self, task: &TaskRecord) -> Timestamp {
        self.uncall(task);
        if !self.covers(task.name()) {
            return self.now;
        }
        let start = self.own_start(task).unwrap_or_else(|| self.reserve_start());
        let (attempt, dispatch) = (task.attempts().saturating_add(1), task.invocation().dispatch());
        match self.own_place(task) {
            Some(own) => {
                let place = &mut self.state.places[own];
                (place.2, place.3) = (place.2.max(dispatch), start);
            }
            // Under a rate alone, more may run than there is room to count.
            None if self.state.places.len() >= MAX_RUNNING as usize => {}
            None => self.state.places.push(Place(task.id(), attempt, dispatch, start)),
        }
        start
    }

    fn reserve_start(&mut self) -> Timestamp {
        let Some(rate) = self.rate() else { return self.now };
        let start = self.next_start(rate).max(self.now);
        self.state.pace = Some(Pace { rate, paid_at: self.paid_at() + rate.interval() });
        start
    }

    /// Whether the task is, or can be, among the called ones.
    pub(super) fn can_call(&self, task: &TaskRecord) -> bool {
        self.is_called(task.id()) || self.room_in_list(task.name()) > 0
    }

    pub(super) fn set_status(&mut self, task: &TaskRecord, status: Status) {
        let called = Called::new(task, task.invocation().dispatch(), status);
        match self.state.called.iter_mut().find(|known| known.task == called.task) {
            Some(known) if known.dispatch > called.dispatch => {}
            Some(known) => {
                known.lost_turn |= (known.status, status) == (Status::Elsewhere, Status::Next);
                (known.dispatch, known.status) = (called.dispatch, status);
            }
            None => self.state.called.push(called),
        }
    }

    /// Only an offer that is newer than the refusal ends a call. One of the same dispatch may be a
    /// copy from before the hold, and then the task has still to be woken.
    pub(super) fn uncall(&mut self, task: &TaskRecord) {
        let (id, dispatch) = (task.id(), task.invocation().dispatch());
        self.state.called.retain(|called| called.task != id || called.dispatch >= dispatch);
    }

    fn has_room_for_next(&self, called: &Called) -> bool {
        called.status == Status::Next && self.room(Asker::Next(&called.name), CALL_AHEAD) > 0
    }

    /// Calls the tasks that are [next](Status::Next), and answers each with its dispatch.
    pub(super) fn call_next(&mut self) -> Vec<(TaskId, u32)> {
        let mut woken = Vec::new();
        for index in 0..self.state.called.len() {
            if self.has_room_for_next(&self.state.called[index]) {
                let called = &mut self.state.called[index];
                called.status = Status::Woken(self.now);
                woken.push((called.task, called.dispatch));
            }
        }
        woken
    }

    fn check_every(&self) -> Duration {
        let KeyState { places, called, lanes, .. } = &self.state;
        let could_make_room = !called.is_empty() || !(lanes.is_empty() || places.is_empty());
        if could_make_room { CHECK_OFTEN } else { CHECK_SELDOM }
    }

    pub(super) fn is_check_due(&self) -> bool {
        // A task that the limit no longer covers starts without coming by here.
        let has_left = |called: &Called| !self.covers(&called.name);
        since(self.now, self.state.checked_at) >= self.check_every()
            || self.state.called.iter().any(has_left)
    }

    /// Drops what the records, which were read after this state, show to be over.
    ///
    /// A place whose start is not committed may yet be used. If it is older than `patience`, its task
    /// and dispatch are answered: waking that task fences the start, and the next check frees the place.
    ///
    /// The place of a canceled attempt is its worker's to free, for as long as `patience` too.
    pub(super) fn check<'t>(
        &mut self,
        record_of: impl Fn(TaskId) -> Option<&'t TaskRecord>,
        patience: Duration,
    ) -> Vec<(TaskId, u32)> {
        let (now, mut to_fence) = (self.now, Vec::new());
        self.state.checked_at = now;
        self.state.places.retain(|&Place(id, attempt, dispatch, start)| {
            let Some(task) = record_of(id) else { return false };
            let is_starting = !task.outcome().is_terminal()
                && task.attempts() < attempt
                && task.invocation().dispatch() <= dispatch;
            if is_starting && since(now, start) > patience {
                to_fence.push((id, dispatch));
            }
            let may_be_stopping = task.outcome() == TaskState::Canceled
                && task.attempts() == attempt
                && since(now, task.updated_at()) < patience;
            is_starting || may_be_stopping || task.is_running(attempt)
        });
        let mut called = std::mem::take(&mut self.state.called);
        called.retain_mut(|called| {
            let task = record_of(called.task);
            if task.is_some_and(|task| is_stale(task, called.dispatch)) {
                return true;
            }
            let task = task.filter(|task| is_waiting(task));
            let status = task.and_then(|task| self.status_by(task, called));
            status.map(|status| called.status = status).is_some()
        });
        self.state.called = called;
        to_fence
    }

    fn status_by(&self, task: &TaskRecord, called: &Called) -> Option<Status> {
        let hold_may_land = task.invocation().dispatch() <= called.dispatch;
        if is_held_by(task, self.limit_name) || hold_may_land && called.status != Status::Elsewhere
        {
            Some(Status::Next)
        } else if !self.covers(&called.name) {
            None
        } else if task.held_by().is_some() {
            Some(Status::Elsewhere)
        } else if called.status == Status::Next {
            Some(Status::Woken(self.now))
        } else {
            task.is_due(self.now).then_some(called.status)
        }
    }

    /// Whether the state says nothing that a new one would not.
    pub(super) fn is_idle(&self) -> bool {
        self.state.places.is_empty() && !self.state.has_waiters() && self.paid_at() <= self.now
    }

    /// When there is next something to do, if no attempt ends before that.
    pub(super) fn next_look(&self) -> Timestamp {
        let KeyState { places, called, lanes, checked_at, .. } = &self.state;
        if places.is_empty() && !self.state.has_waiters() {
            return self.paid_at();
        }
        if self.is_check_due()
            || called.iter().any(|called| self.has_room_for_next(called))
            || lanes.iter().any(|lane| lane.is_stale || self.room_to_call(lane) > 0)
        {
            return self.now;
        }
        let next = called.iter().filter(|it| it.status == Status::Next);
        let askers = next.map(|it| Asker::Next(&it.name)).chain(lanes.iter().map(Asker::Lane));
        let before = askers.map(|asker| self.called_before(asker)).min();
        let by_rate = self.rate().zip(before.filter(|&before| before < self.free_places()));
        let by_rate = by_rate.and_then(|(rate, before)| {
            let start = self.next_start(rate).checked_add(rate.interval() * before as u32).ok()?;
            Some((start - CALL_AHEAD).max(self.now + SHORTEST_PAUSE))
        });
        let check_at = self.now.min(*checked_at) + self.check_every();
        by_rate.map_or(check_at, |by_rate| by_rate.min(check_at))
    }
}

#[cfg(test)]
mod tests;
