//! The checksum example, run as a user would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Output;

use tempfile::TempDir;

use crate::programs::example;

/// `sha256("abc")`, from FIPS 180-2.
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn tree(files: usize) -> TempDir {
    let dir = TempDir::new().unwrap();
    std::fs::create_dir(dir.path().join("many")).unwrap();
    for n in 0..files {
        std::fs::write(dir.path().join(format!("many/{n}")), n.to_string()).unwrap();
    }
    dir
}

async fn checksum(dir: &Path, args: &[&str]) -> Output {
    example("checksum").current_dir(dir).arg(".").args(args).output().await.unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[tokio::test]
async fn the_checksum_example_prints_sorted_lines_with_the_escapes_of_sha256sum() {
    let dir = tree(0);
    for name in [&b"z"[..], b"many/a b", b"back\\slash", b"line\nfeed"] {
        std::fs::write(dir.path().join(OsStr::from_bytes(name)), "abc").unwrap();
    }
    std::os::unix::fs::symlink("z", dir.path().join("link")).unwrap();

    let output = checksum(dir.path(), &[]).await;
    let expected = format!(
        "\\{ABC}  ./back\\\\slash\n\\{ABC}  ./line\\nfeed\n{ABC}  ./many/a b\n{ABC}  ./z\n"
    );
    assert_eq!(text(&output.stdout), expected);
    assert_eq!(text(&output.stderr), "4 hashed, 0 replayed, 0 failed\n");
    assert!(output.status.success());
}

/// Root reads a file whatever its mode, but nobody opens a path longer than the kernel allows.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_checksum_example_reports_an_unreadable_file_and_finishes_the_rest() {
    let dir = tree(3);
    let (near, far) =
        (dir.path().join("near"), dir.path().join(vec!["d".repeat(199); 20].join("/")));
    std::fs::create_dir(&near).unwrap();
    std::fs::write(near.join("f".repeat(250)), "abc").unwrap();
    std::fs::create_dir_all(&far).unwrap();
    std::fs::rename(&near, far.join("x")).unwrap();

    let output = checksum(dir.path(), &[]).await;
    assert_eq!(text(&output.stdout).lines().count(), 3);
    let stderr = text(&output.stderr);
    assert!(
        stderr.contains("ffff") && stderr.contains("3 hashed, 0 replayed, 1 failed"),
        "{stderr}"
    );
    assert_eq!(output.status.code(), Some(1));
}

#[cfg(feature = "jetstream")]
#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn the_checksum_example_killed_on_nats_carries_on_and_agrees_with_memory() {
    use taskplane::{Runtime, TaskStore, jetstream::JetStreamTaskStore};
    use taskplane::{TaskFilter, TaskState};
    const FILES: usize = 1500;

    let (dir, server) = (tree(FILES), taskplane_nats_harness::Server::start());
    let url = server.url();
    let _streams = Runtime::connect(&url).await.unwrap();
    let store = JetStreamTaskStore::connect(&url).await.unwrap();
    let completed = TaskFilter::default().with_state(TaskState::Completed);

    let mut command = example("checksum");
    command.current_dir(dir.path()).args([".", "--nats", &url]).stdout(std::process::Stdio::null());
    let mut first = command.spawn().unwrap();
    let some_done = async || store.count(&completed).await.unwrap() >= 100;
    taskplane_testkit::eventually("some files to be hashed", some_done).await;
    first.kill().await.unwrap();
    let before = store.count(&completed).await.unwrap();

    let second = checksum(dir.path(), &["--nats", &url]).await;
    let summary = text(&second.stderr);
    assert!(second.status.success(), "{summary}");
    let replayed: u64 = summary.split(' ').nth(2).unwrap().parse().unwrap();
    assert!(replayed >= before, "{before} were done, but: {summary}");
    assert_eq!(store.count(&completed).await.unwrap(), FILES as u64, "a file was hashed twice");
    assert_eq!(second.stdout, checksum(dir.path(), &[]).await.stdout);
}
