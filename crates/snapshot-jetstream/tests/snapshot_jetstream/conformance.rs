//! The rules that every source keeps.

use std::time::Duration;

use taskplane_snapshot_jetstream::JetStreamSnapshotSource;

use crate::rig::{config, open};

async fn fixture(validity: Duration) -> JetStreamSnapshotSource {
    open(&taskplane_nats_harness::url(), &config().with_validity(validity)).await.0
}

taskplane_testkit::source_suite!(
    #[ignore = "needs NATS: run cargo xtask test"]
    fixture
);
