//! The types, lints and format of the dashboard's JavaScript and CSS.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// From conda-forge. The versions are fixed, since each release brings new lints.
const PACKAGES: [&str; 2] = ["typescript=5.9", "biome=2.4"];

pub(super) fn check(sh: &Shell) -> Result<()> {
    let _path = tools(sh)?;
    let _inside = sh.push_dir("crates/http");
    let types = cmd!(sh, "tsc --project .").run();
    cmd!(sh, "biome check --error-on-warnings").run()?;
    Ok(types?)
}

/// Puts the tools on `PATH` for as long as the answer lives. With micromamba they are installed
/// under `target/` on first use; without it, they must be on `PATH` already.
fn tools(sh: &Shell) -> Result<Vec<xshell::PushEnv<'_>>> {
    if cmd!(sh, "micromamba --version").read().is_err() {
        for tool in ["tsc", "biome"] {
            cmd!(sh, "{tool} --version").read().with_context(|| {
                format!(
                    "put micromamba on PATH, or else the programs of {}",
                    PACKAGES.join(" and ")
                )
            })?;
        }
        return Ok(Vec::new());
    }
    let prefix = crate::target_dir(sh).join("web-tools");
    let (receipt, wanted) = (prefix.join("installed"), PACKAGES.join(" "));
    if sh.read_file(&receipt).ok().as_ref() != Some(&wanted) {
        sh.remove_path(&prefix)?;
        cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge {PACKAGES...}").run()?;
        sh.write_file(receipt, wanted)?;
    }
    let path = sh.var_os("PATH").unwrap_or_default();
    let path = [prefix.join("bin")].into_iter().chain(std::env::split_paths(&path));
    Ok(vec![sh.push_env("PATH", std::env::join_paths(path)?), sh.push_env("CONDA_PREFIX", prefix)])
}
