//! The soak: a steady load whose tasks and keys soon expire, so that nothing has cause to grow.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use taskplane::Timestamp;
use taskplane_nats_harness::Cluster;

use crate::chaos::starts;
use crate::fleet::Fleet;
use crate::journal;
use crate::observer::Observer;
use crate::plan::{Plan, backlog};

const TTL: Duration = Duration::from_secs(10);
const SAMPLES: u32 = 30;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// For how many seconds it runs. The first third is for warming up.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(60..))]
    duration: u32,
    /// How many tasks are submitted in a second.
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
}

/// One measure over time.
struct Series {
    name: String,
    /// By how many percent it may rise from the middle third to the last. Were nothing ever freed,
    /// what tasks leave behind would rise by two thirds.
    tolerance: u64,
    values: Vec<u64>,
}

impl Series {
    fn new(name: impl Into<String>, tolerance: u64) -> Self {
        Self { name: name.into(), tolerance, values: Vec::new() }
    }

    /// The lower quartiles of the middle third and of the last. A leak raises the floor, while a
    /// busy machine's backlog adds peaks.
    fn levels(&self) -> [u64; 2] {
        let third = self.values.len() / 3;
        [1, 2].map(|index| {
            let mut values = self.values[index * third..][..third].to_vec();
            *values.select_nth_unstable(third / 4).1
        })
    }

    fn levels_off(&self) -> bool {
        let [middle, last] = self.levels();
        last * 100 <= middle * (100 + self.tolerance)
    }
}

pub(crate) fn run(folder: &Path, options: &Options) -> Result<()> {
    let Options { duration, rate } = *options;
    println!("cargo xtask soak --duration {duration} --rate {rate}");
    let plan = Plan { seed: fastrand::u64(..), rate, ttl: Some(TTL) };
    let cluster = Cluster::start();
    let observer = Observer::connect(&cluster, &plan)?;
    let mut fleet = Fleet::start(folder, plan, &cluster)?;

    let (began, duration) = (Timestamp::now(), Duration::from_secs(duration.into()));
    let all = measure(&observer, &mut fleet, duration)?;
    fleet.end_load()?;
    // The workers must outlast the tasks that the follower waits for.
    observer.wait_for("the queues to drain", async || {
        let left = backlog(&observer.runtime).await?;
        ensure!(left == 0, "they hold {left}");
        Ok(())
    })?;
    let mut problems = fleet.finish()?;

    println!("lower quartiles of the middle third and the last:");
    for series in &all {
        let ([middle, last], Series { name, tolerance, .. }) = (series.levels(), series);
        println!("{name:>16} {middle:>8} {last:>8}   may rise by {tolerance}%");
        problems.extend((!series.levels_off()).then(|| format!("{name} keeps growing")));
    }

    // A load that has dried up would level everything off.
    let history = journal::read(folder)?;
    let [first, middle, last] = [0, 1, 2].map(|index| {
        let third = began + duration * index / 3..began + duration * (index + 1) / 3;
        starts(&history).filter(|at| third.contains(at)).count()
    });
    println!("handlers started in each third: {first}, {middle}, {last}");
    problems.extend((last * 4 <= middle * 3 || middle == 0).then(|| "the load fell off".into()));
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    println!("all has levelled off");
    Ok(())
}

/// Samples at even intervals, and prints a row each time.
fn measure(observer: &Observer, fleet: &mut Fleet, duration: Duration) -> Result<Vec<Series>> {
    let memory =
        fleet.members.iter().map(|member| Series::new(format!("{} KiB", member.name()), 10));
    let mut all: Vec<_> = memory.collect();
    // A lane gets its consumer when it is first used, which for a rare one can be late.
    let server = [("stored KiB", 25), ("messages", 25), ("consumers", 40)];
    all.extend(server.map(|(name, tolerance)| Series::new(name, tolerance)));
    println!(
        "seconds  backlog{}",
        all.iter().map(|it| format!("  {}", it.name)).collect::<String>()
    );

    let began = Instant::now();
    for sample in 1..=SAMPLES {
        std::thread::sleep((duration * sample / SAMPLES).saturating_sub(began.elapsed()));
        fleet.tend()?;
        let memory = fleet.members.iter().map(|member| member.resident_kib());
        let mut values = memory.collect::<Result<Vec<_>>>()?;
        let usage = observer.usage()?;
        values.extend([usage.bytes / 1024, usage.messages, usage.consumer_count]);

        let mut row = format!("{:7}  {:7}", began.elapsed().as_secs(), observer.backlog()?);
        for (series, value) in all.iter_mut().zip(values) {
            series.values.push(value);
            row += &format!("  {value:width$}", width = series.name.len());
        }
        println!("{row}");
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels_off(value: impl Fn(u64) -> u64) -> bool {
        Series { values: (0..30).map(value).collect(), ..Series::new("memory", 10) }.levels_off()
    }

    #[test]
    fn steady_growth_is_told_from_warming_up_and_from_a_spike() {
        assert!(!levels_off(|time| 1000 + 20 * time));
        assert!(levels_off(|time| 100 * time.min(9)));
        assert!(levels_off(|time| if time == 28 { 9000 } else { 1000 }));
    }
}
