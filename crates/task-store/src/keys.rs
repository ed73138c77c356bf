//! Idempotency keys, and the order in which they expire.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;
use taskplane_core::store::KeyClaim;
use taskplane_core::{
    BackendError, ErrorKind, IdempotencyClaim, IdempotencyKey, MessageId, Principal, TaskId,
};
use tokio::time::Instant;

use crate::slots::Slots;
use crate::tasks::SHARDS;

const STRIPES: usize = 8;

/// Carries its hash, so that a table which grows need not work that out again.
#[derive(Clone, PartialEq, Eq)]
struct Key {
    hash: u64,
    name: Arc<(Principal, IdempotencyKey)>,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

pub(crate) struct Keys {
    /// Callers choose the keys, so this is the hasher that resists crafted collisions.
    hasher: RandomState,
    held: DashMap<Key, Holder, foldhash::fast::RandomState>,
    /// Changed only under the key's shard lock.
    expiries: [Mutex<BTreeMap<Expiry, Key>>; STRIPES],
    claims: AtomicU64,
    slots: Slots,
}

struct Holder {
    message: MessageId,
    task: TaskId,
    expiry: Option<Expiry>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Expiry {
    at: Instant,
    /// Tells apart the claims of one instant, and picks the stripe.
    claim: u64,
}

/// How a bid for a key ended.
pub(crate) enum Bid<T> {
    Won(T),
    Replay(TaskId),
    Conflict(MessageId),
}

impl Holder {
    fn is_live(&self, now: Instant) -> bool {
        self.expiry.is_none_or(|expiry| now < expiry.at)
    }

    fn answer<T>(&self, claim: &KeyClaim) -> Bid<T> {
        if self.message == claim.message {
            Bid::Replay(self.task)
        } else {
            Bid::Conflict(self.message.clone())
        }
    }
}

impl From<Bid<()>> for IdempotencyClaim {
    fn from(bid: Bid<()>) -> Self {
        match bid {
            Bid::Won(()) => Self::Claimed,
            Bid::Replay(task) => Self::Replay(task),
            Bid::Conflict(held_by) => Self::Conflict { held_by },
        }
    }
}

impl Keys {
    pub(crate) fn new(limit: Option<usize>) -> Self {
        Self {
            hasher: RandomState::new(),
            held: DashMap::with_hasher_and_shard_amount(Default::default(), SHARDS),
            expiries: Default::default(),
            claims: AtomicU64::new(0),
            slots: Slots::new(limit),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.taken()
    }

    /// If the key is free, runs `write`, and claims the key if that succeeds. Other bids for the
    /// key wait meanwhile, so they never see one without the other.
    pub(crate) fn bid<T>(
        &self,
        claim: &KeyClaim,
        ttl: Option<Duration>,
        write: impl FnOnce() -> Result<T, BackendError>,
    ) -> Result<Bid<T>, BackendError> {
        let now = Instant::now();
        loop {
            match self.held.entry(self.key_of(claim)) {
                Entry::Occupied(held) if held.get().is_live(now) => {
                    return Ok(held.get().answer(claim));
                }
                Entry::Occupied(mut expired) => {
                    let written = write()?;
                    self.unlist(expired.get());
                    let holder = self.list(expired.key(), claim, now, ttl);
                    expired.insert(holder);
                    return Ok(Bid::Won(written));
                }
                Entry::Vacant(place) if self.slots.take() => {
                    let written = write().inspect_err(|_| self.slots.give_back())?;
                    let holder = self.list(place.key(), claim, now, ttl);
                    place.insert(holder);
                    return Ok(Bid::Won(written));
                }
                Entry::Vacant(_) => {}
            }
            if self.expire(now, 1) == 0 && self.slots.all_taken() {
                let message = format!(
                    "the task store is full: it holds {} idempotency keys; try again when some \
                     have expired, or raise max_idempotency_keys",
                    self.slots.limit()
                );
                return Err(BackendError::new(ErrorKind::Full, message));
            }
        }
    }

    pub(crate) fn release(&self, claim: &KeyClaim) -> bool {
        let now = Instant::now();
        self.remove_if(&self.key_of(claim), |holder| {
            holder.task == claim.task && holder.is_live(now)
        })
    }

    /// Removes up to `limit` keys that have expired by `now`, and counts them.
    pub(crate) fn expire(&self, now: Instant, limit: usize) -> usize {
        if self.len() == 0 {
            return 0;
        }
        let due = self.expiries.iter().flat_map(|stripe| {
            std::iter::from_fn(move || {
                let stripe = stripe.lock();
                let (expiry, key) = stripe.first_key_value()?;
                (expiry.at <= now).then(|| key.clone())
            })
        });
        due.filter(|key| self.remove_if(key, |holder| !holder.is_live(now))).take(limit).count()
    }

    fn remove_if(&self, key: &Key, condition: impl FnOnce(&Holder) -> bool) -> bool {
        let removed = self.held.remove_if(key, |_, holder| {
            let goes = condition(holder);
            if goes {
                self.slots.give_back();
                self.unlist(holder);
            }
            goes
        });
        removed.is_some()
    }

    /// A TTL too long for the clock is as good as none.
    fn list(&self, key: &Key, claim: &KeyClaim, now: Instant, ttl: Option<Duration>) -> Holder {
        let expiry = ttl.and_then(|ttl| now.checked_add(ttl)).map(|at| {
            let expiry = Expiry { at, claim: self.claims.fetch_add(1, Relaxed) };
            self.stripe(expiry).lock().insert(expiry, key.clone());
            expiry
        });
        Holder { message: claim.message.clone(), task: claim.task, expiry }
    }

    fn unlist(&self, holder: &Holder) {
        if let Some(expiry) = holder.expiry {
            self.stripe(expiry).lock().remove(&expiry);
        }
    }

    fn stripe(&self, expiry: Expiry) -> &Mutex<BTreeMap<Expiry, Key>> {
        &self.expiries[expiry.claim as usize % STRIPES]
    }

    fn key_of(&self, claim: &KeyClaim) -> Key {
        let name = (claim.principal.clone(), claim.key.clone());
        Key { hash: self.hasher.hash_one(&name), name: Arc::new(name) }
    }
}
