//! The process that stands between a worker and one run of its program.
//!
//! Its stdin is a socket to the worker. The first line on it is the payload, any further byte asks
//! for SIGTERM, and its end for SIGKILL. [`Report`]s go the other way, one on each line. The program
//! inherits stdout and stderr.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, wait,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::ChildStdin;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep_until};

use super::{launch, this_binary};
use crate::signals::StopSignals;

/// The first argument, which makes this binary a supervisor.
pub(crate) const COMMAND: &str = "__supervise";

/// How long what a program left running may go on, since a filter such as `tee` may still hold
/// some of its output.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// Its process id is also that of its group.
    Started {
        pid: i32,
    },
    NotStarted {
        reason: String,
    },
    Exited {
        code: i32,
    },
    Killed {
        signal: i32,
    },
    /// It ended after it was asked to, so whatever its status, its result may be half of one.
    Stopped,
}

type Socket = BufReader<UnixStream>;

pub(crate) fn main(command: Vec<OsString>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(supervise(command))
}

async fn supervise(command: Vec<OsString>) -> Result<()> {
    // Only the worker says when to stop.
    let _ignored = StopSignals::listen()?;
    let mut exits = unix::signal(SignalKind::child())?;
    let mut socket = socket().context("only `taskplane worker` runs this")?;
    let mut payload = Vec::new();
    socket.read_until(b'\n', &mut payload).await?;
    if !payload.ends_with(b"\n") {
        return Ok(());
    }
    let report = match Family::start(&command, payload) {
        Err(error) => Report::NotStarted { reason: format!("{error:#}") },
        // The family is dropped, and so dead, before the worker hears of the end.
        Ok(mut family) => {
            send(&mut socket, &Report::Started { pid: family.leader.as_raw_pid() }).await?;
            family.watch(&mut socket, &mut exits).await
        }
    };
    send(&mut socket, &report).await
}

fn socket() -> Result<Socket> {
    let socket =
        std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    Ok(BufReader::new(UnixStream::from_std(socket)?))
}

async fn send(socket: &mut Socket, report: &Report) -> Result<()> {
    Ok(socket.write_all((serde_json::to_string(report)? + "\n").as_bytes()).await?)
}

/// The program and its descendants. Dropping it kills them all.
struct Family {
    leader: Pid,
    status: Option<WaitStatus>,
}

impl Family {
    fn start(command: &[OsString], payload: Vec<u8>) -> Result<Self> {
        orphans::adopt();
        let mut launch = Command::new(this_binary()?);
        let mut child = launch.arg(launch::COMMAND).args(command).stdin(Stdio::piped()).spawn()?;
        let family = Self { leader: Pid::from_child(&child), status: None };
        let mut stdin = ChildStdin::from_std(child.stdin.take().expect("stdin is piped"))?;
        // A program need not read its payload, so this may fail or never finish.
        tokio::spawn(async move { stdin.write_all(&payload).await });
        Ok(family)
    }

    /// Waits for the program to end or for the worker to go.
    async fn watch(&mut self, socket: &mut Socket, exits: &mut unix::Signal) -> Report {
        let (mut stopping, mut linger_until) = (false, None);
        loop {
            let anyone_left = self.reap();
            match self.status {
                // A wrapper script dies of SIGTERM at once; what it started still gets its grace.
                Some(_) if stopping && !anyone_left => return Report::Stopped,
                Some(status) if !stopping => {
                    let until = *linger_until.get_or_insert_with(|| Instant::now() + LINGER);
                    if !anyone_left || Instant::now() >= until {
                        return match status.exit_status() {
                            Some(code) => Report::Exited { code },
                            None => {
                                Report::Killed { signal: status.terminating_signal().unwrap_or(0) }
                            }
                        };
                    }
                }
                _ => {}
            }
            tokio::select! {
                biased;
                _ = exits.recv() => {}
                () = sleep_until(linger_until.unwrap_or_else(Instant::now)),
                    if linger_until.is_some() && !stopping => {}
                request = socket.read_u8() => {
                    if request.is_err() {
                        return Report::Stopped;
                    }
                    stopping = true;
                    self.signal(Signal::TERM);
                }
            }
        }
    }

    /// Collects the children that have ended, and answers whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader => self.status = Some(status),
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn signal(&self, signal: Signal) {
        // The group may be empty already, or its leader may not have made it yet.
        if kill_process_group(self.leader, signal).is_err() && self.status.is_none() {
            let _ = kill_process(self.leader, signal);
        }
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // Each child that dies leaves its own to us, until there is none that we may kill.
        while self.reap() {
            let children = orphans::children().into_iter();
            if children.filter(|&child| kill_process(child, Signal::KILL).is_ok()).count() == 0 {
                return;
            }
            // An interrupted wait only makes for one more round.
            let _ = wait(WaitOptions::empty());
        }
    }
}

/// Descendants that have left the program's group, as `timeout`, `setsid` and daemons do.
#[cfg(target_os = "linux")]
mod orphans {
    use rustix::process::{Pid, getpid, set_child_subreaper};

    /// Makes this process, and not init, the parent of any descendant whose own has died.
    pub(super) fn adopt() {
        // Where a sandbox forbids it, the program's group is still killed.
        let _ = set_child_subreaper(Some(getpid()));
    }

    pub(super) fn children() -> Vec<Pid> {
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| parent(pid) == Some(getpid())).filter_map(Pid::from_raw).collect()
    }

    /// The line is `pid (name) state parent …`, and the name may hold any bytes.
    fn parent(pid: i32) -> Option<Pid> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        Pid::from_raw(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?)
    }
}

/// Other systems cannot follow a process that leaves the program's group.
#[cfg(not(target_os = "linux"))]
mod orphans {
    pub(super) fn adopt() {}

    pub(super) fn children() -> Vec<rustix::process::Pid> {
        Vec::new()
    }
}
