//! Single calls of both stores. On JetStream each waits for the server, so these are round trips.

mod batches;

use std::time::Duration;

use anyhow::Result;
use batches::bench;
use criterion::Criterion;
use taskplane::TaskStore;
use taskplane::jetstream::JetStreamTaskStore;
use taskplane::memory::InMemoryTaskStore;
use taskplane_benches::store::{CAPACITY, append, claim, get, save, save_when_full};
use taskplane_nats_harness::Server;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    on_both(&mut criterion, "save", save);
    on_both(&mut criterion, "get", get);
    on_both(&mut criterion, "claim", claim);
    on_both(&mut criterion, "append", append);
    bench(&mut criterion, "store/memory", "save_when_full", CAPACITY, async |count| {
        save_when_full(&InMemoryTaskStore::new(), count).await
    });
    criterion.final_summary();
}

fn on_both(
    criterion: &mut Criterion,
    name: &str,
    workload: impl AsyncFn(&dyn TaskStore, usize) -> Result<Duration>,
) {
    bench(criterion, "store/memory", name, CAPACITY, async |count| {
        workload(&InMemoryTaskStore::new(), count).await
    });
    bench(criterion, "store/jetstream", name, 1_000, async |count| {
        let server = Server::start();
        workload(&JetStreamTaskStore::connect(server.url()).await?, count).await
    });
}
