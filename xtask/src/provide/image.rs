//! Docker images of NATS.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::supervise::Supervisor;

const ENGINE_ANSWERS_WITHIN: Duration = Duration::from_secs(30);
/// The image is a few megabytes. Docker gives up sooner by itself when it reaches no registry.
const PULLED_WITHIN: Duration = Duration::from_secs(60);

pub(super) fn check_engine(supervisor: &Supervisor) -> Result<()> {
    docker(supervisor, &["version"], ENGINE_ANSWERS_WITHIN).context("no Docker engine answers")
}

pub(super) fn pull(supervisor: &Supervisor, image: &str) -> Result<()> {
    docker(supervisor, &["image", "inspect", image], ENGINE_ANSWERS_WITHIN)
        .or_else(|_| docker(supervisor, &["pull", image], PULLED_WITHIN))
        .with_context(|| format!("the official image {image} cannot be had"))?;
    try_out(supervisor, image)
}

/// An engine can answer questions and still hang when it is asked to start a container.
fn try_out(supervisor: &Supervisor, image: &str) -> Result<()> {
    let run = ["run", "--rm", "--pull", "never", image, "--version"];
    docker(supervisor, &run, ENGINE_ANSWERS_WITHIN)
        .with_context(|| format!("the Docker engine does not run {image}"))
}

fn docker(supervisor: &Supervisor, args: &[&str], limit: Duration) -> Result<()> {
    let mut command = Command::new("docker");
    command.args(args).stdout(Stdio::null()).stderr(Stdio::null());
    let status = supervisor.run_within(&mut command, limit)?;
    ensure!(status.success(), "`docker {}` failed", args.join(" "));
    Ok(())
}

/// An image that holds only this binary and the libraries that it loads.
pub(super) fn build(
    sh: &Shell,
    supervisor: &Supervisor,
    binary: &Path,
    version: &str,
) -> Result<String> {
    let image = format!("taskplane-test-nats:{}", version.replace('+', "-"));
    if docker(supervisor, &["image", "inspect", &image], ENGINE_ANSWERS_WITHIN).is_err() {
        import(sh, binary, &image)?;
    }
    try_out(supervisor, &image)?;
    Ok(image)
}

fn import(sh: &Shell, binary: &Path, image: &str) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let _inside = sh.push_dir(scratch.path());
    sh.create_dir("root")?;
    sh.copy_file(binary, "root/nats-server")?;
    // `ldd` fails on a static binary, which needs nothing more.
    let linked = cmd!(sh, "ldd {binary}").ignore_status().ignore_stderr().read();
    let linked = linked.context("an image can be built only from a Linux binary")?;
    for library in linked.split_whitespace().filter(|word| word.starts_with('/')) {
        let copy = Path::new("root").join(library.trim_start_matches('/'));
        sh.create_dir(copy.parent().unwrap_or(&copy))?;
        sh.copy_file(library, copy)?;
    }
    cmd!(sh, "tar -C root -cf root.tar .").quiet().run()?;
    let entry_point = r#"ENTRYPOINT ["/nats-server"]"#;
    cmd!(sh, "docker import --change {entry_point} root.tar {image}").read()?;
    Ok(())
}
