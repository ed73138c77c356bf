use taskplane_broker_jetstream::{Connection, JetStreamBroker, JetStreamBrokerConfig};

async fn fresh_broker() -> JetStreamBroker {
    let connection = Connection::connect(taskplane_nats_harness::url()).await.unwrap();
    let namespace = taskplane_nats_harness::namespace().parse().unwrap();
    let config = JetStreamBrokerConfig::default().with_namespace(namespace);
    JetStreamBroker::open(connection, config).await.unwrap()
}

taskplane_testkit::broker_suite!(
    #[ignore = "needs NATS: run cargo xtask test"]
    fresh_broker
);
