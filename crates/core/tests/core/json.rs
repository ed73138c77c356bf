use std::collections::BTreeMap;

use taskplane_core::{Json, MessageId};

use crate::samples::json;

fn digest(payload: &str) -> MessageId {
    MessageId::digest(&"mail.send".parse().unwrap(), &json(payload))
}

#[test]
fn white_space_goes_between_tokens_and_stays_inside_strings() {
    let text = " {\n\t\"a b\" : [ 1 , \"\\\" \\\\\" , \" \" ]\r\n} ";
    assert_eq!(json(text).as_str(), r#"{"a b":[1,"\" \\"," "]}"#);
    assert_eq!(json(text).size(), json(text).to_string().len());
}

#[test]
fn numbers_keep_every_digit() {
    for number in ["123456789012345678901234567890", "0.10000000000000000001", "1e400", "-0"] {
        assert_eq!(serde_json::to_string(&json(number)).unwrap(), number);
    }
    assert_eq!(Json::encode(&u128::MAX).unwrap().decode(), Ok(u128::MAX));
}

#[test]
fn what_is_not_one_json_value_is_refused() {
    for bad in ["", " ", "1 2", "{", "[1,]", "NaN", "'a'", "\"\n\""] {
        assert_eq!(Json::parse(bad).expect_err(bad).what(), "JSON");
    }
    assert!(Json::encode(&BTreeMap::from([((1, 2), 3)])).is_err());
    assert!(json("1").decode::<String>().is_err());
}

#[test]
fn nesting_is_bounded_and_brackets_in_strings_do_not_count() {
    let nested = |depth| "[".repeat(depth) + r#""[{""# + &"]".repeat(depth);
    assert!(json(&nested(Json::MAX_DEPTH)).decode::<serde_json::Value>().is_ok());
    for depth in [Json::MAX_DEPTH + 1, 100_000] {
        assert!(Json::parse(&nested(depth)).unwrap_err().to_string().contains("deeper than 100"));
    }
}

#[test]
fn debug_shows_no_data() {
    assert_eq!(format!("{:?}", json(r#""secret""#)), "Json(8 bytes)");
}

#[test]
fn a_digest_ignores_key_order_white_space_and_escapes() {
    assert_eq!(
        digest(r#"{"a":[{"x":1,"y":"é"}],"b":null}"#),
        digest(r#"{ "b": null, "\u0061": [ { "y": "\u00e9", "x": 1 } ] }"#)
    );
}

#[test]
fn a_digest_tells_apart_whatever_a_handler_could() {
    let payloads = [
        "18446744073709551616",
        "18446744073709551617",
        "0.10000000000000000001",
        "0.1",
        "1",
        "1.0",
        r#""1""#,
        "null",
        r#""null""#,
        "[]",
        "{}",
        "[[]]",
        "[1,2]",
        "[2,1]",
        "[12]",
        "[[1],2]",
        "[[1,2]]",
        r#"["a","b"]"#,
        r#"["ab"]"#,
        r#"{"a":"b"}"#,
        r#"{"a":null}"#,
        r#""a b""#,
        r#""ab""#,
        r#""\ud800""#,
        r#""\ud801""#,
    ];
    let mut seen = BTreeMap::new();
    for payload in payloads {
        assert_eq!(seen.insert(digest(payload), payload), None, "{payload}");
    }
    assert_ne!(MessageId::digest(&"other".parse().unwrap(), &json("1")), digest("1"));
}

/// Digests are stored with keys: another value here turns replays into conflicts after an upgrade.
#[test]
fn a_digest_is_the_same_in_every_release() {
    assert_eq!(
        digest(r#"{"to":"é","n":[1.50,null]}"#).as_str(),
        "47115c3c67062c2283230c47591bcf6a"
    );
}
