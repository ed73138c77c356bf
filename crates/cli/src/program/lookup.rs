//! Finding out at start, and not at each attempt, that a program cannot be run.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};

pub(super) fn check(name: &OsStr) -> Result<()> {
    let path = if name.as_bytes().contains(&b'/') { PathBuf::from(name) } else { search(name)? };
    check_executable(&path)?;
    let Some(line) = interpreter_line(&path) else { return Ok(()) };
    ensure!(!line.ends_with(b"\r"), "its #! line ends in CRLF; save it with Unix line endings");
    let word = line.trim_ascii().split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let interpreter = Path::new(OsStr::from_bytes(word));
    check_executable(interpreter)
        .with_context(|| format!("its #! line names {}", interpreter.display()))
}

fn search(name: &OsStr) -> Result<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join(name));
    match candidates.find(|path| check_executable(path).is_ok()) {
        Some(path) => Ok(path),
        None if Path::new(name).is_file() => {
            bail!("it is not on PATH; for the file here, write ./{}", name.display())
        }
        None if name.as_bytes().contains(&b' ') => {
            bail!("it is not on PATH; give the program and each argument as separate words")
        }
        None => bail!("it is not on PATH"),
    }
}

fn check_executable(path: &Path) -> Result<()> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    ensure!(
        access(path, Access::EXEC_OK).is_ok(),
        "it is not executable; use chmod +x, or name its interpreter first"
    );
    Ok(())
}

/// What follows `#!` on a script's first line.
fn interpreter_line(script: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next().map(Vec::from)
}
