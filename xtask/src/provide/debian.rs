//! Debian's `nats-server`, unpacked under `target/` without touching the system.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The binary of a Debian suite, fetched on first use from the mirror that apt already uses.
pub(super) fn fetch(sh: &Shell, suite: &str) -> Result<PathBuf> {
    let folder = sh.create_dir(crate::target_dir(sh).join("nats").join(suite))?;
    let binary = folder.join("nats-server");
    if binary.exists() {
        return Ok(binary);
    }
    let mirror = mirror(sh)?;
    eprintln!("NATS: fetching the nats-server of Debian {suite}");

    let scratch = sh.create_dir(folder.join(format!("scratch-{}", std::process::id())))?;
    let unpacked = {
        let _inside = sh.push_dir(&scratch);
        unpack(sh, &mirror, suite)
    };
    // The rename makes the binary appear whole or not at all.
    let placed = unpacked.and_then(|unpacked| Ok(std::fs::rename(unpacked, &binary)?));
    sh.remove_path(scratch)?;
    placed.map(|()| binary)
}

fn mirror(sh: &Shell) -> Result<String> {
    let system = sh.read_file("/etc/os-release").unwrap_or_default();
    ensure!(system.lines().any(|line| line == "ID=debian"), "this system is not Debian");
    let codename = system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let format = "$(RELEASE) $(REPO_URI)";
    let sources = cmd!(sh, "apt-get indextargets --no-release-info --format {format}").read()?;
    let is_debians = |release: &str| {
        Some(release) == codename || ["stable", "testing", "unstable", "sid"].contains(&release)
    };
    // Other vendors name their suites as Debian does, but seldom their folder.
    let candidates = sources.lines().filter_map(|line| line.split_once(' '));
    let mirror = candidates
        .filter(|(release, _)| is_debians(release))
        .min_by_key(|(release, uri)| (!uri.ends_with("/debian/"), Some(*release) != codename));
    Ok(mirror.context("apt's configuration names no Debian mirror")?.1.to_owned())
}

/// Downloads and unpacks the package in the current folder, and returns its binary.
fn unpack(sh: &Shell, mirror: &str, suite: &str) -> Result<PathBuf> {
    let here = sh.current_dir();
    for folder in ["parts", "lists/partial", "cache"] {
        sh.create_dir(folder)?;
    }
    sh.write_file("sources.list", format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"))?;
    // The system's hooks would refresh the system's caches.
    let config = format!(
        r#"#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear Acquire::IndexTargets::deb::DEP-11;
Acquire::Languages "none";
Dir::Etc::SourceList "{0}/sources.list";
Dir::Etc::SourceParts "{0}/parts";
Dir::State::Lists "{0}/lists";
Dir::Cache "{0}/cache";
"#,
        here.display()
    );
    sh.write_file("apt.conf", config)?;
    for action in [["update", "--error-on=any"], ["download", &format!("nats-server/{suite}")]] {
        let apt = cmd!(sh, "apt-get -qq -c apt.conf {action...}").ignore_status().output()?;
        ensure!(apt.status.success(), "apt-get: {}", String::from_utf8_lossy(&apt.stderr).trim());
    }

    let files = sh.read_dir(".")?;
    let package = files.iter().find(|file| file.extension().is_some_and(|end| end == "deb"));
    let package = package.context("apt-get downloaded no package")?;
    cmd!(sh, "dpkg-deb --extract {package} root").quiet().run()?;
    let places = ["root/usr/sbin/nats-server", "root/usr/bin/nats-server"].map(|to| here.join(to));
    places.into_iter().find(|binary| binary.exists()).context("the package has no nats-server")
}
