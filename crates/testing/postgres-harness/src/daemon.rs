//! Programs that refuse to run as root, and that fork.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use taskplane_harness::{Run, output, signal, unique};

/// The user and the group that run servers when tests run as root.
pub(crate) const NOBODY: u32 = 65534;

const READY_WITHIN: Duration = Duration::from_secs(120);

/// A folder that belongs to the user who runs a server. Dropping it removes it.
#[derive(Debug)]
pub(crate) struct Home {
    folder: PathBuf,
    /// `None` for the user who runs the tests.
    owner: Option<u32>,
}

impl Home {
    pub(crate) fn create(run: &Run) -> io::Result<Self> {
        let folder = run.folder().join(format!("postgres-{}", unique()));
        fs::create_dir_all(&folder)?;
        let owner = (fs::metadata(&folder)?.uid() == 0).then_some(NOBODY);
        // Whatever the umask, the owner must be able to get here.
        fs::set_permissions(run.folder(), Permissions::from_mode(0o755))?;
        chown(&folder, owner, owner)?;
        Ok(Self { folder, owner })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Writes a file that only the owner can read, as PostgreSQL demands of a key.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let file = self.path(name);
        fs::write(&file, contents)?;
        fs::set_permissions(&file, Permissions::from_mode(0o600))?;
        chown(file, self.owner, self.owner)
    }

    /// A command that runs in this folder, as its owner.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command.current_dir(&self.folder).env("LC_ALL", "C");
        command
    }

    /// Starts a server that logs to this folder, and waits until `is_ready` succeeds.
    pub(crate) fn start(
        &self,
        command: &mut Command,
        mut is_ready: impl FnMut() -> io::Result<()>,
    ) -> io::Result<Daemon> {
        let program = command.get_program().display().to_string();
        let log = File::options().create(true).append(true).open(self.path("log"))?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let failed =
            |error| io::Error::other(format!("{program} did not start: {error}\n{}", self.log()));
        let mut daemon = Daemon(child.map_err(failed)?);
        let outcome = wait_for(|| match daemon.0.try_wait()? {
            Some(status) => Ok(Err(io::Error::other(status.to_string()))),
            None => is_ready().map(Ok),
        });
        outcome.flatten().map_err(failed)?;
        Ok(daemon)
    }

    pub(crate) fn log(&self) -> String {
        let log = fs::read(self.path("log"));
        log.map_or_else(|e| format!("no log: {e}"), |log| String::from_utf8_lossy(&log).into())
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            eprintln!("could not remove {}: {error}", self.folder.display());
        }
    }
}

/// Calls `attempt` until it succeeds. At the deadline, returns its last error.
pub(crate) fn wait_for<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + READY_WITHIN;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}

/// A running server. Dropping it kills it and its children, with no warning to any of them.
#[derive(Debug)]
pub(crate) struct Daemon(Child);

impl Daemon {
    pub(crate) fn has_ended(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(Some(_)))
    }

    /// Each child of PostgreSQL leads a process group of its own, so they are found by their parent.
    fn kill(&mut self) -> io::Result<()> {
        if self.0.try_wait()?.is_some() {
            return Ok(());
        }
        // A stopped parent starts no child, and reaps none, so their ids stay theirs.
        let parent = self.0.id();
        signal("STOP", parent)?;
        let children_ended = wait_for(|| {
            let all = processes()?;
            if all.iter().any(|it| it.id == parent && !['T', 't', 'Z'].contains(&it.state)) {
                return Err(io::Error::other("it does not stop"));
            }
            let living = all.iter().filter(|it| it.parent == parent && it.state != 'Z');
            match living.map(|it| it.id.to_string()).collect::<Vec<_>>().join(" ") {
                ids if ids.is_empty() => Ok(()),
                ids => {
                    output(Command::new("sh").args(["-c", &format!("kill -s KILL {ids}")]))?;
                    Err(io::Error::other(format!("its children {ids} do not end")))
                }
            }
        });
        self.0.kill()?;
        self.0.wait()?;
        children_ended
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("could not kill the server with process id {}: {error}", self.0.id());
        }
    }
}

struct Process {
    id: u32,
    state: char,
    parent: u32,
}

impl Process {
    /// `rest` begins with the state and the parent's id.
    fn parse(id: &str, rest: &str) -> Option<Self> {
        let mut words = rest.split_whitespace();
        let state = words.next()?.chars().next()?;
        Some(Self { id: id.parse().ok()?, state, parent: words.next()?.parse().ok()? })
    }
}

/// A small Linux system has no `ps`, and other systems have no `/proc`.
fn processes() -> io::Result<Vec<Process>> {
    if !cfg!(target_os = "linux") {
        let table =
            output(Command::new("ps").args(["-A", "-o", "pid=", "-o", "state=", "-o", "ppid="]))?;
        let rows = table.lines().filter_map(|line| line.trim().split_once(' '));
        return Ok(rows.filter_map(|(id, rest)| Process::parse(id, rest)).collect());
    }
    let read = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        Process::parse(entry.file_name().to_str()?, stat.rsplit_once(')')?.1)
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(read).collect())
}
