//! The conformance suite.

use taskplane_store_jetstream::JetStreamTaskStore;
use taskplane_testkit::{StoreSettings, store_suite};

use crate::support::open_for_suite;

async fn fixture(settings: StoreSettings) -> JetStreamTaskStore {
    open_for_suite(&taskplane_nats_harness::url(), 1, settings).await
}

store_suite!(
    #[ignore = "needs NATS: run cargo xtask test"]
    fixture
);
