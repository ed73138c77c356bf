//! Runs a workload that times itself under criterion.

use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};
use taskplane_benches::load::threads;

/// One iteration is one call of `workload`, which does `size` operations.
pub(crate) fn bench(
    criterion: &mut Criterion,
    group: &str,
    name: &str,
    size: usize,
    workload: impl AsyncFn(usize) -> Result<Duration>,
) {
    let threads = threads().unwrap();
    let mut group = criterion.benchmark_group(group);
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.throughput(Throughput::Elements(size as u64)).bench_function(name, |bencher| {
        bencher.iter_custom(|calls| {
            (0..calls).map(|_| threads.block_on(workload(size)).unwrap()).sum()
        });
    });
    group.finish();
}
