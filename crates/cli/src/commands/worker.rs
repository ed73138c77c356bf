//! `taskplane worker`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use taskplane::{Runtime, TaskName};

use crate::admission::AdmissionOption;
use crate::nats::NatsOptions;
use crate::output::note;
use crate::program::Program;
use crate::signals::StopSignals;
use crate::values::{self, show_duration};

/// Run a program, in any language, once for each attempt at a task
///
/// The program gets the payload on stdin, and TASKPLANE_TASK_ID and TASKPLANE_ATTEMPT in its
/// environment. Its stdout is the result, and each line of its stderr is an event. Exit status 0
/// completes the task, 65 fails it for good, and any other retries it.
#[derive(Debug, Args)]
#[command(mut_arg("tasks", |tasks| tasks.required(true)), after_help = "\
Example:
  taskplane worker --task python::reports.render --concurrency 4 -- python3 render.py")]
pub(crate) struct Worker {
    #[command(flatten)]
    options: WorkerOptions,

    #[command(flatten)]
    admission: AdmissionOption,
}

impl Worker {
    pub(crate) async fn run(self, nats: &NatsOptions) -> Result<()> {
        let program = self.options.program()?.expect("clap requires a task, and so a program");
        let runtime = self.admission.runtime(nats, None).await?;
        let mut signals = StopSignals::listen()?;
        let worker = self.options.start(&runtime, program).await?;
        signals.next().await;
        worker.drain(&mut signals).await
    }
}

/// Which program to run for which tasks. A command that takes these may be given neither.
#[derive(Debug, Args)]
pub(crate) struct WorkerOptions {
    /// The name of the tasks to run; repeat it for several
    #[arg(long = "task", value_name = "NAME", requires = "program")]
    tasks: Vec<TaskName>,

    /// How many tasks to run at once [default: the number of processors]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,

    /// How long after this worker's death its tasks start elsewhere
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = lease)]
    lease: Duration,

    /// How long running tasks get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    drain: Duration,

    /// The program and its arguments. No shell reads them
    #[arg(last = true, value_name = "PROGRAM", requires = "tasks")]
    program: Vec<OsString>,
}

impl WorkerOptions {
    /// The program, if one was given. Fails if it cannot be run.
    pub(crate) fn program(&self) -> Result<Option<Program>> {
        self.program.split_first().map(|(name, args)| Program::find(name, args)).transpose()
    }

    pub(crate) async fn start(&self, runtime: &Runtime, program: Program) -> Result<Running> {
        let concurrency = self.concurrency.or_else(|| std::thread::available_parallelism().ok());
        let concurrency = concurrency.map_or(1, NonZeroUsize::get);
        let mut builder = runtime.worker().concurrency(concurrency).lease(self.lease);
        for name in &self.tasks {
            let program = program.clone();
            builder =
                builder.register_json(name, move |payload, cx| program.clone().run(payload, cx));
        }
        let worker = builder.start().await?;
        let names: Vec<_> = self.tasks.iter().map(TaskName::as_str).collect();
        note!("working on {}, {concurrency} at a time", names.join(", "));
        Ok(Running { worker, program, drain: self.drain })
    }
}

/// The library checks this too, but only once it has connected.
fn lease(text: &str) -> Result<Duration> {
    let lease = values::duration(text)?;
    let allowed = Duration::from_millis(500)..=Duration::from_secs(24 * 3600);
    ensure!(allowed.contains(&lease), "it must be from 500ms to 24h");
    Ok(lease)
}

/// A worker that runs a program.
#[derive(Debug)]
pub(crate) struct Running {
    worker: taskplane::Worker,
    program: Program,
    drain: Duration,
}

impl Running {
    /// Lets running programs finish within the drain time, or until one more signal. The tasks of
    /// those that do not are handed back.
    pub(crate) async fn drain(self, signals: &mut StopSignals) -> Result<()> {
        note!("draining for up to {}; signal again to stop at once", show_duration(self.drain));
        let drained = tokio::select! {
            biased;
            drained = self.worker.shutdown(self.drain) => drained.map_err(Into::into),
            () = signals.next() => Err(anyhow!("stopped; running tasks restart when their leases end")),
        };
        self.program.kill_all().await;
        drained
    }
}
