//! Which of our crates may depend on which.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// What each crate may depend on outside its tests. Names leave out the prefix `taskplane-`.
const ALLOWED: &[(&str, &[&str])] = &[
    ("core", &[]),
    ("task-store", &["core"]),
    ("broker-mem", &["core"]),
    ("snapshot-plane", &["core"]),
    ("nats-support", &["core"]),
    ("broker-jetstream", &["core", "nats-support"]),
    ("store-jetstream", &["core", "nats-support"]),
    ("snapshot-jetstream", &["core", "nats-support", "snapshot-plane"]),
    (
        "taskplane",
        &[
            "core",
            "task-store",
            "broker-mem",
            "snapshot-plane",
            "nats-support",
            "broker-jetstream",
            "store-jetstream",
            "snapshot-jetstream",
        ],
    ),
    ("testkit", &["core", "snapshot-plane"]),
    ("http", &["core", "snapshot-plane", "taskplane"]),
    ("cli", &["core", "snapshot-plane", "nats-support", "snapshot-jetstream", "taskplane", "http"]),
    ("nats-harness", &[]),
    ("xtask", &["nats-harness"]),
];

/// Crates whose users must compile neither NATS nor the runtime, by any path.
const STANDALONE: &[&str] = &["core", "task-store", "broker-mem", "snapshot-plane"];
const HEAVY: &[&str] = &["async-nats", "taskplane"];

pub(super) fn check(sh: &Shell) -> Result<()> {
    let metadata = cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("cargo listed no packages")?;
    let mut problems: Vec<String> = packages.iter().flat_map(forbidden_edges).collect();

    for name in STANDALONE {
        let tree =
            cmd!(sh, "cargo tree -p taskplane-{name} --all-features -e no-dev --prefix none");
        let tree = tree.read()?;
        let pulls_in = |heavy: &str| tree.lines().any(|line| line.split(' ').next() == Some(heavy));
        let heavy = HEAVY.iter().filter(|heavy| pulls_in(heavy));
        problems.extend(heavy.map(|heavy| format!("{name} pulls in {heavy}")));
    }
    super::report(&problems)
}

fn forbidden_edges(package: &Value) -> Vec<String> {
    let name = short_name(package);
    let Some((_, allowed)) = ALLOWED.iter().find(|(listed, _)| *listed == name) else {
        // An unpublished crate, such as the benchmarks, may use anything.
        let is_published = !package["publish"].as_array().is_some_and(Vec::is_empty);
        return Vec::from_iter(is_published.then(|| format!("{name} is missing from {}", file!())));
    };
    let dependencies = package["dependencies"].as_array().into_iter().flatten();
    dependencies
        .filter(|dependency| dependency["path"].is_string() && dependency["kind"] != "dev")
        .map(short_name)
        .filter(|dependency| !allowed.contains(dependency))
        .map(|dependency| format!("{name} may not depend on {dependency}"))
        .collect()
}

fn short_name(package: &Value) -> &str {
    let name = package["name"].as_str().unwrap_or_default();
    name.strip_prefix("taskplane-").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_store_may_know_a_broker_only_in_its_tests() {
        let store = |kind: Option<&str>| {
            let broker = json!({ "name": "taskplane-broker-mem", "path": "..", "kind": kind });
            json!({ "name": "taskplane-task-store", "dependencies": [broker] })
        };
        assert_eq!(forbidden_edges(&store(None)), ["task-store may not depend on broker-mem"]);
        assert!(forbidden_edges(&store(Some("dev"))).is_empty());
    }

    #[test]
    fn a_new_published_crate_must_be_listed() {
        assert_eq!(forbidden_edges(&json!({ "name": "taskplane-new" })).len(), 1);
        assert!(forbidden_edges(&json!({ "name": "taskplane-new", "publish": [] })).is_empty());
    }
}
