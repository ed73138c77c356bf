//! Provides servers, and the means to start more, for the length of a command.

mod debian;
mod image;
pub(crate) mod nats;
mod postgres;
pub(crate) mod python;

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use taskplane_nats_harness::{self as nats_harness, Launcher, RUN_VAR, Run, Server};
use taskplane_postgres_harness::{self as postgres_harness, SharedServer};
use xshell::Shell;

use crate::supervise::Supervisor;

#[derive(Default)]
pub(crate) struct Request {
    pub(crate) no_docker: bool,
    /// A NATS server to share instead of starting one.
    pub(crate) nats_url: Option<String>,
}

/// The servers that tests share, and the ways for them to start their own. Dropping it removes all.
pub(crate) struct Servers {
    variables: Vec<(&'static str, Option<OsString>)>,
    nats: Option<Server>,
    postgres: Option<SharedServer>,
    leftovers: Leftovers,
}

impl Servers {
    /// None yet.
    pub(crate) fn new() -> Self {
        let leftovers = Leftovers::of_new_run(None);
        let variables = vec![(RUN_VAR, Some(leftovers.run.id().into()))];
        Self { variables, nats: None, postgres: None, leftovers }
    }

    pub(crate) fn run(&self) -> &Run {
        &self.leftovers.run
    }

    /// Lets the command start NATS servers.
    pub(crate) fn allow_nats(
        &mut self,
        sh: &Shell,
        supervisor: &Supervisor,
        no_docker: bool,
    ) -> Result<Launcher> {
        let launcher = nats::launcher(sh, supervisor, no_docker)?;
        self.leftovers.in_docker |= matches!(launcher, Launcher::Docker(_));
        self.set(nats_harness::LAUNCHER_VAR, Some(launcher.to_string()));
        Ok(launcher)
    }

    /// Also gives it a NATS server to share, and one that is too old.
    pub(crate) fn share_nats(
        &mut self,
        sh: &Shell,
        supervisor: &Supervisor,
        request: &Request,
    ) -> Result<()> {
        let launcher = self.allow_nats(sh, supervisor, request.no_docker);
        // Tests start hundreds of servers, and a container takes far longer to start than a process.
        if let Ok(binary) = nats::binary(sh) {
            self.set(nats_harness::LAUNCHER_VAR, Some(Launcher::Process(binary).to_string()));
        }
        self.set(nats_harness::OLD_LAUNCHER_VAR, nats::old_launcher(sh).map(|it| it.to_string()));
        supervisor.check()?;
        if let Some(url) = &request.nats_url {
            if let Err(error) = launcher {
                eprintln!("NATS: tests that start a server of their own will fail: {error:#}");
            }
            eprintln!("NATS: tests share the server given by --nats");
            self.set(nats_harness::URL_VAR, Some(url));
            return Ok(());
        }
        let server = Server::builder().launch(&launcher?, self.run())?;
        eprintln!("NATS: tests share {}", server.url());
        self.set(nats_harness::URL_VAR, Some(server.url()));
        self.nats = Some(server);
        Ok(())
    }

    /// Lets the command start PostgreSQL servers, which are always processes.
    pub(crate) fn allow_postgres(&mut self, sh: &Shell) -> Result<postgres_harness::Programs> {
        let programs = postgres::programs(sh, self.run())?;
        self.set(postgres_harness::PROGRAMS_VAR, Some(programs.folder()));
        Ok(programs)
    }

    /// Also gives it a PostgreSQL server to share, unless the environment names one, and PgBouncer.
    pub(crate) fn share_postgres(
        &mut self,
        sh: &Shell,
        supervisor: &Supervisor,
        no_docker: bool,
    ) -> Result<()> {
        let programs = self.allow_postgres(sh);
        supervisor.check()?;
        let pgbouncer = postgres::pgbouncer(sh, self.run())
            .inspect_err(|error| eprintln!("PostgreSQL: tests of PgBouncer will fail: {error:#}"));
        self.set(postgres_harness::PGBOUNCER_VAR, pgbouncer.ok());
        supervisor.check()?;
        if sh.var_os(postgres_harness::URL_VAR).is_some() {
            if let Err(error) = programs {
                eprintln!(
                    "PostgreSQL: tests that need a server or a database of their own will fail: {error:#}"
                );
            }
            eprintln!("PostgreSQL: tests share the server given by {}", postgres_harness::URL_VAR);
            return Ok(());
        }
        let programs = programs?;
        let image = if no_docker { None } else { postgres::image(sh, supervisor) };
        supervisor.check()?;
        self.leftovers.in_docker |= image.is_some();
        let (server, way) = match image {
            Some(image) => (
                SharedServer::in_docker(&image, &programs, self.run())?,
                format!("in Docker, from {image}"),
            ),
            None => (SharedServer::as_process(&programs, self.run())?, "without Docker".into()),
        };
        eprintln!("PostgreSQL: tests share {}, which runs {way}", server.url());
        self.set(postgres_harness::URL_VAR, Some(server.url()));
        self.postgres = Some(server);
        Ok(())
    }

    fn set(&mut self, name: &'static str, value: Option<impl Into<OsString>>) {
        self.variables.push((name, value.map(Into::into)));
    }

    /// Sets the variables that the harnesses read.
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
            eprintln!("could not remove everything of run {}: {error}", self.run.id());
        }
    }
}
