//! `MemBroker` against the conformance suite, and against its own stricter promises.

mod model;
mod strict;

mod conformance {
    use taskplane_broker_mem::MemBroker;

    async fn fresh_broker() -> MemBroker {
        MemBroker::default()
    }

    taskplane_testkit::broker_suite!(fresh_broker);
}
