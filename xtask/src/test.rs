//! `cargo xtask test`: every test and doctest, with NATS and PostgreSQL.

use std::io::IsTerminal;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::provide::{Request, Servers};
use crate::recap::Recap;
use crate::supervise::Supervisor;

const THREADS_VAR: &str = "RUST_TEST_THREADS";

pub(crate) fn run(sh: &Shell, args: &[&str]) -> Result<()> {
    let (request, args) = plan(args)?;
    // Some tests run examples, which cargo leaves out once it is given a filter or a target.
    if args.contains(&"--workspace") {
        crate::cargo(sh).args(["build", "--workspace", "--all-features", "--examples"]).run()?;
    }
    let supervisor = Supervisor::new()?;
    let mut servers = Servers::new();
    servers.share_nats(sh, &supervisor, &request)?;
    servers.share_postgres(sh, &supervisor, request.no_docker)?;

    eprintln!("$ cargo {}", args.join(" "));
    let mut cargo = Command::from(crate::cargo(sh).args(args));
    if std::env::var_os(THREADS_VAR).is_none() {
        cargo.env(THREADS_VAR, threads().to_string());
    }
    let (recap, pipe) = Recap::start()?;
    // A terminal keeps its colours and its progress.
    if std::io::stdout().is_terminal() {
        drop(pipe);
    } else {
        cargo.stdout(pipe);
    }
    let status = supervisor.run(servers.pass_to(&mut cargo));
    drop(cargo);
    // Also after Ctrl-C.
    print!("{}", recap.finish());
    ensure!(status?.success(), "`cargo test` failed");
    Ok(())
}

/// Many tests wait for a lease or a TTL, so a small machine runs more than one for each core.
fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).max(6)
}

/// Which server the arguments ask for, and the arguments for cargo.
fn plan<'a>(args: &[&'a str]) -> Result<(Request, Vec<&'a str>)> {
    let mut request = Request::default();
    let mut for_cargo = Vec::new();
    let mut args = args.iter().copied();
    while let Some(arg) = args.next().filter(|arg| *arg != "--") {
        match (arg, arg.strip_prefix("--nats=")) {
            ("--no-docker", _) => request.no_docker = true,
            ("--nats", _) => {
                request.nats_url = Some(args.next().context("--nats needs a URL")?.into())
            }
            (_, Some(url)) => request.nats_url = Some(url.into()),
            _ => for_cargo.push(arg),
        }
    }
    let for_tests: Vec<&str> = args.collect();

    let has = |flag: &str| for_cargo.iter().any(|arg| arg.split('=').next() == Some(flag));
    let whole = !has("--package") && !for_cargo.iter().any(|arg| arg.starts_with("-p"));
    let defaults = [("--workspace", whole), ("--all-features", true), ("--no-fail-fast", true)];
    let mut all = vec!["test"];
    all.extend(defaults.iter().filter(|(flag, on)| *on && !has(flag)).map(|(flag, _)| flag));
    all.extend(&for_cargo);
    all.push("--");
    // So a doctest that is marked `ignore` runs too. Code that cannot compile goes in a `text` block.
    if !for_tests.iter().any(|arg| arg.ends_with("-ignored")) {
        all.extend(["--include-ignored", "--skip", crate::browser::TESTS]);
    }
    all.extend(for_tests);
    Ok((request, all))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(args: &[&str]) -> String {
        plan(args).unwrap().1.join(" ")
    }

    #[test]
    fn by_default_ignored_tests_and_doctests_run() {
        let expected = "test --workspace --all-features --no-fail-fast \
             -- --include-ignored --skip in_chromium::";
        assert_eq!(line(&[]), expected);
    }

    #[test]
    fn arguments_that_are_not_ours_go_to_cargo() {
        let args = ["-p", "a", "--nats", "b:1", "--lib", "--no-docker", "c", "--", "--exact"];
        let expected = "test --all-features --no-fail-fast -p a --lib c \
             -- --include-ignored --skip in_chromium:: --exact";
        assert_eq!(line(&args), expected);
        let (request, _) = plan(&args).unwrap();
        assert_eq!((request.nats_url.as_deref(), request.no_docker), (Some("b:1"), true));
    }
}
