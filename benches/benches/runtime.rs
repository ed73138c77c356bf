//! Tasks from submit to committed outcome, on both back ends.

mod batches;

use batches::bench;
use criterion::Criterion;
use taskplane::Runtime;
use taskplane_benches::end_to_end::Batch;
use taskplane_nats_harness::Server;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    on_both(&mut criterion, "tasks", Batch::of);
    on_both(&mut criterion, "keyed_tasks", |tasks| Batch { keyed: true, ..Batch::of(tasks) });
    on_both(&mut criterion, "events", |events| Batch { events: 100, ..Batch::of(events / 100) });
    criterion.final_summary();
}

fn on_both(criterion: &mut Criterion, name: &str, batch: fn(usize) -> Batch) {
    bench(criterion, "runtime/memory", name, 50_000, async |size| {
        batch(size).run(&Runtime::in_memory()).await
    });
    bench(criterion, "runtime/jetstream", name, 5_000, async |size| {
        let server = Server::start();
        batch(size).run(&Runtime::connect(server.url()).await?).await
    });
}
