//! `cargo xtask chaos` and `cargo xtask soak`: builds `taskplane-chaos`, and cleans up after it.

use std::process::Command;

use anyhow::{Result, ensure};
use taskplane_nats_harness::{LAUNCHER_VAR, RUN_VAR};
use xshell::Shell;

use crate::provide::{self, Leftovers};
use crate::supervise::Supervisor;

const BINARY: &str = "taskplane-chaos";
/// What clap exits with when it does not understand the arguments.
const BAD_USAGE: i32 = 2;

/// `args` begin with the name of the command.
pub(crate) fn run(sh: &Shell, args: &[&str]) -> Result<()> {
    let (ours, theirs): (Vec<&str>, Vec<&str>) =
        args.iter().partition(|arg| ["--release", "--no-docker"].contains(arg));
    let (profile, build) = match ours.contains(&"--release") {
        true => ("release", ["--release", "--package", BINARY]),
        // With the examples come the features that tests use, and so what was built for them.
        false => ("debug", ["--workspace", "--all-features", "--examples"]),
    };
    crate::cargo(sh).args(["build", "--bin", BINARY]).args(build).run()?;

    let supervisor = Supervisor::new()?;
    let launcher = provide::launcher(sh, &supervisor, ours.contains(&"--no-docker"))?;
    let leftovers = Leftovers::of_new_run(Some(&launcher));
    let target = crate::target_dir(sh);
    let folder = sh.create_dir(target.join("chaos").join(leftovers.run.id()))?;
    // It starts copies of itself all through the run, which a build meanwhile must not change.
    sh.copy_file(target.join(profile).join(BINARY), folder.join(BINARY))?;

    let mut command = Command::new(folder.join(BINARY));
    command.arg("--folder").arg(&folder).args(theirs);
    command.env(LAUNCHER_VAR, launcher.to_string()).env(RUN_VAR, leftovers.run.id());
    let status = supervisor.run(&mut command);
    if status.as_ref().is_ok_and(|status| !status.success() && status.code() != Some(BAD_USAGE)) {
        eprintln!("histories and logs are kept in {}", folder.display());
    } else {
        sh.remove_path(&folder)?;
    }
    ensure!(status?.success(), "the run failed");
    Ok(())
}
