//! Finding the programs that cargo has built beside the tests.

use tokio::process::Command;

/// A command that runs the example `name`, and whose process is killed when it is dropped.
pub(crate) fn example(name: &str) -> Command {
    let tests = std::env::current_exe().unwrap();
    let path = tests.parent().unwrap().with_file_name("examples").join(name);
    assert!(path.exists(), "{path:?} is missing: add `--examples` to the `cargo test` command");
    let mut command = Command::new(path);
    command.kill_on_drop(true);
    command
}
