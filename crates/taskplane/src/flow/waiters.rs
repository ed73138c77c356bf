//! The tasks that wait under one key, and whose turn it is. All of it is pure.
//!
//! Each waiter is an item in the group of its lane. Principals take turns, and a principal's own
//! tasks leave by priority and then by age.

use std::cmp::Reverse;
use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use taskplane_core::store::{Item, ItemKey, ListItems, WriteItem};
use taskplane_core::{Principal, Priority, TaskId, TaskName, TaskRecord};

use super::key_state::{Called, KeyRules, Status, is_held_by, is_stale, is_waiting};
use super::limits::Key;
use crate::items::Digest;

/// Once a key has this many lanes, further principals share lanes, and one turn.
const MOST_LANES: usize = 128;

/// How many waiters are read at once from a lane whose front is stale.
const STALE_PAGE: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Lane {
    pub(super) name: TaskName,
    priority: Priority,
    /// `None` in a lane that principals share.
    pub(super) principal: Option<Principal>,
    /// How many wait. That includes those that were canceled and have not come to the front.
    pub(super) waiting: u64,
    /// The waiters up to this revision have been taken off `waiting`.
    counted_to: u64,
    /// Whether none of the waiters that were last read from it was still waiting.
    pub(super) is_stale: bool,
}

impl Lane {
    pub(super) fn group(&self, key: &Key) -> String {
        let principal = self.principal.as_ref().map_or("", Principal::as_str);
        let parts = [&key.item().name, self.name.as_str(), self.priority.as_str(), principal];
        Digest::of(&parts).name(&["waiters"])
    }

    fn is(&self, other: &Self) -> bool {
        (&self.name, self.priority, &self.principal)
            == (&other.name, other.priority, &other.principal)
    }

    /// The write that lists `task` in this lane.
    pub(super) fn join(&self, key: &Key, task: &TaskRecord) -> WriteItem {
        let name = format!("{}_{}", task.id(), task.invocation().dispatch());
        WriteItem::put(ItemKey::new(self.group(key), name), "waits", None)
    }
}

/// The task of a waiter's item, and the dispatch at which it was refused.
pub(super) fn waiter_of(item: &Item) -> Option<(TaskId, u32)> {
    let (task, dispatch) = item.name.split_once('_')?;
    Some((task.parse().ok()?, dispatch.parse().ok()?))
}

/// Whether the task is held by the limit, or is about to be.
pub(super) fn still_waits(task: &TaskRecord, dispatch: u32, limit: &str) -> bool {
    is_stale(task, dispatch)
        || is_waiting(task) && (is_held_by(task, limit) || task.invocation().dispatch() == dispatch)
}

/// The first waiters of a lane.
pub(super) struct Front {
    pub(super) lane: Lane,
    pub(super) items: VecDeque<Item>,
    /// Whether the lane has no others.
    pub(super) is_all: bool,
}

impl Front {
    /// Asks for one more than is `wanted`, to learn whether there are more.
    pub(super) fn request(lane: &Lane, key: &Key, wanted: usize) -> ListItems {
        ListItems::new(lane.group(key), 0, wanted + 1)
    }

    pub(super) fn new(lane: Lane, mut items: Vec<Item>, wanted: usize) -> Self {
        let is_all = items.len() <= wanted;
        items.truncate(wanted);
        Self { lane, items: items.into(), is_all }
    }
}

/// What is left to do once the state has been written.
#[derive(Debug, Default)]
pub(super) struct Calls {
    /// The tasks to wake, each with the dispatch at which it was refused.
    pub(super) wake: Vec<(TaskId, u32)>,
    /// The items of waiters that have left their lanes.
    pub(super) delete: Vec<WriteItem>,
}

impl KeyRules<'_> {
    /// The lane for a task that has to wait.
    pub(super) fn lane_for(&self, task: &TaskRecord) -> Lane {
        let (name, priority) = (task.name().clone(), task.priority());
        let principal = Some(task.principal().clone());
        let own = Lane { name, priority, principal, waiting: 0, counted_to: 0, is_stale: false };
        let lanes = &self.state.lanes;
        if lanes.len() < MOST_LANES || lanes.iter().any(|lane| lane.is(&own)) {
            own
        } else {
            Lane { principal: None, ..own }
        }
    }

    /// Counts a waiter in a lane, which is added if the key does not have it.
    pub(super) fn add_waiter(&mut self, lane: &Lane) {
        match self.state.lanes.iter_mut().find(|known| known.is(lane)) {
            Some(known) => known.waiting += 1,
            None => self.state.lanes.push(Lane { waiting: 1, ..lane.clone() }),
        }
    }

    /// The lanes to read, and how many waiters of each. A `check` looks at the front of every lane.
    pub(super) fn lanes_to_read(&self, check: bool) -> Vec<(Lane, usize)> {
        let rooms = Vec::from_iter(self.state.lanes.iter().map(|it| self.room_to_call(it)));
        let most = rooms.iter().copied().max().unwrap_or(0);
        let lanes = || self.state.lanes.iter().zip(&rooms);
        let mut turns = Vec::new();
        for (lane, _) in lanes().filter(|(_, room)| **room > 0) {
            if turns.len() < most && !turns.contains(&&lane.principal) {
                turns.push(&lane.principal);
            }
        }
        let wanted = |lane: &Lane, room: usize| match lane {
            Lane { is_stale: true, .. } => STALE_PAGE,
            _ if room > 0 && turns.contains(&&lane.principal) => room.div_ceil(turns.len()),
            _ => usize::from(check),
        };
        let wanted = lanes().map(|(lane, room)| (lane, wanted(lane, *room)));
        wanted.filter(|(_, count)| *count > 0).map(|(lane, count)| (lane.clone(), count)).collect()
    }

    /// Calls as many waiters as there is room for, and drops those that no longer wait.
    pub(super) fn call<'t>(
        &mut self,
        key: &Key,
        mut fronts: Vec<Front>,
        record_of: impl Fn(TaskId) -> Option<&'t TaskRecord>,
        calls: &mut Calls,
    ) {
        let waiter = |rules: &Self, item: &Item| {
            let (id, dispatch) = waiter_of(item)?;
            let waits = |task: &&TaskRecord| still_waits(task, dispatch, rules.limit_name);
            record_of(id)
                .filter(waits)
                .filter(|_| !rules.is_called(id))
                .map(|task| (task, dispatch))
        };
        for front in &mut fronts {
            let none_waits = front.items.iter().all(|item| waiter(self, item).is_none());
            let is_new = front.items.iter().any(|item| item.revision > front.lane.counted_to);
            self.lane_mut(&front.lane).is_stale = none_waits && is_new;
        }
        loop {
            for front in &mut fronts {
                while front.items.front().is_some_and(|item| waiter(self, item).is_none()) {
                    self.pop(key, front, calls);
                }
            }
            let Some(front) = self.whose_turn(&fronts).map(|index| &mut fronts[index]) else {
                break;
            };
            if let Some((task, dispatch)) = waiter(self, &front.items[0]) {
                self.state.called.push(Called::new(task, dispatch, Status::Woken(self.now)));
                calls.wake.push((task.id(), dispatch));
            }
            self.pop(key, front, calls);
            self.state.lanes.sort_by_key(|lane| lane.principal == front.lane.principal);
        }
        let is_empty = |lane: &Lane| {
            fronts.iter().any(|front| front.lane.is(lane) && front.is_all && front.items.is_empty())
        };
        self.state.lanes.retain(|lane| !is_empty(lane));
    }

    /// The front whose first waiter is next. `None` also if that waiter has not been read.
    fn whose_turn(&self, fronts: &[Front]) -> Option<usize> {
        let front_of = |lane: &Lane| fronts.iter().position(|front| front.lane.is(lane));
        let mut open = self.state.lanes.iter().filter_map(|lane| {
            let front = front_of(lane);
            let is_empty = front.is_some_and(|at| fronts[at].is_all && fronts[at].items.is_empty());
            (!is_empty && self.room_to_call(lane) > 0).then_some((lane, front))
        });
        let first = open.next()?;
        let own = open.filter(|(lane, _)| lane.principal == first.0.principal);
        let first_revision = |front: Option<usize>| Some(fronts[front?].items.front()?.revision);
        let rank =
            |(lane, front): &(&Lane, _)| (Reverse(lane.priority.weight()), first_revision(*front));
        let (_, front) = own.chain([first]).min_by_key(rank)?;
        first_revision(front).and(front)
    }

    fn lane_mut(&mut self, lane: &Lane) -> &mut Lane {
        let found = self.state.lanes.iter_mut().find(|known| known.is(lane));
        found.expect("a front is read only of a lane that the key has")
    }

    fn pop(&mut self, key: &Key, front: &mut Front, calls: &mut Calls) {
        let Some(Item { name, revision, .. }) = front.items.pop_front() else { return };
        let lane = self.lane_mut(&front.lane);
        // Another worker may have taken it off, and not yet deleted it.
        if revision > lane.counted_to {
            (lane.waiting, lane.counted_to) = (lane.waiting.saturating_sub(1), revision);
        }
        calls.delete.push(WriteItem::delete(ItemKey::new(lane.group(key), name), revision));
    }
}
