//! The server that all tests share.

use std::io;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use taskplane_harness::{Port, Run, UrlParts, docker, required_var, unique};

use crate::daemon::{NOBODY, wait_for};
use crate::programs::INITDB_OPTIONS;
use crate::settings::FOR_TESTS;
use crate::{Programs, Server};

/// The variable that holds the shared server's URL.
pub const URL_VAR: &str = "TASKPLANE_TEST_POSTGRES_URL";

/// Autovacuum would spend much of a run on the hundreds of schemas that tests have finished with.
const NAPTIME: &str = "autovacuum_naptime";

/// The URL of the database that all tests share, for a superuser. Panics if there is none.
pub fn url() -> String {
    required_var("PostgreSQL", URL_VAR)
}

/// The URL of a new, empty database on the shared server. It lasts as long as that server.
pub fn fresh_database() -> String {
    let (url, name) = (url(), format!("taskplane_test_{}", unique()));
    // The other strategy would wait for two checkpoints of a busy server.
    let create = format!("CREATE DATABASE {name} TEMPLATE template0 STRATEGY wal_log");
    Programs::from_env().sql(&url, &create).unwrap_or_else(|error| panic!("{error}"));
    let UrlParts { scheme, credentials, address, query, .. } = UrlParts::of(&url);
    format!("{scheme}{credentials}{address}/{name}{query}")
}

/// The URL of a database that only a few other callers get. PostgreSQL finds a function among all
/// those of its name, so hundreds of schemas in one database slow every new connection down.
pub fn uncrowded_database() -> String {
    const SHARERS: usize = 16;
    static URLS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut urls = URLS.lock().unwrap_or_else(PoisonError::into_inner);
    if urls.is_empty() {
        *urls = vec![fresh_database(); SHARERS];
    }
    urls.remove(0)
}

/// The server at [`url`], as `cargo xtask test` holds it. Dropping it removes it and its data.
#[derive(Debug)]
pub struct SharedServer(Host);

#[derive(Debug)]
enum Host {
    Container { name: String, port: Port },
    Process(Server),
}

impl SharedServer {
    /// Starts it as a child process, and waits until it is ready.
    pub fn as_process(programs: &Programs, run: &Run) -> io::Result<Self> {
        Ok(Self(Host::Process(Server::builder().setting(NAPTIME, "1d").launch(programs, run)?)))
    }

    /// Starts it in an image that has `sh`, `initdb` and `postgres` on its `PATH`, and waits until it
    /// is ready.
    pub fn in_docker(image: &str, programs: &Programs, run: &Run) -> io::Result<Self> {
        let (name, port) = (format!("taskplane-postgres-{}", unique()), Port::reserve()?);
        let script = format!(
            "initdb {INITDB_OPTIONS} /tmp/data && echo host all all all trust >/tmp/data/pg_hba.conf \
             && exec postgres -D /tmp/data -h '*' -k '' -c {NAPTIME}=1d -c {}",
            FOR_TESTS.join(" -c ")
        );
        let (label, user) = (run.label(), format!("{NOBODY}:{NOBODY}"));
        let publish = format!("127.0.0.1:{}:5432", port.number);
        let server = Self(Host::Container { name: name.clone(), port });
        let mut create = vec!["run", "--detach", "--name", &name, "--label", &label];
        create.extend(["--publish", &publish, "--user", &user, "--shm-size", "1g"]);
        // A container's own file system is slow to make the many files of a schema.
        create.extend(["--tmpfs", "/tmp:mode=1777"]);
        docker(&[&create[..], &["--entrypoint", "sh", image, "-c", &script]].concat())?;

        let mut attempts = 0;
        let is_running = || docker(&["inspect", "--format", "{{.State.Running}}", &name]);
        let ready = wait_for(|| {
            attempts += 1;
            // Asking Docker is slow, so not every time.
            if attempts % 50 == 0 && is_running()? == "false" {
                return Ok(Err(io::Error::other("the container has stopped")));
            }
            programs.sql(&server.url(), "SELECT").map(Ok)
        });
        if let Err(error) = ready.flatten() {
            let log = Command::new("docker").args(["logs", &name]).output()?.stderr;
            let log = String::from_utf8_lossy(&log);
            return Err(io::Error::other(format!("PostgreSQL did not start: {error}\n{log}")));
        }
        Ok(server)
    }

    /// The value for [`URL_VAR`].
    pub fn url(&self) -> String {
        match &self.0 {
            Host::Container { port, .. } => Server::builder().url(port.number),
            Host::Process(server) => server.url(),
        }
    }
}

impl Drop for SharedServer {
    fn drop(&mut self) {
        if let Host::Container { name, .. } = &self.0
            && let Err(error) = docker(&["rm", "--force", "--volumes", name])
        {
            eprintln!("could not remove a PostgreSQL server: {error}");
        }
    }
}
