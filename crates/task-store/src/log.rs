//! One task's bounded event log.

use std::collections::VecDeque;

use taskplane_core::store::{EventBatch, EventRead, ReadEvents};
use taskplane_core::{EventBody, Gap, Json};

use crate::TaskStoreConfig;

#[derive(Clone, Copy)]
pub(crate) struct LogLimits {
    events: usize,
    bytes: usize,
}

impl LogLimits {
    pub(crate) fn of(config: &TaskStoreConfig) -> Self {
        Self {
            events: config.max_events_per_task.unwrap_or(usize::MAX),
            bytes: config.max_event_bytes_per_task.unwrap_or(usize::MAX),
        }
    }
}

pub(crate) enum Log {
    /// Most tasks are submitted, start and end, and that needs no allocation.
    Short([Option<EventBody>; 3]),
    Long(Box<Ring>),
}

#[derive(Default)]
pub(crate) struct Ring {
    events: VecDeque<EventBody>,
    /// How many events came before the oldest one held.
    dropped: u64,
    bytes: usize,
    /// The attempt and ordinal of the latest append that had one.
    latest_ordinal: Option<(u32, u64)>,
}

impl Log {
    pub(crate) const EMPTY: Self = Self::Short([None, None, None]);

    /// Logs an event, unless its attempt has logged `ordinal` already. Says whether it did.
    pub(crate) fn push(
        &mut self,
        event: EventBody,
        ordinal: Option<u64>,
        limits: LogLimits,
    ) -> bool {
        let held = match self {
            Self::Long(ring) => return ring.push(event, ordinal, limits),
            Self::Short(held) => held,
        };
        let plain = event.data.is_none() && ordinal.is_none();
        match held.iter_mut().take(limits.events).find(|place| place.is_none()) {
            Some(place) if plain => *place = Some(event),
            _ => {
                let events = held.iter_mut().filter_map(Option::take).collect();
                let mut ring = Box::new(Ring { events, ..Ring::default() });
                ring.push(event, ordinal, limits);
                *self = Self::Long(ring);
            }
        }
        true
    }

    pub(crate) fn last_seq(&self) -> u64 {
        match self {
            Self::Short(held) => held.iter().flatten().count() as u64,
            Self::Long(ring) => ring.dropped + ring.events.len() as u64,
        }
    }

    pub(crate) fn read(&self, request: &ReadEvents, finished: bool) -> EventRead {
        let ReadEvents { after, limit, .. } = *request;
        if let Self::Long(ring) = self
            && after < ring.dropped
        {
            return EventRead::Gap(Gap { first: after + 1, last: ring.dropped });
        }
        let last_seq = self.last_seq();
        let events = (after..last_seq)
            .take(limit.max(1))
            .filter_map(|seen| Some(self.after(seen)?.clone().numbered(seen + 1)))
            .collect();
        EventRead::Events(EventBatch::new(events, last_seq, finished))
    }

    /// The event that follows position `seen`, which lies within the log.
    fn after(&self, seen: u64) -> Option<&EventBody> {
        match self {
            Self::Short(held) => held[seen as usize].as_ref(),
            Self::Long(ring) => ring.events.get((seen - ring.dropped) as usize),
        }
    }
}

impl Ring {
    fn push(&mut self, event: EventBody, ordinal: Option<u64>, limits: LogLimits) -> bool {
        if let Some(ordinal) = ordinal {
            let repeats = |(attempt, latest)| attempt == event.attempt && latest >= ordinal;
            if self.latest_ordinal.is_some_and(repeats) {
                return false;
            }
            self.latest_ordinal = Some((event.attempt, ordinal));
        }
        self.bytes += size(&event);
        // Room is made first, so that the new event always stays and a full ring never grows.
        while (self.events.len() >= limits.events || self.bytes > limits.bytes)
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= size(&oldest);
            self.dropped += 1;
        }
        self.events.push_back(event);
        true
    }
}

fn size(event: &EventBody) -> usize {
    event.data.as_ref().map_or(0, Json::size)
}
