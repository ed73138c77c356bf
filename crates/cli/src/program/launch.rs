//! The step between the supervisor and its program: it changes its own process, and then becomes
//! the program. Doing this between fork and exec would need `unsafe`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

/// The first argument, which makes this binary that step.
pub(crate) const COMMAND: &str = "__launch";

pub(crate) fn main(command: Vec<OsString>) -> Result<()> {
    let (program, args) = command.split_first().context("there is no program")?;
    // With no terminal, a prompt for a password fails. In a background group it would hang.
    rustix::process::setsid().context("cannot start a session")?;
    // For when the worker and the supervisor are killed together. A sandbox may forbid it.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    Err(Command::new(program).args(args).exec()).context("cannot start the program")
}
