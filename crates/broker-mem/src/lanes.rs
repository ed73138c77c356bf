//! The order in which one queue's ready messages leave: by priority, then principal, then age.

use std::collections::{HashMap, VecDeque};
use std::mem;

use taskplane_core::Priority::{High, Low, Normal};
use taskplane_core::{Bytes, InvocationId, Principal, Priority, Timestamp};

/// One round of turns. A priority with nothing waiting is passed over.
const ROUND: [Priority; 13] =
    [High, High, Normal, High, High, High, Normal, High, Low, High, High, Normal, High];

/// The room that an emptied buffer may keep.
pub(crate) const SPARE_CAPACITY: usize = 64;

/// One routed invocation.
#[derive(Debug)]
pub(crate) struct Message {
    /// Rises in the order in which messages became ready.
    pub(crate) id: u64,
    pub(crate) invocation: InvocationId,
    pub(crate) deliveries: u32,
    pub(crate) ready_at: Timestamp,
    pub(crate) hint: Option<Bytes>,
}

/// A message, with what places it in its queue.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) priority: Priority,
    pub(crate) principal: Principal,
    pub(crate) message: Message,
}

/// The ready messages of one queue, in one lane for each priority.
#[derive(Debug, Default)]
pub(crate) struct Lanes {
    lanes: [Lane; Priority::ALL.len()],
    /// The next place in [`ROUND`].
    turn: usize,
    len: usize,
}

impl Lanes {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, entry: Entry) {
        self.len += 1;
        let messages = self.lanes[lane_of(entry.priority)].messages_of(entry.principal);
        if entry.message.deliveries == 0 {
            messages.push_back(entry.message);
        } else {
            let place = messages.partition_point(|other| other.id < entry.message.id);
            messages.insert(place, entry.message);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Entry> {
        self.len = self.len.checked_sub(1)?;
        loop {
            let priority = ROUND[self.turn];
            self.turn = (self.turn + 1) % ROUND.len();
            let lane = &mut self.lanes[lane_of(priority)];
            if let Some(message) = lane.messages.pop_front() {
                let principal = lane.end_turn();
                if self.len == 0 {
                    self.turn = 0;
                }
                return Some(Entry { priority, principal, message });
            }
        }
    }

    /// Each principal's oldest message, and its oldest that was never delivered, in no order.
    pub(crate) fn oldest(&self, priority: Priority) -> impl Iterator<Item = &Message> {
        let lane = &self.lanes[lane_of(priority)];
        let others = lane.others.iter().flat_map(|others| others.messages.values());
        others.chain([&lane.messages]).flat_map(|messages| {
            let fresh = messages.partition_point(|message| message.deliveries > 0);
            messages.front().into_iter().chain(messages.get(fresh))
        })
    }
}

fn lane_of(priority: Priority) -> usize {
    Priority::ALL.iter().position(|&other| other == priority).expect("`ALL` has every priority")
}

/// The principals of one priority, who take turns. A lone principal is never hashed.
#[derive(Debug, Default)]
struct Lane {
    /// Whose turn it is.
    principal: Principal,
    /// That principal's messages, by id. Empty only if the whole lane is.
    messages: VecDeque<Message>,
    others: Option<Box<Others>>,
}

/// The principals that wait for their turn. There is at least one, and each has a message.
#[derive(Debug, Default)]
struct Others {
    turns: VecDeque<Principal>,
    messages: HashMap<Principal, VecDeque<Message>>,
}

impl Lane {
    fn messages_of(&mut self, principal: Principal) -> &mut VecDeque<Message> {
        if self.messages.is_empty() || self.principal == principal {
            self.principal = principal;
            return &mut self.messages;
        }
        let Others { turns, messages } = &mut **self.others.get_or_insert_default();
        messages.entry(principal).or_insert_with_key(|principal| {
            turns.push_back(principal.clone());
            VecDeque::new()
        })
    }

    /// Passes the turn on, and answers who had it.
    fn end_turn(&mut self) -> Principal {
        let Some(others) = &mut self.others else {
            if self.messages.is_empty() {
                self.messages.shrink_to(SPARE_CAPACITY);
            }
            return self.principal.clone();
        };
        let next = others.turns.pop_front().expect("someone waits");
        let next_messages = others.messages.remove(&next).expect("who waits has messages");
        let principal = mem::replace(&mut self.principal, next);
        let left = mem::replace(&mut self.messages, next_messages);
        if !left.is_empty() {
            others.turns.push_back(principal.clone());
            others.messages.insert(principal.clone(), left);
        } else if others.turns.is_empty() {
            self.others = None;
        }
        principal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_gives_every_priority_its_weight() {
        for &priority in Priority::ALL {
            let turns = ROUND.iter().filter(|&&turn| turn == priority).count();
            assert_eq!(turns, priority.weight() as usize, "{priority}");
        }
    }
}
