//! A handler that runs a program.
//!
//! Each attempt has a [`supervisor`], a second process of this binary, between the worker and the
//! program. The worker holds one end of a socket to it. However that end closes, be it because the
//! handler was dropped or because the worker was killed, the supervisor kills the program and all
//! that it started.

pub(crate) mod launch;
mod lookup;
mod streams;
pub(crate) mod supervisor;

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use taskplane::{CancellationToken, Context, Json, TaskError};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio_util::task::TaskTracker;

use supervisor::Report;

/// `EX_DATAERR` of sysexits.h: the input is wrong, and will be next time too.
const FAILED_FOR_GOOD: i32 = 65;

/// A program and its arguments. Clones share the record of what is running.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    command: Arc<[OsString]>,
    this_binary: PathBuf,
    supervisors: TaskTracker,
    killed: CancellationToken,
}

impl Program {
    /// Fails if `name` is not a program that can be run.
    pub(crate) fn find(name: &OsStr, args: &[OsString]) -> Result<Self> {
        lookup::check(name).with_context(|| format!("cannot run {}", name.display()))?;
        Ok(Self {
            command: [name.to_owned()].into_iter().chain(args.iter().cloned()).collect(),
            this_binary: this_binary()?,
            supervisors: TaskTracker::new(),
            killed: CancellationToken::new(),
        })
    }

    /// One attempt. Dropping the future kills the program.
    pub(crate) async fn run(self, payload: Json, cx: Context) -> Result<Json, TaskError> {
        match self.killed.run_until_cancelled(self.attempt(&payload, &cx)).await {
            Some(outcome) => outcome,
            None => Err(TaskError::snooze(Duration::ZERO)),
        }
    }

    /// Kills what is still running, and gives it a moment to be gone.
    pub(crate) async fn kill_all(&self) {
        self.killed.cancel();
        self.supervisors.close();
        // A process stuck in the kernel must not hold up the exit; it dies when it comes out.
        let _ = tokio::time::timeout(Duration::from_secs(2), self.supervisors.wait()).await;
    }

    async fn attempt(&self, payload: &Json, cx: &Context) -> Result<Json, TaskError> {
        let (mut supervisor, socket) = self.spawn(cx).context("cannot start a process")?;
        let stdout = supervisor.stdout.take().expect("stdout is piped");
        let stderr = supervisor.stderr.take().expect("stderr is piped");
        self.supervisors.spawn(async move { supervisor.wait().await });

        let ended = CancellationToken::new();
        // A program that ended in time must not time out because its last events are slow to store.
        let spare = cx.task().timeout().map_or(Duration::MAX, |limit| limit - limit / 10);
        let out_of_time =
            async { tokio::join!(biased; tokio::time::sleep(spare), ended.cancelled()) };
        let (report, result, last_words) = tokio::try_join!(
            async {
                let _ended = ended.drop_guard_ref();
                Ok(converse(socket, payload, cx.cancellation()).await)
            },
            streams::read_result(stdout, &ended),
            async {
                tokio::select! {
                    biased;
                    last_words = streams::emit_lines(stderr, &ended, cx) => last_words,
                    _ = out_of_time => Ok(String::new()),
                }
            },
        )?;
        judge(report, &last_words).map(|()| result)
    }

    fn spawn(&self, cx: &Context) -> std::io::Result<(Child, UnixStream)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = Command::new(&self.this_binary);
        command
            // Not the worker's name, so that killing the worker by name leaves this to clean up.
            .arg0("task-supervisor")
            .arg(supervisor::COMMAND)
            .args(&*self.command)
            .env("TASKPLANE_TASK_ID", cx.id().to_string())
            .env("TASKPLANE_TASK_NAME", cx.task().name().as_str())
            .env("TASKPLANE_ATTEMPT", cx.attempt().to_string())
            .env("TASKPLANE_PRINCIPAL", cx.principal().as_str())
            .envs(cx.task().traceparent().map(|parent| ("TRACEPARENT", parent)))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Out of the terminal's group, so that Ctrl-C reaches the worker alone.
            .process_group(0);
        Ok((command.spawn()?, UnixStream::from_std(ours)?))
    }
}

fn this_binary() -> Result<PathBuf> {
    // That link still leads to this binary after an upgrade has replaced its file.
    match PathBuf::from("/proc/self/exe") {
        link if link.exists() => Ok(link),
        _ => std::env::current_exe().context("cannot find the taskplane binary"),
    }
}

/// Sends the payload, passes a request to stop on, and answers the supervisor's last word. That is
/// `None` if it was killed.
async fn converse(
    mut socket: UnixStream,
    payload: &Json,
    stop: &CancellationToken,
) -> Option<Report> {
    let (reader, mut writer) = socket.split();
    let speak = async {
        // If these fail the supervisor is gone, and listening finds that out.
        let _ = writer.write_all(format!("{payload}\n").as_bytes()).await;
        stop.cancelled().await;
        let _ = writer.write_all(b"\n").await;
        std::future::pending().await
    };
    let listen = async {
        let (mut lines, mut group) = (BufReader::new(reader).lines(), None);
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line) {
                Ok(Report::Started { pid }) => group = Pid::from_raw(pid),
                report => return report.ok(),
            }
        }
        // The group may be empty already.
        let _ = kill_process_group(group?, Signal::KILL);
        None
    };
    tokio::select! {
        biased;
        report = listen => report,
        never = speak => never,
    }
}

fn judge(report: Option<Report>, last_words: &str) -> Result<(), TaskError> {
    let explained = |what: String| match last_words {
        "" => format!("the program {what}"),
        words => format!("the program {what}: {words}"),
    };
    Err(match report {
        Some(Report::Exited { code: 0 }) => return Ok(()),
        Some(Report::Exited { code }) => match explained(format!("exited with status {code}")) {
            message if code == FAILED_FOR_GOOD => TaskError::permanent(message),
            message => message.into(),
        },
        Some(Report::Killed { signal }) => {
            explained(format!("was killed by signal {signal}")).into()
        }
        Some(Report::Stopped) => "the program was asked to stop".into(),
        Some(Report::NotStarted { reason }) => format!("cannot start the program: {reason}").into(),
        Some(Report::Started { .. }) | None => explained("lost its supervisor".to_owned()).into(),
    })
}
