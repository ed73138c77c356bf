//! The workspace's packages, as `cargo metadata` describes them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use xshell::{Shell, cmd};

#[derive(Default, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) features: BTreeMap<String, IgnoredAny>,
    pub(crate) dependencies: Vec<Dependency>,
    /// The registries that it may go to; `None` for any.
    pub(crate) publish: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    /// Set for a crate of this workspace.
    pub(crate) path: Option<PathBuf>,
    /// `dev`, `build`, or `None` for an ordinary dependency.
    pub(crate) kind: Option<String>,
}

impl Package {
    pub(crate) fn is_published(&self) -> bool {
        self.publish.as_ref().is_none_or(|registries| !registries.is_empty())
    }
}

pub(crate) fn packages(sh: &Shell) -> Result<Vec<Package>> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    let metadata = cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?;
    Ok(serde_json::from_str::<Metadata>(&metadata)?.packages)
}
