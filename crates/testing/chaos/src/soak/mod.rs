//! The soak: a steady load whose tasks and keys soon expire, so that nothing has cause to grow or to stay.

mod kills;

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use taskplane::Timestamp;
use taskplane_history::{Entry, OwedSignals, Recorder};

use crate::chaos::{self, starts};
use crate::fleet::{Fleet, Member};
use crate::journal;
use crate::observer::RECOVERY;
use crate::plan::Plan;
use crate::series::{MEMORY_KIB, Series};
use crate::target::{BackendKind, Target};
use kills::Kills;

const SAMPLES: u32 = 30;
/// Some tasks stay for 40 s, so storage is still filling in the middle third of a shorter run.
const TIME_TO_LEVEL_OFF: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The back end under test.
    #[arg(long, value_enum, default_value_t)]
    backend: BackendKind,
    /// For how many seconds it runs. The first third is for warming up. Under 120, growth is not judged.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(20..))]
    duration: u32,
    /// How many tasks are submitted in a second.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
}

/// What was sampled under load.
struct Samples {
    series: Vec<Series>,
    most_large_values: u64,
}

pub(crate) fn run(folder: &Path, options: &Options) -> Result<()> {
    let Options { backend, duration, rate } = *options;
    println!("cargo xtask soak --backend {} --duration {duration} --rate {rate}", backend.as_str());
    let target = backend.start(folder, None)?;
    let outcome = run_on(&*target, folder, options);
    if outcome.is_err() {
        target.save_logs()?;
    }
    outcome
}

fn run_on(target: &dyn Target, folder: &Path, options: &Options) -> Result<()> {
    let plan = Plan { seed: fastrand::u64(..), rate: options.rate };
    let recorder = journal::recorder(folder, "observer")?;
    let mut fleet = Fleet::start(folder, plan, options.backend, target)?;
    let (mut kills, duration) = (Kills::new(folder), Duration::from_secs(options.duration.into()));
    let began = chaos::first_start(target.observer(), folder)?;
    let samples = measure(target, &mut fleet, &mut kills, duration)?;
    let load = began..Timestamp::now();
    fleet.finish_load()?;

    // The workers stay, to finish and evict the last tasks.
    let [large_values, leftovers] = drain(target, &mut fleet, folder, &recorder)?;
    let observer = target.observer();
    let end = observer.wait_for("the stored tasks", async || chaos::read_end(observer).await)?;
    let failures = fleet.finish()?;
    chaos::record_end(target, &recorder, end)?;
    let history = journal::read(folder)?;
    let checks = [
        chaos::check_and_print(&history, &kills.counts, load.clone(), failures),
        chaos::ensure_large_values_were_compared(&history),
        check_left(samples.most_large_values, large_values, leftovers),
        target.check_integrity(),
    ];
    let errors = checks.into_iter().filter_map(Result::err);
    let mut problems = Vec::from_iter(errors.map(|error| format!("{error:#}")));
    if duration >= TIME_TO_LEVEL_OFF {
        problems.extend(growth(&samples.series, &history, load));
    } else {
        println!("growth is not judged in a run of under {TIME_TO_LEVEL_OFF:?}");
    }
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    println!("every task and key has expired, and no large value is left");
    Ok(())
}

/// Samples at even intervals, and prints a row each time. A kill comes just after a sample, so that its
/// traces have time to go before the next.
fn measure(
    target: &dyn Target,
    fleet: &mut Fleet,
    kills: &mut Kills<'_>,
    duration: Duration,
) -> Result<Samples> {
    let lasts = |member: &&Member| !Kills::can_hit(member);
    let names = fleet.members.iter().filter(lasts).map(|member| format!("{} KiB", member.name()));
    let mut all = Vec::from_iter(names.map(|name| Series::new(name, MEMORY_KIB)));
    all.extend(target.usage()?.iter().map(|it| Series::new(it.name, it.tolerance)));
    println!(
        "seconds  backlog  large{}",
        all.iter().map(|it| format!("  {}", it.name)).collect::<String>()
    );

    let (began, mut most_large_values) = (Instant::now(), 0);
    for sample in 1..=SAMPLES {
        std::thread::sleep((duration * sample / SAMPLES).saturating_sub(began.elapsed()));
        fleet.replace_exited()?;
        let memory = fleet.members.iter().filter(lasts).map(Member::resident_kib);
        let mut values = memory.collect::<Result<Vec<_>>>()?;
        values.extend(target.usage()?.iter().map(|measure| measure.value));
        let (backlog, large) = (target.observer().backlog()?, target.large_values()?);
        most_large_values = large.max(most_large_values);

        let mut row = format!("{:7}  {backlog:7}  {large:5}", began.elapsed().as_secs());
        for (series, value) in all.iter_mut().zip(values) {
            series.values.push(value);
            row += &format!("  {value:width$}", width = series.name.len());
        }
        println!("{row}");
        if began.elapsed() < duration {
            kills.inject(fleet)?;
        }
    }
    Ok(Samples { series: all, most_large_values })
}

/// Waits for the storage to empty. Answers how many large values and how many rows or messages of any
/// kind are left when it has, or when the time for that is up.
fn drain(
    target: &dyn Target,
    fleet: &mut Fleet,
    folder: &Path,
    recorder: &Recorder,
) -> Result<[u64; 2]> {
    let (mut owed, began) = (OwedSignals::after(&journal::read(folder)?), Instant::now());
    let mut shown = None;
    println!("the load has ended\nseconds  large  leftovers");
    loop {
        fleet.replace_exited()?;
        target.observer().send_signals(&mut owed, recorder);
        let left @ [large, all] = [target.large_values()?, target.leftovers()?];
        if shown.replace(left) != Some(left) {
            println!("{:7}  {large:5}  {all:9}", began.elapsed().as_secs());
        }
        if left == [0, 0] || began.elapsed() > RECOVERY {
            return Ok(left);
        }
        std::thread::sleep(POLL);
    }
}

fn check_left(most_large_values: u64, large_values: u64, leftovers: u64) -> Result<()> {
    ensure!(large_values == 0, "{large_values} large values or parts of them are left");
    ensure!(leftovers == 0, "{leftovers} rows or messages are left");
    // A count that looks in the wrong place would always pass.
    ensure!(most_large_values > 0, "no large value was ever seen in the storage");
    Ok(())
}

/// Prints the levels, and answers what has not levelled off.
fn growth(all: &[Series], history: &[Entry], load: Range<Timestamp>) -> Vec<String> {
    let mut problems = Vec::new();
    println!("lower quartiles of the middle third and the last:");
    for series in all {
        let ([middle, last], name) = (series.levels(), &series.name);
        println!("{name:>16} {middle:>8} {last:>8}   may reach {}", series.limit());
        problems.extend((!series.levels_off()).then(|| format!("{name} keeps growing")));
    }

    // Everything would also level off if the load had stopped.
    let (began, duration) = (load.start, load.end.duration_since(load.start));
    let [first, middle, last] = [0, 1, 2].map(|index| {
        let third = began + duration * index / 3..began + duration * (index + 1) / 3;
        starts(history).filter(|at| third.contains(at)).count()
    });
    println!("handlers started in each third: {first}, {middle}, {last}");
    problems.extend((last * 4 <= middle * 3 || middle == 0).then(|| "the load fell off".into()));
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soak_fails_if_a_large_value_is_left_or_none_was_ever_stored() {
        let failure = |most, large, all| check_left(most, large, all).unwrap_err().to_string();
        check_left(9, 0, 0).unwrap();
        assert_eq!(failure(9, 1, 1), "1 large values or parts of them are left");
        assert_eq!(failure(9, 0, 2), "2 rows or messages are left");
        assert_eq!(failure(0, 0, 0), "no large value was ever seen in the storage");
    }
}
