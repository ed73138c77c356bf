//! The client processes, each with its own link to the back end.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::client::Role;
use crate::plan::Plan;
use crate::target::{BackendKind, Link, Target};

pub(crate) struct Fleet {
    pub(crate) members: Vec<Member>,
    spawner: Spawner,
    /// Why clients failed. Each is a violation.
    failures: Vec<String>,
}

/// A place in the fleet, which one process after another fills.
pub(crate) struct Member {
    pub(crate) role: Role,
    /// No fault kills it, so one process of each role has to live through all the others.
    pub(crate) never_killed: bool,
    pub(crate) link: Link,
    process: Process,
}

impl Fleet {
    pub(crate) fn start(
        folder: &Path,
        plan: Plan,
        backend: BackendKind,
        target: &dyn Target,
    ) -> Result<Self> {
        let (binary, folder) = (std::env::current_exe()?, folder.to_owned());
        let mut spawner = Spawner { binary, folder, plan, backend, spawned: 0 };
        let mut members = Vec::new();
        for role in [Role::Worker, Role::Follower, Role::Producer] {
            for place in 0..Role::PROCESSES {
                let link = target.link();
                let process = spawner.spawn(role, &link)?;
                members.push(Member { role, never_killed: place == 0, link, process });
            }
        }
        Ok(Self { members, spawner, failures: Vec::new() })
    }

    /// Ends a member's process without warning.
    pub(crate) fn kill(&mut self, member: usize) -> Result<()> {
        let process = &mut self.members[member].process;
        process.child.kill()?;
        let status = process.child.wait()?;
        // A process has an exit code only if it had already ended by itself.
        self.failures.extend(status.code().map(|_| process.describe_exit(status)));
        Ok(())
    }

    /// Starts a process in the place of one that has ended.
    pub(crate) fn replace(&mut self, member: usize) -> Result<()> {
        let member = &mut self.members[member];
        member.process = self.spawner.spawn(member.role, &member.link)?;
        Ok(())
    }

    /// Starts a worker's successor, tells the worker so, and waits until it has shut down.
    pub(crate) fn replace_cleanly(&mut self, member: usize) -> Result<()> {
        let member = &mut self.members[member];
        let successor = self.spawner.spawn(member.role, &member.link)?;
        let mut old = std::mem::replace(&mut member.process, successor);
        // This fails only if it has ended by itself, which its status shows.
        drop(old.child.stdin.take().map(|mut input| input.write_all(b"\n")));
        self.failures.extend(old.wait()?);
        Ok(())
    }

    /// Records the processes that have ended by themselves, and replaces them.
    pub(crate) fn replace_exited(&mut self) -> Result<()> {
        for member in 0..self.members.len() {
            let process = &mut self.members[member].process;
            if let Some(status) = process.child.try_wait()? {
                self.failures.push(process.describe_exit(status));
                self.replace(member)?;
            }
        }
        Ok(())
    }

    /// Kills the producers for good, in the middle of their submits.
    pub(crate) fn end_load(&mut self) -> Result<()> {
        while let Some(member) = self.members.iter().position(|m| m.role == Role::Producer) {
            self.kill(member)?;
            self.members.remove(member);
        }
        Ok(())
    }

    /// Lets the producers finish their submits and signals, and end.
    pub(crate) fn finish_load(&mut self) -> Result<()> {
        self.finish_role(Role::Producer)
    }

    /// Lets every process finish what it has begun, and answers all failures of the run.
    pub(crate) fn finish(mut self) -> Result<Vec<String>> {
        // The workers must outlast the tasks that followers wait for.
        for role in [Role::Producer, Role::Follower, Role::Worker] {
            self.finish_role(role)?;
        }
        Ok(self.failures)
    }

    fn finish_role(&mut self, role: Role) -> Result<()> {
        let mut peers: Vec<_> = self.members.extract_if(.., |it| it.role == role).collect();
        peers.iter_mut().for_each(|member| drop(member.process.child.stdin.take()));
        for Member { process, .. } in &mut peers {
            self.failures.extend(process.wait()?);
        }
        Ok(())
    }
}

impl Member {
    pub(crate) fn name(&self) -> &str {
        &self.process.name
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.process.child)
    }

    /// Sends `SIGSTOP`, and waits until every thread of the process has stopped.
    pub(crate) fn freeze(&self) -> Result<()> {
        kill_process(self.pid(), Signal::STOP)?;
        // `NOWAIT` leaves the status of a process that has exited for the fleet to collect.
        let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), until)?;
        Ok(())
    }

    /// Ends a [`freeze`](Self::freeze).
    pub(crate) fn resume(&self) -> Result<()> {
        Ok(kill_process(self.pid(), Signal::CONT)?)
    }

    /// On Linux this leaves out the program's code, whose pages come and go and would hide a leak.
    pub(crate) fn resident_kib(&self) -> Result<u64> {
        let id = self.process.child.id().to_string();
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        if let Some(size) = status.lines().find_map(|line| line.strip_prefix("RssAnon:")) {
            return Ok(size.trim_end_matches("kB").trim().parse()?);
        }
        let printed = Command::new("ps").args(["-o", "rss=", "-p", &id]).output();
        let printed = printed.context("cannot run `ps`")?.stdout;
        let kib = String::from_utf8_lossy(&printed).trim().parse();
        kib.with_context(|| format!("`ps` does not tell the memory of {}", self.name()))
    }
}

struct Spawner {
    binary: PathBuf,
    folder: PathBuf,
    plan: Plan,
    backend: BackendKind,
    spawned: u32,
}

impl Spawner {
    fn spawn(&mut self, role: Role, link: &Link) -> Result<Process> {
        self.spawned += 1;
        let name = role.name(self.spawned);
        let log = self.folder.join(&name).with_extension("log");
        let child = Command::new(&self.binary)
            .arg("--folder")
            .arg(&self.folder)
            .args(["client", role.as_str(), &self.spawned.to_string()])
            .args([self.backend.as_str(), &link.address])
            .arg(serde_json::to_string(&self.plan)?)
            // Otherwise glibc keeps freed large values in its heap, and they would hide a small leak.
            .env("MALLOC_MMAP_THRESHOLD_", "131072")
            .stdin(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Process { name, log, child })
    }
}

struct Process {
    name: String,
    log: PathBuf,
    child: Child,
}

impl Process {
    /// Waits until it ends, and answers why it failed, if it did.
    fn wait(&mut self) -> Result<Option<String>> {
        let status = self.child.wait()?;
        Ok((!status.success()).then(|| self.describe_exit(status)))
    }

    fn describe_exit(&self, status: ExitStatus) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let said = log.lines().rfind(|line| line.starts_with(crate::client::FATAL_PREFIX));
        format!("{} ended with {status}; {}", self.name, said.unwrap_or("it gave no reason"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only when it has already ended.
        drop(self.child.kill());
        drop(self.child.wait());
    }
}
