//! A disk that can run out of room: a `tmpfs` that only this run's processes see.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use taskplane_harness::{Run, output};

/// It is set once this program has mounts of its own.
const UNSHARED_VAR: &str = "TASKPLANE_CHAOS_UNSHARED";
const ADVICE: &str = "a disk that fills up needs Linux, and root or user namespaces; \
                      `--no-full-disk` leaves that fault out";

/// It holds the [`Run`]'s folder, and goes when the last of the run's processes ends.
pub(crate) struct Disk {
    folder: PathBuf,
}

impl Disk {
    /// The first call starts this program again, in a mount namespace.
    pub(crate) fn mount() -> Result<Self> {
        if env::var_os(UNSHARED_VAR).is_none() {
            output(unshare().arg("true")).context(ADVICE)?;
            let mut again = unshare();
            again.arg(env::current_exe()?).args(env::args_os().skip(1)).env(UNSHARED_VAR, "1");
            return Err(again.exec().into());
        }
        let folder = Run::current().folder();
        fs::create_dir_all(&folder)?;
        output(Command::new("mount").args(["-t", "tmpfs", "tmpfs"]).arg(&folder))
            .context(ADVICE)?;
        Ok(Self { folder })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Shrinks the disk to what it holds for the length of `meanwhile`.
    pub(crate) fn while_full(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        let size = rustix::fs::statvfs(&self.folder)?.f_blocks;
        // It cannot shrink below its contents, which grow between the look and the change.
        for slack in (0..).map(|doublings| (1 << doublings) - 1) {
            let now = rustix::fs::statvfs(&self.folder)?;
            let blocks = now.f_blocks - now.f_bfree + slack;
            match self.resize(blocks) {
                Ok(()) => break,
                Err(error) if blocks > size => return Err(error),
                Err(_) => {}
            }
        }
        meanwhile().and(self.resize(size))
    }

    fn resize(&self, blocks: u64) -> Result<()> {
        let options = format!("remount,nr_blocks={blocks}");
        let mut mount = Command::new("mount");
        output(mount.args(["--options-mode", "ignore", "-o", &options]).arg(&self.folder))?;
        Ok(())
    }
}

fn unshare() -> Command {
    let mut unshare = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.args(["--map-current-user", "--keep-caps"]);
    }
    unshare.args(["--mount", "--"]);
    unshare
}
