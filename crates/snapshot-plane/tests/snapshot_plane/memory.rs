//! The in-memory source.

use std::time::Duration;

use taskplane_snapshot_plane::InMemorySnapshotSource;

async fn fixture(validity: Duration) -> InMemorySnapshotSource {
    InMemorySnapshotSource::new(validity)
}

taskplane_testkit::source_suite!(fixture);
