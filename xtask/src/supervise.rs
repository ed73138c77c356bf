//! Child processes that leave nothing running, however they end.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const POLL: Duration = Duration::from_millis(50);

/// While one exists Ctrl-C becomes an error, so that destructors get to clean up.
pub(crate) struct Supervisor {
    interrupted: Arc<AtomicBool>,
}

impl Supervisor {
    pub(crate) fn new() -> Result<Self> {
        let interrupted = Arc::<AtomicBool>::default();
        for &signal in signal_hook::consts::TERM_SIGNALS {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        #[cfg(unix)]
        signal_hook::flag::register(signal_hook::consts::SIGHUP, interrupted.clone())?;
        Ok(Self { interrupted })
    }

    /// Fails once the user has asked to stop.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// Runs a command to its end, and then kills whatever it started and left behind.
    pub(crate) fn run(&self, command: &mut Command) -> Result<ExitStatus> {
        self.run_within(command, Duration::MAX)
    }

    /// As [`run`](Self::run), but gives up after `limit`.
    pub(crate) fn run_within(&self, command: &mut Command, limit: Duration) -> Result<ExitStatus> {
        self.check()?;
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let program = command.get_program().to_string_lossy().into_owned();
        let child = command.stdin(Stdio::null()).spawn();
        let mut group = Group(child.with_context(|| format!("cannot run {program}"))?);
        let started = Instant::now();
        loop {
            if let Some(status) = group.0.try_wait()? {
                return Ok(status);
            }
            self.check()?;
            ensure!(started.elapsed() < limit, "{program} took over {limit:?}");
            std::thread::sleep(POLL);
        }
    }
}

/// A process that leads its own group.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // Each of these fails only when there is nothing left to end.
        let script = format!("kill -s KILL -- -{}", self.0.id());
        drop(Command::new("sh").args(["-c", &script]).stderr(Stdio::null()).status());
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn what_a_command_leaves_running_is_killed() {
        let (mut output, writer) = std::io::pipe().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "(sleep 60; echo survived) &"]).stdout(writer);
        assert!(Supervisor { interrupted: Arc::default() }.run(&mut command).unwrap().success());
        drop(command);
        let mut printed = String::new();
        output.read_to_string(&mut printed).unwrap();
        assert_eq!(printed, "");
    }
}
