//! Which lane a named principal's next invocation joins, going by what the lanes hold.

use std::collections::HashMap;

use crate::lane::{LANES, Lane, Owner};

/// With more than this of others' work in it, a lane is no place to queue.
const CROWDED: u64 = 256;

/// What each named principal has queued in each lane.
#[derive(Debug, Default)]
pub(crate) struct Census {
    /// By lane 0 of each queue and priority.
    crowds: HashMap<Lane, [Crowd; LANES as usize]>,
}

#[derive(Debug, Default)]
struct Crowd {
    total: u64,
    owners: HashMap<Owner, u64>,
    largest: Option<(u64, Owner)>,
}

impl Crowd {
    fn own(&self, owner: Owner) -> u64 {
        self.owners.get(&owner).copied().unwrap_or(0)
    }

    fn others(&self, owner: Owner) -> u64 {
        self.total - self.own(owner)
    }

    /// The largest holder never moves, or a flood would spread into every lane.
    fn suits(&self, owner: Owner) -> bool {
        self.others(owner) <= CROWDED || self.largest.is_some_and(|(_, largest)| largest == owner)
    }
}

impl Census {
    pub(crate) fn add(&mut self, lane: &Lane, owner: Owner, count: u64) {
        let crowds = self.crowds.entry(lane.with_number(0)).or_default();
        let crowd = &mut crowds[usize::from(lane.number)];
        let own = crowd.owners.entry(owner).or_default();
        *own += count;
        crowd.total += count;
        crowd.largest = crowd.largest.max(Some((*own, owner)));
    }

    /// Of the lanes beside `base` that suit `owner`, the one where it has most queued, which keeps
    /// its work in order. With nothing queued it takes the first from `start`, and if no lane suits
    /// it, the least crowded.
    pub(crate) fn choose(&self, base: &Lane, owner: Owner, start: u8) -> u8 {
        let Some(crowds) = self.crowds.get(base) else { return start };
        let lanes =
            || (start..LANES).chain(1..start).map(|lane| (lane, &crowds[usize::from(lane)]));
        lanes()
            .filter(|(_, crowd)| crowd.suits(owner))
            .min_by_key(|(_, crowd)| std::cmp::Reverse(crowd.own(owner)))
            .or_else(|| lanes().min_by_key(|(_, crowd)| crowd.others(owner)))
            .map_or(start, |(lane, _)| lane)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where principal 0 goes, given (lane, principal, queued).
    fn choice(held: &[(u8, u64, u64)]) -> u8 {
        let (base, mut census) = (Lane::plain(None), Census::default());
        for &(lane, owner, count) in held {
            census.add(&base.with_number(lane), Owner(owner), count);
        }
        census.choose(&base, Owner(0), 1)
    }

    #[test]
    fn principals_share_the_lowest_lane_until_it_is_crowded() {
        assert_eq!(choice(&[]), 1);
        assert_eq!(choice(&[(1, 1, CROWDED)]), 1);
        assert_eq!(choice(&[(1, 1, CROWDED), (1, 2, 1)]), 2);
    }

    #[test]
    fn a_principal_stays_where_it_has_most_unless_a_larger_one_crowds_it() {
        assert_eq!(choice(&[(3, 0, 5), (2, 0, 1)]), 3);
        assert_eq!(choice(&[(1, 0, 5), (1, 1, 1_000)]), 2);
        assert_eq!(choice(&[(1, 0, 2_000), (1, 1, 1_000)]), 1);
    }

    #[test]
    fn with_every_lane_crowded_a_newcomer_takes_the_shortest() {
        let held: Vec<_> =
            (1..LANES).map(|lane| (lane, lane.into(), if lane == 4 { 300 } else { 900 })).collect();
        assert_eq!(choice(&held), 4);
    }
}
