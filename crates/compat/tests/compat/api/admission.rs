//! `taskplane-snapshot-plane`, used alone.

use std::sync::Arc;

use anyhow::Result;
use taskplane_snapshot_plane::{
    AdminError, Admission, Admitted, ApiKey, Clock, Denial, Grant, InMemorySnapshotSource, KeyHash,
    NamePattern, Principal, RateLimit, Readiness, SignedDuration, SnapshotAdmin, SnapshotManager,
    SnapshotManagerConfig, SnapshotManagerConfigError, SnapshotManagerHandle, SnapshotMap,
    SnapshotStats, TrackedPrincipals,
};
use tokio::sync::watch;

use super::{SECOND, cloneable, error, send};

const _: () = {
    cloneable::<(Admission, SnapshotManagerHandle, SnapshotManagerConfig, Grant, ApiKey)>();
    error::<Denial>();
    error::<AdminError>();
    error::<SnapshotManagerConfigError>();
};

pub(crate) fn manager_config(principals: TrackedPrincipals) -> SnapshotManagerConfig {
    SnapshotManagerConfig {
        principals,
        refresh_interval: 30 * SECOND,
        unknown_ttl: SignedDuration::from_secs(30),
        revoked_ttl: SignedDuration::from_secs(30),
        retry_backoff: SECOND,
        max_concurrent_fetches: 4_usize,
        fetch_timeout: 30 * SECOND,
        enumeration_timeout: 30 * SECOND,
    }
}

#[test]
fn a_manager_config_names_its_fault() -> Result<()> {
    let config = manager_config(TrackedPrincipals::All { seed: vec!["a".parse()?, "a".parse()?] });
    let (TrackedPrincipals::Fixed(listed) | TrackedPrincipals::All { seed: listed }) =
        &config.principals;
    let repeated = SnapshotManagerConfigError::RepeatedPrincipal(listed[0].clone());
    assert_eq!(config.validate(), Err(repeated));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn admission_follows_its_source() -> Result<()> {
    let acme: Principal = "acme".parse()?;
    let key = ApiKey::generate(&acme);
    assert_eq!(KeyHash::new(key.id(), &key.hash().sha256_hex())?, key.hash());
    let rate = RateLimit::per_second(2)?.with_burst(1)?;
    assert_eq!((rate.count(), rate.period(), rate.burst()), (2, SECOND, 1));
    let grant = Grant::new().allow(NamePattern::prefix("mail.")?).with_max_payload_bytes(8);
    let source = Arc::new(InMemorySnapshotSource::new(300 * SECOND).with_clock(Clock::system()));
    source.grant(&acme, grant.with_rate(rate).with_operator(true)).await?;
    let generation: u64 = source.update(&acme, &|grant| grant.with_key(&key)).await?;

    let config = manager_config(TrackedPrincipals::Fixed(vec![acme.clone()]));
    let map = SnapshotMap::new().with_generation_capacity(8).with_clock(Clock::system());
    let manager: SnapshotManagerHandle = SnapshotManager::spawn(config, source.clone(), map)?;
    assert_eq!(send(manager.loaded()).await, Readiness::Ready);
    let readiness: watch::Receiver<Readiness> = manager.readiness_watch();
    let SnapshotStats { tracked, unresolved, failures, timeouts, .. } = manager.stats();
    assert_eq!((tracked, unresolved, failures, timeouts), (1_usize, 0_usize, 0_u64, 0_u64));

    let admission: Admission = manager.admission();
    assert_eq!(admission.authenticate(key.expose())?, acme);
    assert_eq!(admission.authenticate("nonsense"), Err(Denial::BadKey));
    let (mail, other) = ("mail.send".parse()?, "other".parse()?);
    let admitted: Admitted = admission.admit_submit(&acme, &mail, 8)?;
    assert_eq!((admitted.generation(), admitted.is_operator()), (generation, true));
    let denial = |name, size| admission.admit_submit(&acme, name, size).unwrap_err();
    assert_eq!(denial(&other, 1), Denial::NotPermitted);
    assert!(matches!(denial(&mail, 9), Denial::TooLarge { size: 9, limit: 8, .. }));
    assert!(denial(&mail, 1).is_retryable() && denial(&mail, 1).retry_after().is_some());

    let mut revocations: watch::Receiver<u64> = admission.revocations();
    let tombstone = source.revoke(&acme).await?;
    manager.refresh_now();
    revocations.changed().await?;
    assert_eq!(admission.admit(&acme), Err(Denial::Revoked));
    assert_eq!(admission.revoked_through(&acme), Some(tombstone));
    source.forget(&acme).await?;
    assert!(matches!(source.reinstate(&acme).await, Err(AdminError::NotFound(_))));
    send(manager.shutdown()).await;
    assert_eq!([*readiness.borrow(), manager.readiness()], [Readiness::Stopped; 2]);
    Ok(())
}
