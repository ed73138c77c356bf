//! tollgate's `ArcSwapSnapshotMap`, the faster of its two maps.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use taskplane_benches::admission::PRINCIPALS;
use tollgate_admission::{ArcSwapSnapshotMap, LeaseSlot, Principal, SnapshotMap};
use tollgate_core::{
    AccountId, AccountSnapshot, AccountStatus, CostTable, CostUnits, Generation, PermissionBits,
    ResolvedLimits,
};

pub(crate) fn lookups(count: usize) -> Result<Duration> {
    let map = ArcSwapSnapshotMap::new();
    let principals: Vec<_> = (0..PRINCIPALS as u128).map(Principal).collect();
    for &principal in &principals {
        let account = AccountId(principal.0);
        map.install(principal, snapshot(account), LeaseSlot::for_account(account))?;
    }
    let started = Instant::now();
    for principal in principals.iter().cycle().take(count) {
        black_box(map.get(black_box(principal)).context("a principal is missing")?);
    }
    Ok(started.elapsed())
}

fn snapshot(account: AccountId) -> Arc<AccountSnapshot> {
    let costs = Arc::new(CostTable::builder(CostUnits(1), CostUnits(1)).build());
    let (status, expiry) = (AccountStatus::Active, jiff::Timestamp::MAX);
    let (rights, limits) = (PermissionBits::bit(0), ResolvedLimits::new(64));
    let builder =
        AccountSnapshot::builder(account, Generation(1), status, expiry, rights, limits, costs);
    Arc::new(builder.build())
}
