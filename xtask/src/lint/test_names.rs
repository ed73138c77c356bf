//! The names of the workspace's tests, read from its source.
//!
//! A test is a `fn` with a test attribute, or a `fn` that a suite macro lists as a case. A suite
//! macro has `suite` in its name, or a test attribute in its definition.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use xshell::Shell;

pub(super) fn in_workspace(sh: &Shell) -> Result<BTreeSet<String>> {
    let mut found = Found::default();
    for folder in ["crates", "xtask"] {
        found.read(sh, Path::new(folder))?;
    }
    Ok(found.into_tests())
}

#[derive(Default)]
struct Found {
    tests: BTreeSet<String>,
    functions: BTreeSet<String>,
    /// Macros whose definitions have a test attribute.
    suites: BTreeSet<String>,
    /// Bare words, each with a macro in whose definition or call it stands.
    listed: Vec<(String, String)>,
}

impl Found {
    fn read(&mut self, sh: &Shell, folder: &Path) -> Result<()> {
        for path in sh.read_dir(folder)? {
            if path.is_dir() && !path.ends_with("target") && !path.ends_with("node_modules") {
                self.read(sh, &path)?;
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let tokens = sh.read_file(&path)?.parse();
                self.scan(tokens.map_err(|error| anyhow!("{}: {error}", path.display()))?, &[]);
            }
        }
        Ok(())
    }

    /// `within` names the macros around `tokens`.
    fn scan(&mut self, tokens: TokenStream, within: &[&str]) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let words: Vec<String> = tokens.iter().map(word).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let mut after_test_attribute = false;
        for (at, token) in tokens.iter().enumerate() {
            match (token, &words[..at]) {
                (TokenTree::Group(group), [.., "#"]) => {
                    after_test_attribute |= is_test_attribute(group.stream());
                }
                (TokenTree::Group(group), [.., "macro_rules", "!", name] | [.., name, "!"]) => {
                    self.scan(group.stream(), &[within, &[name]].concat());
                }
                (TokenTree::Group(group), _) => self.scan(group.stream(), within),
                (_, [.., "fn"]) => {
                    self.functions.insert(words[at].into());
                    if std::mem::take(&mut after_test_attribute) {
                        self.tests.insert(words[at].into());
                        self.suites.extend(within.iter().map(|name| name.to_string()));
                    }
                }
                (TokenTree::Ident(_), _) if !matches!(words.get(at + 1), Some(&"(")) => {
                    self.listed
                        .extend(within.iter().map(|name| (words[at].into(), (*name).into())));
                }
                _ => {}
            }
        }
    }

    fn into_tests(mut self) -> BTreeSet<String> {
        // `proptest!` holds whole tests, and the other words in it are no cases.
        self.suites.remove("proptest");
        // What stands after `fn` in a macro that makes tests.
        self.tests.remove("$");
        for (word, name) in self.listed {
            if (name.contains("suite") || self.suites.contains(&name))
                && self.functions.contains(&word)
            {
                self.tests.insert(word);
            }
        }
        self.tests
    }
}

fn word(token: &TokenTree) -> String {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Parenthesis => "(".into(),
        TokenTree::Group(_) => String::new(),
        other => other.to_string(),
    }
}

/// Whether this is `test`, or a path that ends in it, with or without arguments.
fn is_test_attribute(attribute: TokenStream) -> bool {
    let words = attribute.into_iter().map(|token| word(&token));
    words.take_while(|word| word != "(" && word != "=").last().is_some_and(|word| word == "test")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tests_and_listed_cases_count() {
        let source = r##"
            #[test] fn plain() { let _ = "#[test] fn quoted() {}"; }
            #[tokio::test(start_paused = true)] #[ignore = "slow"] async fn paused() {}
            proptest! { #[test] fn property(x in 0..1) { let _ = helper; } }
            // #[test] fn commented() {}
            #[cfg(test)] fn helper() {}
            macro_rules! store_suite { () => { expand! { group { case undefined } helper() } } }
            macro_rules! each { ($($case:ident)*) => { $(#[test] fn $case() {})* } }
            each!(other_case);
            pub async fn case() {}
            pub async fn other_case() {}
            pub async fn unlisted() {}
        "##;
        let mut found = Found::default();
        found.scan(source.parse().unwrap(), &[]);
        let expected = ["case", "other_case", "paused", "plain", "property"];
        assert_eq!(Vec::from_iter(found.into_tests()), expected);
    }
}
