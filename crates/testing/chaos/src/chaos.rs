//! The chaos run: injects faults under load, waits for the work to finish, and checks the history.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use taskplane::{Clock, Timestamp};
use taskplane_history::{Answer, Entry, Job, Line, OwedSignals, Recorder, Value, check};

use crate::disk::Disk;
use crate::fleet::Fleet;
use crate::observer::{Observer, RECOVERY};
use crate::plan::{LIFETIME, LIMITS, Plan};
use crate::schedule::{Counts, Schedule};
use crate::target::{BackendKind, Target, found_no_room};
use crate::{client_faults, journal, recovery};

/// How long work may remain once the faults have stopped and the backlog no longer shrinks.
const SETTLES_WITHIN: Duration = Duration::from_secs(300);
/// How long the queues must stay empty before the stored tasks are read. By then the last tasks have
/// expired, and repair has queued any task that expiry brought back or a killed producer left.
const QUIET: Duration = Duration::from_secs(25);
const VIOLATIONS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The back end under test.
    #[arg(long, value_enum, default_value_t)]
    backend: BackendKind,
    /// For how many seconds faults keep coming, or longer until each kind has come once.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(10..))]
    duration: u32,
    /// Chooses the faults and the tasks, but not their timing. Random by default.
    #[arg(long)]
    seed: Option<u64>,
    /// The most tasks submitted in a second. Producers slow down if the workers fall behind.
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The mean seconds between faults of the back end. Clients get half as long.
    #[arg(long, default_value_t = 6)]
    calm: u32,
    /// Leaves out the fault that fills an SQL database's disk. It needs Linux, and root or user namespaces.
    #[arg(long)]
    no_full_disk: bool,
}

pub(crate) fn run(folder: &Path, options: &Options) -> Result<()> {
    let Options { backend, duration, rate, calm, no_full_disk, .. } = *options;
    let has_disk = !no_full_disk && !matches!(backend, BackendKind::Nats);
    let disk = has_disk.then(Disk::mount).transpose()?;
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!(
        "cargo xtask chaos --backend {} --duration {duration} --seed {seed} --rate {rate} \
         --calm {calm}{}",
        backend.as_str(),
        if no_full_disk { " --no-full-disk" } else { "" }
    );
    let mut target = backend.start(folder, disk)?;
    let outcome = run_on(&mut *target, folder, options, Plan { seed, rate });
    if outcome.is_err() {
        target.save_logs()?;
    }
    outcome
}

fn run_on(target: &mut dyn Target, folder: &Path, options: &Options, plan: Plan) -> Result<()> {
    let recorder = journal::recorder(folder, "observer")?;
    let mut fleet = Fleet::start(folder, plan, options.backend, target)?;
    let began = first_start(target.observer(), folder)?;

    let mut rng = fastrand::Rng::with_seed(plan.seed);
    let calm = Duration::from_secs(options.calm.into());
    let duration = Duration::from_secs(options.duration.into());
    let [for_backend, for_clients] = [calm, calm / 2].map(|calm| Schedule {
        rng: rng.fork(),
        began: Instant::now(),
        duration,
        calm,
    });
    let (write_lock, can_lose_replies) = (target.write_lock(), target.can_lose_replies());
    let faults = thread::scope(|scope| {
        let clients = scope.spawn(|| {
            client_faults::inject(for_clients, &mut fleet, write_lock.as_deref(), can_lose_replies)
        });
        let mut counts = target.inject_faults(for_backend, &recorder)?;
        counts.extend(clients.join().expect("the faults of clients do not panic")?);
        anyhow::Ok(counts)
    })?;
    println!("the faults have stopped");
    fleet.replace_exited()?;
    let mut failures = recovery::watch(folder, &fleet)?;
    fleet.end_load()?;
    let load = began..Timestamp::now();

    // Reading the tasks takes less time than making them did.
    let mut owed = OwedSignals::after(&journal::read(folder)?);
    let send_signals = || target.observer().send_signals(&mut owed, &recorder);
    let end = settle(target.observer(), &mut fleet, RECOVERY + duration, send_signals)?;
    failures.extend(fleet.finish()?);
    record_end(target, &recorder, end)?;
    let history = journal::read(folder)?;
    let integrity = target.check_integrity().inspect_err(|damage| println!("{damage:#}"));
    check_and_print(&history, &faults, load, failures).and(integrity)?;
    ensure!(conflicts(&history) > 0, "no submit met a key conflict; run longer or faster");
    ensure_large_values_were_compared(&history)
}

/// Waits for the first handler to begin, and answers when it did.
pub(crate) fn first_start(observer: &Observer, folder: &Path) -> Result<Timestamp> {
    observer.wait_for("the first task to run", async || {
        let first = starts(&journal::read(folder)?).min();
        first.ok_or_else(|| anyhow::anyhow!("none has"))
    })
}

/// Adds what is stored at the `end`, and all else that the checker needs beside the clients' histories.
pub(crate) fn record_end(target: &dyn Target, recorder: &Recorder, end: Vec<Entry>) -> Result<()> {
    recorder.record(Entry::Lifetimes { tasks: LIFETIME, keys: LIFETIME });
    recorder.record(Entry::Limits(LIMITS));
    end.into_iter().chain(target.rows()?).for_each(|entry| recorder.record(entry));
    Ok(())
}

pub(crate) fn ensure_large_values_were_compared(history: &[Entry]) -> Result<()> {
    for kind in [Value::Payload, Value::Result, Value::Step] {
        let is_one = |it: &Entry| matches!(it, Entry::Compared { value, .. } if *value == kind);
        ensure!(history.iter().any(is_one), "no large {kind:?} was read; run longer or faster");
    }
    Ok(())
}

fn conflicts(history: &[Entry]) -> usize {
    let conflict = |it: &&Entry| matches!(it, Entry::Answered { answer: Answer::Conflict, .. });
    history.iter().filter(conflict).count()
}

/// What is stored once nothing is left to do, or when the time for that is up.
fn settle(
    observer: &Observer,
    fleet: &mut Fleet,
    time_to_read: Duration,
    mut send_signals: impl FnMut(),
) -> Result<Vec<Entry>> {
    let stopped = Instant::now();
    let (mut least, mut shrank, mut busy) = (u64::MAX, stopped, stopped);
    loop {
        fleet.replace_exited()?;
        send_signals();
        let backlog = observer.backlog()?;
        if backlog < least {
            (least, shrank) = (backlog, Instant::now());
        }
        let (waited, overdue) = (stopped.elapsed(), shrank.elapsed() > SETTLES_WITHIN);
        // The queues can be empty before repair has found a task whose submitter was killed.
        if backlog > 0 {
            busy = Instant::now();
        }
        if busy.elapsed() > QUIET || overdue {
            let read = async || read_end(observer).await;
            let end = observer.wait_up_to(time_to_read, "the stored tasks", read)?;
            if !end.iter().any(is_unsettled) || overdue {
                println!("read what is stored, {waited:.0?} later");
                return Ok(end);
            }
        }
        thread::sleep(Duration::from_secs(2));
    }
}

pub(crate) async fn read_end(observer: &Observer) -> Result<Vec<Entry>> {
    let (sink, entries) = mpsc::channel();
    let recorder = Recorder::new(Clock::default(), move |entry| drop(sink.send(entry)));
    // Reading every log would take as long as the run did.
    let with_log = |job: &Job| job.step_ms > 0 || job.flaw.is_some();
    recorder.read_end(&observer.runtime, with_log).await?;
    Ok(entries.try_iter().collect())
}

fn is_unsettled(entry: &Entry) -> bool {
    match entry {
        Entry::Stored(stored) => !stored.outcome.state.is_terminal(),
        Entry::Queued { invocations, .. } => *invocations > 0,
        _ => false,
    }
}

/// Checks the history, prints the figures, and fails if there is a violation.
pub(crate) fn check_and_print(
    history: &[Entry],
    faults: &Counts,
    load: std::ops::Range<Timestamp>,
    failures: Vec<String>,
) -> Result<()> {
    let report = check(history);
    let mut states = Counts::new();
    let (mut followed, mut seen) = (0, Counts::new());
    for entry in history {
        match entry {
            Entry::Stored(end) => *states.entry(end.outcome.state.to_string()).or_default() += 1,
            Entry::Followed { to_the_end: true, .. } => followed += 1,
            _ => {}
        }
        if let Some(what) = feature(entry) {
            *seen.entry(what.to_owned()).or_default() += 1;
        }
    }
    println!("faults:  {}", with_total(faults));
    println!("tasks:   {}", report.counts);
    println!("expired with their last write unconfirmed: {}", report.counts.unconfirmed);
    println!("still stored: {}", with_total(&states));
    println!("followed to their end: {followed}");
    println!("checked: {}", with_total(&seen));
    println!("key conflicts: {}", conflicts(history));
    println!("longest stall: {:.1?} without a handler starting", longest_stall(history, load));

    let mut kinds = BTreeMap::from_iter(Some(("Client".to_owned(), failures.len())));
    for violation in &report.violations {
        *kinds.entry(format!("{:?}", violation.kind)).or_default() += 1;
    }
    kinds.retain(|_, count| *count > 0);
    let violations = failures.into_iter().chain(report.violations.iter().map(|v| v.to_string()));
    violations.take(VIOLATIONS_SHOWN).for_each(|violation| println!("violation: {violation}"));
    ensure!(kinds.is_empty(), "violations: {}", with_total(&kinds));
    println!("no violations");
    Ok(())
}

/// What an entry counts towards, to show how much the checker has had to go on.
fn feature(entry: &Entry) -> Option<&'static str> {
    Some(match entry {
        Entry::StepRan { .. } => "steps run",
        Entry::Passed { .. } => "steps and waits passed",
        Entry::SignalStored { .. } => "signals",
        Entry::Controlled { flow, .. } if flow.limit_key.is_some() => "attempts under limits",
        Entry::Joining { line: Line::Ordered(_), .. } => "ordered submits",
        Entry::Joining { line: Line::Debounced(..), .. } => "debounced submits",
        Entry::Answered { answer, .. } if found_no_room(answer) => "submits that found no room",
        Entry::Row { .. } => "rows of handlers",
        Entry::Compared { value: Value::Payload, .. } => "large payloads",
        Entry::Compared { value: Value::Result, .. } => "large results",
        Entry::Compared { value: Value::Step, .. } => "large steps",
        _ => return None,
    })
}

fn with_total(counts: &Counts) -> String {
    let parts: Vec<_> = counts.iter().map(|(what, count)| format!("{count} {what}")).collect();
    format!("{} ({})", counts.values().sum::<usize>(), parts.join(", "))
}

/// When handlers began.
pub(crate) fn starts(history: &[Entry]) -> impl Iterator<Item = Timestamp> {
    history.iter().filter_map(|entry| match entry {
        Entry::Ran { at, .. } => Some(*at),
        _ => None,
    })
}

/// The longest time without a start, of those that began under load.
fn longest_stall(history: &[Entry], load: std::ops::Range<Timestamp>) -> Duration {
    let mut times: Vec<_> = starts(history).collect();
    times.sort_unstable();
    times.push(load.end);
    let gaps = times.windows(2).filter(|pair| load.contains(&pair[0]));
    gaps.map(|pair| pair[1].duration_since(pair[0]).unsigned_abs()).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use taskplane::TaskId;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn ran(second: i64) -> Entry {
        Entry::Ran { task: TaskId::new(), attempt: 1, at: at(second), due: at(0), flawed: false }
    }

    #[test]
    fn a_stall_counts_in_full_if_it_began_under_load() {
        let stall = |starts: &[i64]| {
            let history: Vec<_> = starts.iter().copied().map(ran).collect();
            longest_stall(&history, at(0)..at(10)).as_secs()
        };
        assert_eq!(stall(&[9, 0, 2, 7, 11, 99]), 5);
        assert_eq!(stall(&[0, 1, 30]), 29);
        assert_eq!(stall(&[0, 1]), 9);
    }

    #[test]
    fn a_lost_task_or_a_failed_client_fails_the_run() {
        let verdict = |history: &[Entry], failures| {
            check_and_print(history, &Counts::new(), at(0)..at(1), failures)
                .map_err(|e| e.to_string())
        };
        assert_eq!(verdict(&[], vec![]), Ok(()));
        assert_eq!(verdict(&[ran(0)], vec![]), Err("violations: 1 (1 Lost)".into()));
        assert_eq!(verdict(&[], vec!["a panic".into()]), Err("violations: 1 (1 Client)".into()));
    }
}
