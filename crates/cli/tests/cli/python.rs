//! Python: the example of a Rust producer, the package's own tests, and its guide.

use std::process::Command;
use std::time::Duration;

use crate::rig::{Process, Rig, eventually};

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");

#[path = "../../examples/report_producer.rs"]
#[expect(dead_code, reason = "the example's `main` reads the environment")]
mod producer;

#[tokio::test(flavor = "multi_thread")]
async fn a_rust_producer_follows_a_python_task_and_gets_a_typed_result() {
    let rig = Rig::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/render_report.py");
    let mut worker = rig.command("worker --task python::reports.render -- python3");
    let _worker = Process::start(worker.arg(script));

    let (runtime, mut shown) = (rig.runtime().await, Vec::new());
    let produced = producer::produce(&runtime, |line| shown.push(line));
    tokio::time::timeout(Duration::from_secs(60), produced).await.unwrap().unwrap();
    let progress = [r#""attempt 1""#, r#"{"done":1,"of":2}"#, r#"{"done":2,"of":2}"#];
    assert_eq!(
        shown,
        [&["submitted", "started"][..], &progress, &["completed", "March: 20.00"]].concat()
    );

    rig.run("submit python::reports.render {} --wait").exits(1, "bad request: KeyError");
}

/// Runs to its end, however long that takes, and gives what it printed.
#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn unittest(module: &str) {
    stdout_of(
        Command::new("python3")
            .args(["-B", "-m", "unittest", module])
            .current_dir(format!("{PACKAGE}/tests"))
            .env("PYTHONPATH", format!("{PACKAGE}/src"))
            .env("TASKPLANE_COMMAND", env!("CARGO_BIN_EXE_taskplane")),
    );
}

#[test]
fn the_python_package_runs_handlers_and_workflows() {
    unittest("test_handlers");
}

#[test]
fn the_python_clients_submit_once_and_follow_events_across_restarts() {
    unittest("test_clients");
}

#[test]
#[ignore = "pip needs a package index: run cargo xtask test"]
fn the_python_guide_runs_as_written_in_a_clean_virtual_environment() {
    let rig = Rig::new();
    let guide = std::fs::read_to_string(format!("{PACKAGE}/../../../docs/PYTHON.md")).unwrap();
    let blocks = |language: &str| -> Vec<&str> {
        guide.split("```").filter_map(|block| block.strip_prefix(language)).collect()
    };
    for program in blocks("python\n") {
        rig.write(program.lines().next().unwrap().strip_prefix("# ").unwrap(), program);
    }
    stdout_of(Command::new("python3").args(["-m", "venv"]).arg(rig.path(".venv")));
    stdout_of(Command::new(rig.path(".venv/bin/pip")).args(["install", PACKAGE]));
    let path = format!("{}:{}", rig.path(".venv/bin").display(), std::env::var("PATH").unwrap());

    let transcript = blocks("console\n").concat();
    let mut commands = transcript.split("$ ").skip(1).map(|it| it.split_once('\n').unwrap());
    let start = |line: &str, address: &str| {
        let mut command = match line.split_once(' ').unwrap() {
            ("taskplane", words) => rig.command(words.trim_end_matches(" &")),
            (program, file) => {
                let mut command = Command::new(program);
                command.arg(file).current_dir(rig.path("."));
                command
            }
        };
        command.env("PATH", &path).env("TASKPLANE_LISTEN", address).env_remove("PYTHONPATH");
        Process::start(&mut command)
    };
    let server = start(commands.next().unwrap().0, "127.0.0.1:0");
    let address = eventually("the address", || {
        Some(server.stderr().split_once("http://")?.1.split_once("/\n")?.0.to_owned())
    });
    let (workers, clients): (Vec<_>, Vec<_>) = commands.partition(|(line, _)| line.ends_with(" &"));
    let _workers = Vec::from_iter(workers.iter().map(|(line, _)| start(line, &address)));
    assert_eq!(clients.len(), 4);
    for (line, printed) in clients {
        assert_eq!(start(line, &address).wait().ok().stdout, printed);
    }
}
