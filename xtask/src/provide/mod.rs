//! Finds a way to run NATS on this machine, and provides a server for the length of a command.

mod debian;
mod image;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use taskplane_nats_harness::{
    LAUNCHER_VAR, Launcher, OLD_LAUNCHER_VAR, RUN_VAR, Run, Server, URL_VAR,
};
use xshell::{Shell, cmd};

use crate::supervise::Supervisor;

const OLDEST: (u32, u32) = (2, 12);
const OFFICIAL_IMAGE: &str = "nats:2.15";
const DEBIAN_SUITE: &str = "forky";
/// A release that taskplane must refuse.
const OLD_DEBIAN_SUITE: &str = "trixie";

#[derive(Default)]
pub(crate) struct Request {
    pub(crate) no_docker: bool,
    /// A server to share instead of starting one.
    pub(crate) url: Option<String>,
}

/// The server that tests share, and the way for them to start their own. Dropping it removes all.
pub(crate) struct TestNats {
    variables: [(&'static str, Option<String>); 4],
    _server: Option<Server>,
    _leftovers: Leftovers,
}

impl TestNats {
    pub(crate) fn start(sh: &Shell, supervisor: &Supervisor, request: &Request) -> Result<Self> {
        let launcher = match launcher(sh, supervisor, request.no_docker) {
            Err(error) if request.url.is_some() => {
                eprintln!("NATS: tests that start a server of their own will fail: {error:#}");
                None
            }
            launcher => Some(launcher?),
        };
        let old = debian::fetch(sh, OLD_DEBIAN_SUITE)
            .inspect_err(|error| eprintln!("NATS: a proxy will play the old server: {error:#}"))
            .map(Launcher::Process);
        supervisor.check()?;

        let leftovers = Leftovers::of_new_run(launcher.as_ref());
        let server = match (&request.url, &launcher) {
            (None, Some(launcher)) => Some(Server::builder().launch(launcher, &leftovers.run)?),
            _ => None,
        };
        let url = server.as_ref().map(Server::url);
        eprintln!("NATS: tests share {}", url.as_deref().unwrap_or("the server given by --nats"));
        let variables = [
            (URL_VAR, url.or(request.url.clone())),
            (LAUNCHER_VAR, launcher.map(|launcher| launcher.to_string())),
            (OLD_LAUNCHER_VAR, old.ok().map(|launcher| launcher.to_string())),
            (RUN_VAR, Some(leftovers.run.id().to_owned())),
        ];
        Ok(Self { variables, _server: server, _leftovers: leftovers })
    }

    /// Sets the variables that the harness reads.
    pub(crate) fn pass_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// Removes the containers and files of a run when it is dropped.
pub(crate) struct Leftovers {
    pub(crate) run: Run,
    in_docker: bool,
}

impl Leftovers {
    pub(crate) fn of_new_run(launcher: Option<&Launcher>) -> Self {
        Self { run: Run::fresh(), in_docker: matches!(launcher, Some(Launcher::Docker(_))) }
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        let containers = if self.in_docker { self.run.remove_containers() } else { Ok(()) };
        if let Err(error) = containers.and(self.run.remove_files()) {
            eprintln!("NATS: could not remove everything of run {}: {error}", self.run.id());
        }
    }
}

/// The best way to run NATS here. Prints which it is, and why better ones were passed over.
pub(crate) fn launcher(sh: &Shell, supervisor: &Supervisor, no_docker: bool) -> Result<Launcher> {
    let passed_over = |error: &anyhow::Error| eprintln!("NATS: {error:#}");
    let docker = !no_docker && image::check_engine(supervisor).inspect_err(passed_over).is_ok();
    if docker && image::pull(supervisor, OFFICIAL_IMAGE).inspect_err(passed_over).is_ok() {
        eprintln!("NATS: running in Docker, from the official image {OFFICIAL_IMAGE}");
        return Ok(Launcher::Docker(OFFICIAL_IMAGE.into()));
    }
    supervisor.check()?;

    let binary = on_path(sh).map_or_else(|| debian::fetch(sh, DEBIAN_SUITE), Ok);
    let binary = binary.with_context(|| {
        let (major, minor) = OLDEST;
        format!(
            "there is no way to run NATS: put nats-server {major}.{minor} or later on PATH, or \
             install Docker and pull {OFFICIAL_IMAGE}. Debian's package could not be used"
        )
    })?;
    let version = version(sh, &binary)?;
    let source = format!("nats-server {version} at {}", binary.display());
    if docker
        && let Ok(image) = image::build(sh, supervisor, &binary, &version).inspect_err(passed_over)
    {
        eprintln!("NATS: running in Docker, from an image built from {source}");
        return Ok(Launcher::Docker(image));
    }
    eprintln!("NATS: running without Docker, as a process of {source}");
    Ok(Launcher::Process(binary))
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
