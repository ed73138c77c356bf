//! The in-memory source.

use std::time::Duration;

use taskplane_snapshot_plane::InMemorySource;

async fn fixture(validity: Duration) -> InMemorySource {
    InMemorySource::new(validity)
}

taskplane_testkit::source_suite!(fixture);
