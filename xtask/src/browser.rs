//! `cargo xtask browser`: the dashboard's tests, in headless Chromium.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::supervise::Supervisor;

/// The module of the tests that need a browser.
pub(crate) const TESTS: &str = "in_chromium::";

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let driver = cmd!(sh, "chromedriver --version").read();
    driver.context("install Chromium and its driver: on Debian, chromium and chromium-driver")?;
    let screenshots = sh.create_dir(crate::target_dir(sh).join("screenshots"))?;

    // The whole workspace, so that what `cargo xtask test` has built serves here too.
    let args = "test --workspace --all-features --test http_api -- --ignored";
    let cargo = crate::cargo(sh).args(args.split(' ')).arg(TESTS);
    let mut cargo = Command::from(cargo.env("TASKPLANE_TEST_SCREENSHOTS", &screenshots));
    ensure!(Supervisor::new()?.run(&mut cargo)?.success(), "the browser tests failed");
    eprintln!("screenshots are in {}", screenshots.display());
    Ok(())
}
