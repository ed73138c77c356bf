use taskplane_broker_jetstream::JetStreamBroker;

use crate::support::Site;

async fn fresh_broker() -> JetStreamBroker {
    Site::shared().open().await
}

taskplane_testkit::broker_suite!(
    #[ignore = "needs NATS: run cargo xtask test"]
    fresh_broker
);
