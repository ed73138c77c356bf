//! Finds a way to run NATS on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use taskplane_nats_harness::Launcher;
use xshell::{Shell, cmd};

use super::{debian, image};
use crate::supervise::Supervisor;

const OLDEST: (u32, u32) = (2, 12);
const OFFICIAL_IMAGE: &str = "nats:2.15";
const DEBIAN_SUITE: &str = "forky";
/// A release that taskplane must refuse.
const OLD_DEBIAN_SUITE: &str = "trixie";
const VERSION_ARGS: &[&str] = &["--version"];

/// The best way to run NATS here. Prints which it is, and why better ones were passed over.
pub(crate) fn launcher(sh: &Shell, supervisor: &Supervisor, no_docker: bool) -> Result<Launcher> {
    let passed_over = |error: &anyhow::Error| eprintln!("NATS: {error:#}");
    let docker = !no_docker && image::check_engine(supervisor).inspect_err(passed_over).is_ok();
    if docker
        && image::pull(supervisor, OFFICIAL_IMAGE, VERSION_ARGS).inspect_err(passed_over).is_ok()
    {
        eprintln!("NATS: running in Docker, from the official image {OFFICIAL_IMAGE}");
        return Ok(Launcher::Docker(OFFICIAL_IMAGE.into()));
    }
    supervisor.check()?;

    let binary = binary(sh).with_context(|| {
        let (major, minor) = OLDEST;
        format!(
            "there is no way to run NATS: put nats-server {major}.{minor} or later on PATH, or \
             install Docker and pull {OFFICIAL_IMAGE}. Debian's package could not be used"
        )
    })?;
    let version = version(sh, &binary)?;
    let source = format!("nats-server {version} at {}", binary.display());
    if docker
        && let Ok(image) = build_image(sh, supervisor, &binary, &version).inspect_err(passed_over)
    {
        eprintln!("NATS: running in Docker, from an image built from {source}");
        return Ok(Launcher::Docker(image));
    }
    eprintln!("NATS: running without Docker, as a process of {source}");
    Ok(Launcher::Process(binary))
}

/// A `nats-server` that is new enough.
pub(super) fn binary(sh: &Shell) -> Result<PathBuf> {
    on_path(sh).map_or_else(|| fetch(sh, DEBIAN_SUITE), Ok)
}

/// A server that is too old, if one can be had.
pub(super) fn old_launcher(sh: &Shell) -> Option<Launcher> {
    let binary = fetch(sh, OLD_DEBIAN_SUITE)
        .inspect_err(|error| eprintln!("NATS: a proxy will play the old server: {error:#}"));
    binary.map(Launcher::Process).ok()
}

fn fetch(sh: &Shell, suite: &str) -> Result<PathBuf> {
    let binary = crate::target_dir(sh).join("nats").join(suite).join("nats-server");
    debian::fetch(sh, suite, binary, |apt| {
        let root = apt.unpack(&["nats-server"])?;
        let places = ["usr/sbin/nats-server", "usr/bin/nats-server"].map(|to| root.join(to));
        places.into_iter().find(|binary| binary.exists()).context("the package has no nats-server")
    })
}

fn build_image(
    sh: &Shell,
    supervisor: &Supervisor,
    binary: &Path,
    version: &str,
) -> Result<String> {
    let name = format!("taskplane-test-nats:{}", version.replace('+', "-"));
    image::build(sh, supervisor, &name, r#"ENTRYPOINT ["/nats-server"]"#, |root| {
        image::add_program(sh, binary, root, "nats-server")
    })?;
    image::try_out(supervisor, &name, VERSION_ARGS)?;
    Ok(name)
}

fn on_path(sh: &Shell) -> Option<PathBuf> {
    let name = format!("nats-server{}", std::env::consts::EXE_SUFFIX);
    std::env::split_paths(&sh.var_os("PATH")?)
        .map(|folder| folder.join(&name))
        .find(|binary| version(sh, binary).is_ok_and(|version| is_new_enough(&version)))
}

fn version(sh: &Shell, binary: &Path) -> Result<String> {
    let printed = cmd!(sh, "{binary} --version").read()?;
    let version = printed.strip_prefix("nats-server: v");
    Ok(version.with_context(|| format!("{} is not nats-server", binary.display()))?.to_owned())
}

fn is_new_enough(version: &str) -> bool {
    let mut numbers = version.split('.').map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|version| version >= OLDEST)
}
