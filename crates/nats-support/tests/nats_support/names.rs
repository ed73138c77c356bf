use proptest::prelude::*;
use taskplane_nats_support::{Namespace, escape, unescape};

proptest! {
    #[test]
    fn any_text_escapes_to_one_safe_token_and_back(text in any::<String>()) {
        let token = escape(&text);
        prop_assert!(!token.is_empty());
        prop_assert!(token.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-' | '=')));
        prop_assert_eq!(unescape(&token), Ok(text));
    }

    #[test]
    fn text_that_looks_escaped_comes_back_too(text in "[-=._%2deA]{0,6}") {
        prop_assert_eq!(unescape(&escape(&text)), Ok(text));
    }

    #[test]
    fn only_what_escape_makes_unescapes(token in prop_oneof!["[-=._%0-6a-fA]{0,6}", any::<String>()]) {
        if let Ok(text) = unescape(&token) {
            prop_assert_eq!(escape(&text), token);
        }
    }

    #[test]
    fn two_namespaces_never_share_a_stream_or_a_subject(name in "[aA_.-]{1,4}(__|_|\\.)[a_]{0,3}") {
        // Every way to split one text into a namespace and a suffix, with or without a separator.
        let mut owners = std::collections::BTreeMap::new();
        for end in 0..=name.len() {
            let Ok(namespace) = name[..end].parse::<Namespace>() else { continue };
            for suffix in (end..=name.len()).map(|start| &name[start..]) {
                for made in [namespace.stream(suffix).to_lowercase(), namespace.subject(suffix)] {
                    prop_assert_eq!(*owners.entry(made).or_insert(end), end);
                }
            }
        }
    }
}

#[test]
fn a_bad_namespace_is_refused_with_its_reason() {
    let long = "n".repeat(65);
    for (text, reason) in [
        ("", "empty"),
        (&long, "65 bytes"),
        ("Billing", "'B'"),
        ("a.b", "'.'"),
        ("a>", "'>'"),
        ("a__b", "__"),
        ("a_", "end in"),
    ] {
        let error = text.parse::<Namespace>().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
