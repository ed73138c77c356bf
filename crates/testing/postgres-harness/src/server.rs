//! A server that belongs to one test.

use std::process::Command;
use std::{fs, io};

use taskplane_harness::{Port, output};

use crate::daemon::{Daemon, Home, wait_for};
use crate::{Programs, ServerBuilder};

/// What every server has. Shared memory goes in the data folder, where a kill does not leak it.
const ALWAYS: [&str; 3] =
    ["listen_addresses=127.0.0.1", "unix_socket_directories=", "dynamic_shared_memory_type=mmap"];

/// A private server on a loopback port. Dropping it removes the server and its data.
#[derive(Debug)]
pub struct Server {
    // Fields drop in order: the process ends before its folder and its port are given up.
    daemon: Option<Daemon>,
    home: Home,
    port: Port,
    programs: Programs,
    settings: ServerBuilder,
}

impl Server {
    /// Starts a server, and waits until it is ready.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// A server with other settings.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    pub(crate) fn launch(
        programs: Programs,
        home: Home,
        settings: ServerBuilder,
    ) -> io::Result<Self> {
        let mut server = Self { daemon: None, home, port: Port::reserve()?, programs, settings };
        server.run()?;
        Ok(server)
    }

    /// The URL of its database `postgres`, for the superuser. It stays the same across restarts.
    pub fn url(&self) -> String {
        self.settings.url(self.port())
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.number
    }

    /// Runs SQL as the superuser, and returns its rows as lines, with `|` between the columns.
    pub fn sql(&self, sql: &str) -> String {
        self.programs.sql(&self.url(), sql).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Ends all of its processes without warning, and keeps its data.
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Kills it if it is running, starts it on the same port and data, and waits until it is ready.
    pub fn restart(&mut self) {
        self.kill();
        self.run().unwrap_or_else(|error| panic!("{error}"));
    }

    /// Waits until it answers. If it ends by itself instead, as after a failed recovery, this starts
    /// it again.
    pub fn revive(&mut self) {
        let revived = wait_for(|| match self.daemon.as_mut().is_none_or(Daemon::has_ended) {
            true => self.run(),
            false => self.programs.sql(&self.url(), "SELECT").map(drop),
        });
        revived.unwrap_or_else(|error| panic!("{error}"));
    }

    /// Makes a [standby](ServerBuilder::start_with_standby) a primary, and waits until it is one.
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote(true, 120)"), "t", "no promotion:\n{}", self.log());
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        self.home.log()
    }

    fn run(&mut self) -> io::Result<()> {
        // A killed server leaves this, and its process id may be another's by now.
        let lock_file = self.home.path("data/postmaster.pid");
        if lock_file.exists() {
            fs::remove_file(&lock_file)?;
        }
        let mut postgres = self.home.command(self.programs.folder().join("postgres"));
        postgres.args(["-D", "data", "-p", &self.port().to_string()]);
        postgres.args(ALWAYS.into_iter().chain(self.settings.settings()).flat_map(|it| ["-c", it]));
        let mut segment_is_marked = false;
        let daemon = self.home.start(&mut postgres, || {
            let lock = fs::read_to_string(&lock_file)?;
            let mut lines = lock.lines().skip(6);
            // The server holds one System V segment, which would outlive a kill. Marked for removal,
            // it goes with the last process. Without `ipcrm`, 56 bytes stay until the next boot.
            if let Some(id) = lines.next().and_then(|line| line.split_whitespace().nth(1))
                && !std::mem::replace(&mut segment_is_marked, true)
            {
                drop(output(Command::new("ipcrm").args(["-m", id])));
            }
            match lines.next().map(str::trim) {
                Some("ready") => Ok(()),
                status => Err(io::Error::other(format!("its status is {status:?}"))),
            }
        })?;
        self.daemon = Some(daemon);
        Ok(())
    }
}
