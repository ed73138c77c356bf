//! `cargo xtask package`: packages every published crate, and uses the packages as a user would.
//!
//! The packages are verified here and not by `cargo package`. That caches a sibling crate by its
//! version, so a second run would build against the first run's sources.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace::{self, Package};

/// What the README says that its program prints.
const README_OUTPUT: &str = "2 words";

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let mut packages = workspace::packages(sh)?;
    packages.retain(Package::is_published);
    let selection = packages.iter().flat_map(|package| ["--package", &package.name]);
    crate::cargo(sh).args(["package", "--no-verify", "--allow-dirty"]).args(selection).run()?;

    let target = crate::target_dir(sh);
    let (readme, lock) = (sh.read_file("README.md")?, sh.read_file("Cargo.lock")?);
    // Outside the checkout, where a file that a package lacks cannot be found by accident.
    let outside = sh.create_temp_dir()?;
    let _inside = sh.push_dir(outside.path());
    let _target = sh.push_env("CARGO_TARGET_DIR", target.join("package-build"));

    let mut patches = String::from("[patch.crates-io]\n");
    let mut folders = Vec::new();
    for package in &packages {
        let folder = unpack(sh, &target, package)?;
        patches += &format!("{} = {{ path = '{}' }}\n", package.name, folder.display());
        folders.push(folder);
    }
    sh.write_file(".cargo/config.toml", patches)?;

    for (package, folder) in packages.iter().zip(folders) {
        let _inside = sh.push_dir(folder);
        for features in feature_sets(package) {
            eprintln!("package: building {} with features [{features}]", package.name);
            let build = ["build", "--quiet", "--no-default-features", "--features", &features];
            crate::cargo(sh).args(build).quiet().run()?;
        }
    }
    run_readme_program(sh, &readme, &lock)?;
    eprintln!("package: {} crates are in {}", packages.len(), target.join("package").display());
    Ok(())
}

fn unpack(sh: &Shell, target: &Path, package: &Package) -> Result<PathBuf> {
    let stem = format!("{}-{}", package.name, package.version);
    let archive = target.join("package").join(format!("{stem}.crate"));
    cmd!(sh, "tar -xzmf {archive}").quiet().run()?;
    let folder = sh.current_dir().join(stem);
    for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
        ensure!(folder.join(file).is_file(), "the package {} has no {file}", package.name);
    }
    Ok(folder)
}

/// None, each alone, and all together.
fn feature_sets(package: &Package) -> Vec<String> {
    let features: Vec<&str> = package.features.keys().map(String::as_str).collect();
    let mut sets = vec![String::new()];
    sets.extend(features.iter().map(|feature| feature.to_string()));
    sets.extend((features.len() > 1).then(|| features.join(",")));
    sets
}

fn run_readme_program(sh: &Shell, readme: &str, lock: &str) -> Result<()> {
    let manifest = r#"[package]
name = "readme"
edition = "2024"

[dependencies]
serde = { version = "1", features = ["derive"] }
taskplane = "*"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
"#;
    let _inside = sh.push_dir(sh.create_dir("readme")?);
    sh.write_file("Cargo.toml", manifest)?;
    sh.write_file("Cargo.lock", lock)?;
    sh.write_file("src/main.rs", first_program(readme).context("the README has no program")?)?;
    eprintln!("package: running the README's program on the packages");
    let printed = crate::cargo(sh).args(["run", "--quiet"]).quiet().read()?;
    ensure!(printed == README_OUTPUT, "it printed {printed:?}, not {README_OUTPUT:?}");
    Ok(())
}

fn first_program(markdown: &str) -> Option<&str> {
    Some(markdown.split_once("```rust\n")?.1.split_once("```")?.0)
}
