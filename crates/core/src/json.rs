//! JSON that is carried as text.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::InvalidValue;

/// A payload, a result or the data of an event: one JSON value, on one line.
///
/// Numbers keep every digit. Clones share the text, and `Debug` shows only its size, so that users'
/// data stays out of logs.
///
/// ```
/// let json = taskplane_core::Json::parse("{ \"price\": 0.10000000000000000001 }")?;
/// assert_eq!(json.as_str(), r#"{"price":0.10000000000000000001}"#);
/// # Ok::<(), taskplane_core::InvalidValue>(())
/// ```
#[derive(Clone)]
pub struct Json(Arc<RawValue>);

impl Json {
    /// How deep arrays and objects may nest.
    pub const MAX_DEPTH: usize = 100;

    /// Checks `text` and drops the white space between its tokens.
    pub fn parse(text: &str) -> Result<Self, InvalidValue> {
        Self::from_raw(serde_json::from_str(text).map_err(invalid)?)
    }

    /// Serialises `value`. Fails for what JSON cannot hold, such as a map with struct keys.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, InvalidValue> {
        Self::from_raw(serde_json::value::to_raw_value(value).map_err(invalid)?)
    }

    /// Deserialises the value.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, InvalidValue> {
        serde_json::from_str(self.as_str()).map_err(invalid)
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// The length of the text in bytes.
    pub fn size(&self) -> usize {
        self.as_str().len()
    }

    fn from_raw(raw: Box<RawValue>) -> Result<Self, InvalidValue> {
        let (mut depth, mut spaced) = (0, false);
        for (byte, _) in mark_strings(raw.get()).filter(|(_, in_string)| !in_string) {
            match byte {
                b'[' | b'{' if depth == Self::MAX_DEPTH => {
                    return Err(invalid(format_args!("it nests deeper than {depth} levels")));
                }
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                _ => spaced |= byte.is_ascii_whitespace(),
            }
        }
        if !spaced {
            return Ok(Self(raw.into()));
        }
        let compact: Vec<u8> = mark_strings(raw.get())
            .filter_map(|(byte, in_string)| {
                (in_string || !byte.is_ascii_whitespace()).then_some(byte)
            })
            .collect();
        serde_json::from_slice::<Box<RawValue>>(&compact)
            .map(|raw| Self(raw.into()))
            .map_err(invalid)
    }

    /// SHA-256 of `prefix` and a canonical form of the value.
    pub(crate) fn digest(&self, prefix: &str) -> [u8; 32] {
        let mut hash = Sha256::new();
        hash_atom(&mut hash, b'n', prefix);
        hash_value(&mut hash, self.as_str());
        hash.finalize().into()
    }
}

fn invalid(reason: impl fmt::Display) -> InvalidValue {
    InvalidValue::new("JSON", reason.to_string())
}

/// Each byte of valid JSON, and whether it is inside a string.
fn mark_strings(text: &str) -> impl Iterator<Item = (u8, bool)> {
    let (mut in_string, mut escaped) = (false, false);
    text.bytes().map(move |byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = in_string && byte == b'\\' && !escaped;
        (byte, in_string)
    })
}

fn hash_value(hash: &mut Sha256, text: &str) {
    if text.starts_with('{')
        && let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text)
    {
        hash.update(b"{");
        for (key, value) in fields {
            hash_atom(hash, b's', &key);
            hash_value(hash, value.get());
        }
        hash.update(b"}");
    } else if text.starts_with('[')
        && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text)
    {
        hash.update(b"[");
        items.into_iter().for_each(|item| hash_value(hash, item.get()));
        hash.update(b"]");
    } else if text.starts_with('"')
        && let Ok(string) = serde_json::from_str::<String>(text)
    {
        hash_atom(hash, b's', &string);
    } else {
        // Numbers, the three literals, and text with a lone surrogate count as they are written.
        hash_atom(hash, b'r', text);
    }
}

fn hash_atom(hash: &mut Sha256, tag: u8, text: &str) {
    hash.update([tag]);
    hash.update((text.len() as u64).to_be_bytes());
    hash.update(text);
}

/// Compares the text, so the order of object keys matters.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Json {}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json({} bytes)", self.size())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl std::str::FromStr for Json {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        Self::parse(text)
    }
}

/// Writes the text as it is. Works with `serde_json` only.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// Takes the text as it is. Works with `serde_json` only.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(Box::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
