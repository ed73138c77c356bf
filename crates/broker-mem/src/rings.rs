//! Round-robin in constant time.
//!
//! A ring is a set of queues that take turns: all the named ones, those of one language, or those
//! of one subscription. A queue has a seat in each of its rings. The seats of the queues that have
//! work stand in line, in a doubly linked list, so that empty queues cost a taker nothing.

use slab::Slab;

use crate::queues::QueueKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingKey(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SeatKey(usize);

#[derive(Debug, Default)]
pub(crate) struct Rings {
    rings: Slab<Ring>,
    seats: Slab<Seat>,
}

#[derive(Debug, Default)]
struct Ring {
    first: Option<SeatKey>,
    last: Option<SeatKey>,
    seats: usize,
}

#[derive(Debug)]
struct Seat {
    ring: RingKey,
    queue: QueueKey,
    ahead: Option<SeatKey>,
    behind: Option<SeatKey>,
}

impl Rings {
    pub(crate) fn add_ring(&mut self) -> RingKey {
        RingKey(self.rings.insert(Ring::default()))
    }

    /// Removes `ring` unless it has a seat, and says whether it did.
    pub(crate) fn remove_if_vacant(&mut self, ring: RingKey) -> bool {
        self.rings[ring.0].seats == 0 && self.rings.try_remove(ring.0).is_some()
    }

    /// The new seat is not in line.
    pub(crate) fn add_seat(&mut self, ring: RingKey, queue: QueueKey) -> SeatKey {
        self.rings[ring.0].seats += 1;
        SeatKey(self.seats.insert(Seat { ring, queue, ahead: None, behind: None }))
    }

    /// `seat` must not be in line.
    pub(crate) fn remove_seat(&mut self, seat: SeatKey) {
        let ring = self.seats.remove(seat.0).ring;
        self.rings[ring.0].seats -= 1;
    }

    pub(crate) fn queue(&self, seat: SeatKey) -> QueueKey {
        self.seats[seat.0].queue
    }

    /// Who stands behind `seat`, or first in line.
    pub(crate) fn next(&self, ring: RingKey, seat: Option<SeatKey>) -> Option<SeatKey> {
        seat.map_or(self.rings[ring.0].first, |seat| self.seats[seat.0].behind)
    }

    /// Puts `key`, which is not in line, at the end.
    #[inline]
    pub(crate) fn line_up(&mut self, key: SeatKey) {
        let seat = &mut self.seats[key.0];
        let ring = &mut self.rings[seat.ring.0];
        seat.behind = None;
        seat.ahead = ring.last.replace(key);
        match seat.ahead {
            Some(ahead) => self.seats[ahead.0].behind = Some(key),
            None => ring.first = Some(key),
        }
    }

    /// Takes `key`, which is in line, out of it.
    #[inline]
    pub(crate) fn step_out(&mut self, key: SeatKey) {
        let Seat { ring, ahead, behind, .. } = self.seats[key.0];
        match ahead {
            Some(ahead) => self.seats[ahead.0].behind = behind,
            None => self.rings[ring.0].first = behind,
        }
        match behind {
            Some(behind) => self.seats[behind.0].ahead = ahead,
            None => self.rings[ring.0].last = ahead,
        }
    }

    /// Sends `key`, which is in line, to the end.
    pub(crate) fn end_turn(&mut self, key: SeatKey) {
        if self.seats[key.0].behind.is_some() {
            self.step_out(key);
            self.line_up(key);
        }
    }

    pub(crate) fn shrink(&mut self) {
        self.rings.shrink_to_fit();
        self.seats.shrink_to_fit();
    }

    #[cfg(test)]
    pub(crate) fn footprint(&self) -> usize {
        self.rings.capacity() + self.seats.capacity()
    }
}
