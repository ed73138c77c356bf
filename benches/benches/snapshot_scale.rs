//! How a manager's load time and memory grow from 10,000 principals to 100,000.
//!
//! The source is in memory and filled beforehand, so the figures are the manager's and the map's own.
//! Memory is what they ask the allocator for.

use std::time::{Duration, Instant};

use taskplane_benches::admission;

const SIZES: [usize; 2] = [10_000, 100_000];
const ROUNDS: usize = if cfg!(debug_assertions) { 1 } else { 7 };

#[derive(Clone, Copy)]
struct Load {
    time: Duration,
    held_bytes: f64,
    peak_bytes: f64,
}

fn main() {
    println!("principals     load   held MB   peak MB   held bytes each");
    let [small, large] = SIZES.map(|count| {
        let load = median_load(count);
        println!(
            "{count:>10} {:>8.1?} {:>9.1} {:>9.1} {:>17.0}",
            load.time,
            load.held_bytes / 1e6,
            load.peak_bytes / 1e6,
            load.held_bytes / count as f64,
        );
        load
    });
    println!(
        "{:>9}x {:>7.1}x {:>8.1}x {:>8.1}x",
        SIZES[1] / SIZES[0],
        large.time.div_duration_f64(small.time),
        large.held_bytes / small.held_bytes,
        large.peak_bytes / small.peak_bytes,
    );
}

fn median_load(count: usize) -> Load {
    let runtime = admission::runtime();
    let (source, principals) = runtime.block_on(admission::source(count));
    let mut loads = [(); ROUNDS].map(|()| {
        let (started, mut manager) = (Instant::now(), None);
        // The counter sees one thread, which is the one that this runtime runs the manager on.
        let memory = allocation_counter::measure(|| {
            manager = Some(runtime.block_on(admission::load(source.clone())));
        });
        let (time, manager) = (started.elapsed(), manager.unwrap());
        let admission = manager.admission();
        assert!(principals.iter().all(|(principal, _)| admission.admit(principal).is_ok()));
        runtime.block_on(manager.shutdown());
        Load { time, held_bytes: memory.bytes_current as f64, peak_bytes: memory.bytes_max as f64 }
    });
    loads.sort_by_key(|load| load.time);
    loads[ROUNDS / 2]
}
