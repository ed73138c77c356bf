//! One `nats-server`, as a container or as a process.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use taskplane_harness::{Port, Run, docker};

use crate::launcher::Launcher;

const READY_WITHIN: Duration = Duration::from_secs(60);

/// Stands in a configuration for the folder that holds the node's files, as the node sees it.
pub(crate) const FILES: &str = "@FILES@";
/// Stands in a configuration for the folder that holds the node's data.
pub(crate) const DATA: &str = "@DATA@";
/// Stands in a configuration for the address on which the node listens.
pub(crate) const HOST: &str = "@HOST@";

#[derive(Debug, Default)]
pub(crate) struct Spec<'a> {
    /// Everything but the client port.
    pub(crate) config: String,
    /// Copied into [`FILES`].
    pub(crate) files: Vec<PathBuf>,
    /// The network through which a container's client port is published.
    pub(crate) network: Option<&'a str>,
}

#[derive(Debug)]
pub(crate) struct Node {
    host: Host,
    port: Port,
    folder: PathBuf,
    running: bool,
    starts: usize,
    tls_first: bool,
}

#[derive(Debug)]
enum Host {
    Container { name: String },
    Process { binary: PathBuf, child: Option<Child> },
}

impl Node {
    /// Prepares a node without starting it.
    pub(crate) fn create(launcher: &Launcher, run: &Run, spec: &Spec<'_>) -> io::Result<Self> {
        let name = format!("taskplane-nats-{}", taskplane_harness::unique());
        let folder = run.folder().join(&name);
        let host = match launcher {
            Launcher::Docker(_) => Host::Container { name: name.clone() },
            Launcher::Process(binary) => Host::Process { binary: binary.clone(), child: None },
        };
        let tls_first = spec.config.contains("handshake_first");
        let node =
            Self { host, port: Port::reserve()?, folder, running: false, starts: 0, tls_first };
        fs::create_dir_all(&node.folder)?;
        if let Launcher::Docker(image) = launcher {
            let (label, publish) = (run.label(), format!("127.0.0.1:{0}:{0}", node.port.number));
            let mut create = vec!["create", "--name", &name, "--label", &label];
            create.extend(["--publish", &publish, "--volume", "/data"]);
            if let Some(network) = spec.network {
                // The name of a node that is away is not looked for outside.
                create.extend(["--network", network, "--dns", "127.0.0.1"]);
            }
            create.extend([image, "--config", "/files/server.conf"]);
            docker(&create)?;
        }
        node.write_files(spec)?;
        Ok(node)
    }

    /// Has the running node read these settings. It does so a moment later.
    pub(crate) fn reload(&self, spec: &Spec<'_>) -> io::Result<()> {
        self.write_files(spec)?;
        self.signal("HUP")
    }

    fn write_files(&self, spec: &Spec<'_>) -> io::Result<()> {
        for file in &spec.files {
            fs::copy(file, self.folder.join(file.file_name().unwrap_or_default()))?;
        }
        let (host, files, data) = match self.host {
            Host::Container { .. } => ("0.0.0.0", Path::new("/files"), PathBuf::from("/data")),
            Host::Process { .. } => ("127.0.0.1", &*self.folder, self.folder.join("data")),
        };
        let config = format!("listen: \"{HOST}:{}\"\n{}\n", self.port.number, spec.config)
            .replace(HOST, host)
            .replace(FILES, &files.to_string_lossy())
            .replace(DATA, &data.to_string_lossy());
        fs::write(self.folder.join("server.conf"), config)?;
        if let Some(name) = self.container() {
            // Copied, not mounted: the engine may not see this machine's temporary folder.
            docker(&["cp", &format!("{}/.", self.folder.display()), &format!("{name}:/files")])?;
        }
        Ok(())
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port.number)
    }

    pub(crate) fn container(&self) -> Option<&str> {
        match &self.host {
            Host::Container { name } => Some(name),
            Host::Process { .. } => None,
        }
    }

    pub(crate) fn process_id(&self) -> Option<u32> {
        match &self.host {
            Host::Container { .. } => None,
            Host::Process { child, .. } => child.as_ref().map(Child::id),
        }
    }

    /// Starts the node, and waits until it greets clients.
    pub(crate) fn start(&mut self) -> io::Result<()> {
        match &mut self.host {
            Host::Container { name } => drop(docker(&["start", name])?),
            Host::Process { binary, child } => {
                let log =
                    File::options().create(true).append(true).open(self.folder.join("log"))?;
                let mut command = Command::new(binary);
                command.arg("--config").arg(self.folder.join("server.conf"));
                *child = Some(
                    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?,
                );
            }
        }
        self.running = true;
        self.starts += 1;
        self.wait_until_ready()
    }

    fn wait_until_ready(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + READY_WITHIN;
        for attempt in 1.. {
            if self.greets() {
                break;
            }
            // Asking Docker is slow, so not every time.
            if Instant::now() > deadline || (attempt % 50 == 0 && self.has_exited()?) {
                return Err(io::Error::other(format!("NATS did not start:\n{}", self.log())));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Docker accepts connections before the server does, so only a greeting counts. A server that
    /// wants TLS first sends none, and its log must do.
    fn greets(&self) -> bool {
        if self.tls_first {
            return self.log().matches("Server is ready").count() >= self.starts;
        }
        let mut line = String::new();
        let read = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).and_then(|stream| {
            stream.set_read_timeout(Some(Duration::from_secs(2)))?;
            BufReader::new(stream).read_line(&mut line)
        });
        read.is_ok() && line.starts_with("INFO ")
    }

    fn has_exited(&mut self) -> io::Result<bool> {
        Ok(match &mut self.host {
            Host::Container { name } => {
                docker(&["inspect", "--format", "{{.State.Running}}", name])? == "false"
            }
            Host::Process { child: Some(child), .. } => child.try_wait()?.is_some(),
            Host::Process { child: None, .. } => true,
        })
    }

    pub(crate) fn log(&self) -> String {
        let log = match &self.host {
            Host::Container { name } => {
                Command::new("docker").args(["logs", name]).output().map(|output| output.stderr)
            }
            Host::Process { .. } => fs::read(self.folder.join("log")),
        };
        log.map_or_else(|e| format!("no log: {e}"), |log| String::from_utf8_lossy(&log).into())
    }

    /// Ends the node without warning, if it is running.
    pub(crate) fn kill(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.running) {
            return Ok(());
        }
        match &mut self.host {
            Host::Container { name } => {
                docker(&["kill", name])?;
                docker(&["wait", name])?;
            }
            Host::Process { child, .. } => {
                if let Some(mut child) = child.take() {
                    child.kill()?;
                    child.wait()?;
                }
            }
        }
        Ok(())
    }

    /// Asks the node to shut down, and waits until it has.
    pub(crate) fn stop(&mut self) -> io::Result<()> {
        self.signal("TERM")?;
        let deadline = Instant::now() + READY_WITHIN;
        while !self.has_exited()? {
            if Instant::now() > deadline {
                return Err(io::Error::other(format!("NATS did not stop:\n{}", self.log())));
            }
            thread::sleep(Duration::from_millis(100));
        }
        self.running = false;
        Ok(())
    }

    pub(crate) fn restart(&mut self) -> io::Result<()> {
        self.kill()?;
        self.start()
    }

    pub(crate) fn pause(&self) -> io::Result<()> {
        self.signal("STOP")
    }

    pub(crate) fn resume(&self) -> io::Result<()> {
        self.signal("CONT")
    }

    fn signal(&self, signal: &str) -> io::Result<()> {
        match &self.host {
            Host::Container { name } => docker(&["kill", "--signal", signal, name]).map(drop),
            Host::Process { child: Some(child), .. } => {
                taskplane_harness::signal(signal, child.id())
            }
            Host::Process { child: None, .. } => Err(io::Error::other("the server is not running")),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let stopped = match &self.host {
            Host::Container { name } => docker(&["rm", "--force", "--volumes", name]).map(drop),
            Host::Process { .. } => self.kill(),
        };
        if let Err(error) = stopped.and(fs::remove_dir_all(&self.folder)) {
            eprintln!("could not remove a NATS server: {error}");
        }
    }
}
