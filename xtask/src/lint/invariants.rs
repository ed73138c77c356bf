//! Every invariant names tests, and they exist.

use std::collections::BTreeSet;

use anyhow::Result;
use xshell::Shell;

pub(super) fn check(sh: &Shell) -> Result<()> {
    let tests = super::test_names::in_workspace(sh)?;
    super::report(&problems(&sh.read_file("INVARIANTS.md")?, &tests))
}

fn problems(document: &str, tests: &BTreeSet<String>) -> Vec<String> {
    let document = format!("\n{document}");
    let sections = document.split("\n## ").skip(1);
    let invariants: Vec<&str> =
        sections.filter(|section| section.starts_with(|c: char| c.is_ascii_digit())).collect();
    if invariants.is_empty() {
        return vec!["there is no numbered `## ` section".to_owned()];
    }

    let mut problems = Vec::new();
    for section in invariants {
        let title = section.lines().next().unwrap_or_default();
        let named: Vec<&str> = section.lines().filter_map(named_test).collect();
        if named.is_empty() {
            problems.push(format!("\"{title}\" names no test"));
        }
        let missing = named.into_iter().filter(|name| !tests.contains(*name));
        problems
            .extend(missing.map(|name| format!("\"{title}\" names `{name}`, which is no test")));
    }
    problems
}

fn named_test(line: &str) -> Option<&str> {
    line.trim_start().strip_prefix(['-', '*'])?.strip_prefix(" `")?.split('`').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invariant_without_a_real_test_is_a_problem() {
        let document = "## 1. Good\n- `real`: why\n## 2. Bare\n`real`\n## 3. Stale\n- `real`\n\
                        * `gone`\n## Notes\n- `anything`";
        assert_eq!(
            problems(document, &["real".to_owned()].into()),
            ["\"2. Bare\" names no test", "\"3. Stale\" names `gone`, which is no test"]
        );
        assert_eq!(problems("# Invariants", &BTreeSet::new()).len(), 1);
    }
}
