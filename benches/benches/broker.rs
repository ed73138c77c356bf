//! Both brokers, with no store and no handler.

mod batches;

use std::sync::Arc;

use batches::bench;
use criterion::Criterion;
use taskplane::jetstream::JetStreamBroker;
use taskplane::memory::MemBroker;
use taskplane_benches::broker::{among_busy_queues, route_and_retrieve, route_lease_ack};
use taskplane_nats_harness::Server;

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    for queues in [1, 2] {
        let name = format!("route_and_retrieve/{queues}");
        bench(criterion, "broker/memory", &name, 100_000, async |count| {
            route_and_retrieve(queues, count).await
        });
    }
    for queues in [1, 10_000] {
        let name = format!("among_busy_queues/{queues}");
        bench(criterion, "broker/memory", &name, 100_000, async |count| {
            among_busy_queues(queues, count).await
        });
    }
    bench(criterion, "broker/memory", "route_lease_ack", 100_000, async |count| {
        route_lease_ack(Arc::new(MemBroker::new()), count).await
    });
    bench(criterion, "broker/jetstream", "route_lease_ack", 10_000, async |count| {
        let server = Server::start();
        route_lease_ack(Arc::new(JetStreamBroker::connect(server.url()).await?), count).await
    });
    criterion.final_summary();
}
