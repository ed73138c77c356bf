//! The processes that use the runtime. Each works until its standard input closes, or has a line,
//! which says that its successor has started.

mod follower;
mod producer;
mod workload;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use taskplane::{CancellationToken, Error, Runtime};
use taskplane_history::Recorder;

use crate::journal;
use crate::plan::Plan;
use crate::target::BackendKind;

/// How long a client may take to finish what it has begun, once the faults have stopped.
const WIND_DOWN: Duration = Duration::from_secs(180);
/// How long a worker has once its successor has started. Some handlers take longer.
const HAND_OVER: Duration = Duration::from_secs(1);
/// The start of the log line that says why a client failed.
pub(crate) const FATAL_PREFIX: &str = "fatal: ";
const WORKER_CONCURRENCY: usize = 128;
/// The file in which producers name the tasks that followers are to follow.
const TO_FOLLOW: &str = "to-follow";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Role {
    Producer,
    Worker,
    Follower,
}

impl Role {
    /// How many processes have each role at a time.
    pub(crate) const PROCESSES: u32 = 2;

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Producer => "producer",
            Self::Worker => "worker",
            Self::Follower => "follower",
        }
    }

    pub(crate) fn name(self, serial: u32) -> String {
        format!("{}-{serial}", self.as_str())
    }
}

#[derive(clap::Args)]
pub(crate) struct Options {
    role: Role,
    /// No other process of the run has it.
    serial: u32,
    backend: BackendKind,
    address: String,
    #[arg(value_parser = |json: &str| serde_json::from_str::<Plan>(json))]
    plan: Plan,
}

/// What every role works with.
#[derive(Clone)]
struct Process {
    plan: Plan,
    runtime: Runtime,
    recorder: Recorder,
    stop: CancellationToken,
    /// It is set before `stop`.
    replaced: Arc<AtomicBool>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(folder: &Path, options: &Options) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    // A panic in a background task would otherwise pass unseen.
    std::panic::set_hook(Box::new(|panic| exit_with(panic)));
    let stop = CancellationToken::new();
    let replaced = Arc::<AtomicBool>::default();
    let (stopper, replacer) = (stop.clone(), replaced.clone());
    std::thread::spawn(move || {
        // However the input ends, it is time to stop.
        let read = std::io::stdin().read_line(&mut String::new());
        replacer.store(matches!(read, Ok(1..)), Ordering::Relaxed);
        stopper.cancel();
        std::thread::sleep(WIND_DOWN);
        exit_with(format!("it was still waiting {WIND_DOWN:?} after it was told to finish"));
    });
    run_role(folder, options, stop, replaced).await.map_err(|error| exit_with(format!("{error:#}")))
}

fn exit_with(reason: impl std::fmt::Display) -> ! {
    eprintln!("{FATAL_PREFIX}{}", reason.to_string().replace('\n', " "));
    std::process::exit(1)
}

async fn run_role(
    folder: &Path,
    options: &Options,
    stop: CancellationToken,
    replaced: Arc<AtomicBool>,
) -> Result<()> {
    let Options { role, serial, backend, address, plan } = options;
    let recorder = journal::recorder(folder, &role.name(*serial))?;
    let runtime = with_retries(|| backend.open(address, &recorder)).await?;
    let process = Process { plan: *plan, runtime, recorder, stop, replaced };
    match role {
        Role::Producer => producer::run(process, *serial, &folder.join(TO_FOLLOW)).await,
        Role::Follower => follower::run(process, &folder.join(TO_FOLLOW)).await,
        Role::Worker => work(&process, options).await,
    }
}

async fn work(process: &Process, options: &Options) -> Result<()> {
    let Process { runtime, recorder, stop, replaced, .. } = process;
    let Options { backend, address, .. } = options;
    let builder =
        || backend.register(address, recorder, runtime.worker()).concurrency(WORKER_CONCURRENCY);
    let worker = with_retries(|| builder().start()).await?;
    stop.cancelled().await;
    let replaced = replaced.load(Ordering::Relaxed);
    match worker.shutdown(if replaced { HAND_OVER } else { WIND_DOWN }).await {
        // The back end may be down. Those tasks come back when their leases end.
        Err(Error::NotHandedBack { .. }) if replaced => Ok(()),
        outcome => outcome.context("shutting down"),
    }
}

/// Repeats a call for as long as its error says that this can help.
async fn with_retries<T, F>(mut call: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match call().await {
            Err(error) if error.is_retryable() => eprintln!("trying again: {error}"),
            answer => return answer,
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
