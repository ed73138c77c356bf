//! Guards a request handler with API keys and a rate limit, using the snapshot plane alone.
//!
//! `handle` is what a middleware of any HTTP framework would do. Run it with
//! `cargo run --example gateway`.

use std::sync::Arc;
use std::time::Duration;

use taskplane_snapshot_plane::{
    Admission, ApiKey, Denial, Grant, InMemorySnapshotSource, Principal, RateLimit, SignedDuration,
    SnapshotAdmin, SnapshotManager, SnapshotManagerConfig, SnapshotMap, TaskName,
    TrackedPrincipals,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let acme: Principal = "acme".parse()?;
    let key = ApiKey::generate(&acme);
    let grant = Grant::new()
        .allow("search.*".parse()?)
        .with_rate(RateLimit::new(2, Duration::from_secs(60))?)
        .with_max_payload_bytes(32)
        .with_key(&key);
    let source = Arc::new(InMemorySnapshotSource::new(Duration::from_secs(300)));
    source.grant(&acme, grant).await?;

    let manager = SnapshotManager::spawn(config(), source.clone(), SnapshotMap::new())?;
    println!("readiness: {}", manager.loaded().await);
    let admission = manager.admission();

    let (search, delete) = ("search.books".parse()?, "admin.delete".parse()?);
    handle(&admission, "a guess", &search, "dune");
    handle(&admission, key.expose(), &delete, "everything");
    handle(&admission, key.expose(), &search, &"long ".repeat(10));
    for query in ["dune", "emma", "ulysses"] {
        handle(&admission, key.expose(), &search, query);
    }

    let mut revocations = admission.revocations();
    source.revoke(&acme).await?;
    revocations.changed().await?;
    println!("revoked {acme}");
    handle(&admission, key.expose(), &search, "dune");

    manager.shutdown().await;
    Ok(())
}

fn handle(admission: &Admission, bearer: &str, route: &TaskName, body: &str) {
    let admitted = admission.authenticate(bearer).and_then(|principal| {
        admission.admit_submit(&principal, route, body.len())?;
        Ok(principal)
    });
    match admitted {
        Ok(principal) => println!("200 {route}: served {principal}"),
        Err(denial) => println!("{} {route}: {denial}", status(denial)),
    }
}

fn status(denial: Denial) -> u16 {
    match denial {
        Denial::BadKey => 401,
        Denial::TooLarge { .. } => 413,
        Denial::RateLimited { .. } => 429,
        Denial::NotLoaded | Denial::Expired => 503,
        _ => 403,
    }
}

fn config() -> SnapshotManagerConfig {
    SnapshotManagerConfig {
        principals: TrackedPrincipals::All { seed: vec![] },
        refresh_interval: Duration::from_secs(30),
        unknown_ttl: SignedDuration::from_secs(5),
        revoked_ttl: SignedDuration::from_secs(60),
        retry_backoff: Duration::from_secs(1),
        max_concurrent_fetches: 32,
        fetch_timeout: Duration::from_secs(2),
        enumeration_timeout: Duration::from_secs(10),
    }
}
