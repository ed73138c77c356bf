//! The bounds on open event streams and waits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use taskplane::Principal;

use crate::problem::Problem;

pub(crate) struct Followers {
    pub(crate) limit: usize,
    pub(crate) limit_per_principal: usize,
    open: Arc<Mutex<Open>>,
}

#[derive(Default)]
struct Open {
    total: usize,
    by_principal: HashMap<Principal, usize>,
}

/// One follower's place, which is free again once this is dropped.
pub(crate) struct Seat {
    open: Arc<Mutex<Open>>,
    principal: Option<Principal>,
}

impl Followers {
    pub(crate) fn new(limit: usize, limit_per_principal: usize) -> Self {
        Self { limit, limit_per_principal, open: Arc::default() }
    }

    pub(crate) fn count(&self) -> usize {
        self.open.lock().total
    }

    pub(crate) fn seat(&self, principal: Option<&Principal>) -> Result<Seat, Problem> {
        const CODE: &str = "too_many_streams";
        let detail = |who, limit| format!("{who} has {limit} streams and waits open, its limit");
        let mut open = self.open.lock();
        if open.total >= self.limit {
            return Err(Problem::unavailable(CODE, detail("this instance", self.limit)));
        }
        if let Some(principal) = principal {
            let held = open.by_principal.get(principal).copied().unwrap_or(0);
            if held >= self.limit_per_principal {
                let detail = detail("the principal", held);
                return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, CODE, detail).retry_soon());
            }
            open.by_principal.insert(principal.clone(), held + 1);
        }
        open.total += 1;
        Ok(Seat { open: self.open.clone(), principal: principal.cloned() })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut open = self.open.lock();
        open.total -= 1;
        if let Some(principal) = self.principal.take()
            && let Entry::Occupied(mut held) = open.by_principal.entry(principal)
        {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}
