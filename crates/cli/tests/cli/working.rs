//! What `worker` makes of a program's input, output and exit status.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::rig::{Process, Rig, column};

/// The payload, a string without spaces or quotes, names the case to run.
fn cases(cases: &str) -> String {
    format!("case $(tr -d '\"') in {cases} esac")
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn a_program_gets_its_task_and_its_stderr_becomes_events() {
    let rig = Rig::new();
    let script = r#"echo "$TASKPLANE_TASK_ID $TASKPLANE_ATTEMPT" >&2; echo '{"n": 1}' >&2
        printf 'bad \377' >&2; cat"#;
    let _worker = rig.worker("", script);
    let task = &rig.json("submit job [1] --wait")[0];
    assert_eq!([&task["state"], &task["result"]], [&json!("completed"), &json!([1])]);

    let id = task["id"].as_str().unwrap();
    let data = json!([null, null, format!("{id} 1"), {"n": 1}, "bad \u{fffd}", null]);
    assert_eq!(column(&rig.json(&format!("events {id}")), "data"), data);
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn stdout_is_json_if_it_parses_and_else_a_string() {
    let rig = Rig::new();
    let script =
        r#"json) printf '{\n "a": 1\n}\n';; text) echo a; echo b;; bytes) printf 'a\377';;"#;
    let _worker = rig.worker("", &cases(script));
    for (case, result) in [
        ("json", r#"{"a":1}"#),
        ("text", r#""a\nb""#),
        ("bytes", "\"a\u{fffd}\""),
        ("none", "\"\""),
    ] {
        assert_eq!(rig.line(&format!("submit job {case:?} --wait")), result);
    }
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn no_shell_reads_the_arguments() {
    let rig = Rig::new();
    let _worker =
        Process::start(&mut rig.command("worker --task a --task b -- echo $HOME;* --json"));
    assert_eq!(rig.line("submit b --wait"), r#""$HOME;* --json""#);
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn exit_status_65_fails_for_good_and_any_other_retries() {
    let rig = Rig::new();
    let script = "bad) echo no such user >&2; exit 65;; crash) kill -9 $$;;
        flaky) test $TASKPLANE_ATTEMPT = 2 || exit 3;;";
    let _worker = rig.worker("", &cases(script));
    let bad = rig.run(r#"submit job "bad" --wait --json"#).exits(1, "status 65: no such user");
    assert_eq!(bad.json()[0]["attempts"], 1);
    assert_eq!(rig.json(r#"submit job "flaky" --wait"#)[0]["attempts"], 2);
    let crash = rig.run(r#"submit job "crash" --wait --attempts 1"#).exits(1, "killed by signal 9");
    assert_eq!(crash.stdout, "");
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn a_program_that_cannot_run_is_an_error_at_start() {
    let rig = Rig::new();
    rig.write("plain", "#!/bin/sh\n");
    for (name, text) in [("crlf", "#!/bin/sh\r\n"), ("orphan", "#!/no/such/python\n")] {
        rig.write(name, text);
        std::fs::set_permissions(rig.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    for (program, reason) in [
        ("no-such-program", "cannot run no-such-program: it is not on PATH"),
        ("./missing", "No such file"),
        ("plain", "write ./plain"),
        ("./plain", "not executable"),
        ("./", "not a file"),
        ("./crlf", "CRLF"),
        ("./orphan", "names /no/such/python"),
    ] {
        rig.run(&format!("worker --task job -- {program}")).exits(1, reason);
    }
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn a_large_payload_may_be_ignored_or_echoed() {
    let rig = Rig::new();
    let payload = format!("{:?}", "x".repeat(250_000));
    let _ignores = rig.worker("", "echo 1");
    let _echoes = Process::start(&mut rig.command("worker --task echo -- cat"));
    assert_eq!(rig.run_with("submit job - --wait", &payload).ok().lines(), ["1"]);
    assert_eq!(rig.run_with("submit echo - --wait", &payload).ok().lines(), [payload]);
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn output_without_end_costs_the_worker_only_that_attempt() {
    let rig = Rig::new();
    let script = "stdout) yes;; stderr) yes >&2;; line) cat /dev/zero >&2;; *) echo 1;;";
    let _worker = rig.worker("--concurrency 1", &cases(script));
    rig.run(r#"submit job "stdout" --wait"#).exits(1, "the result is too large");
    for case in ["stderr", "line"] {
        let words = format!("submit job {case:?} --wait --attempts 1 --timeout 500ms");
        rig.run(&words).exits(1, "timed out");
    }
    assert_eq!(rig.line("submit job --wait"), "1");
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn a_flood_of_stderr_is_abridged_and_keeps_its_end() {
    let rig = Rig::new();
    let _worker = rig.worker("", "seq 100000 >&2");
    let id = rig.line("submit job");
    rig.run(&format!("events {id} --follow")).ok();

    let events = rig.json(&format!("events {id}"));
    assert_eq!([&events[0]["kind"], &events[0]["first"]], [&json!("gap"), &json!(1)]);
    let data = column(&events, "data").to_string();
    assert!(data.ends_with(r#""99999","100000",null]"#), "{data}");
    assert!(events.last().unwrap()["seq"].as_u64() < Some(100_000));
}

#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn output_that_a_filter_still_holds_when_the_program_exits_is_in_the_result() {
    let rig = Rig::new();
    // The filter sees the end of its input only once the program is gone.
    let script = r#"mkfifo log; (held=$(cat log); sleep 0.2; echo "$held") & exec echo 42 > log"#;
    let _worker = rig.worker("", script);
    assert_eq!(rig.line("submit job --wait"), "42");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs NATS: run cargo xtask test"]
fn a_program_leads_a_session_and_so_has_no_terminal_to_hang_on() {
    let rig = Rig::new();
    let _worker = rig.worker("", r#"set -- $(cat /proc/$$/stat); echo $(($6 - $$))"#);
    assert_eq!(rig.line("submit job --wait"), "0");
}
