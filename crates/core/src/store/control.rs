//! Small named records beside the tasks.

use crate::Bytes;

/// A control record at one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Control {
    /// What was written.
    pub value: Bytes,
    /// What a compare-and-set compares. It differs for every write under one name.
    pub revision: u64,
}

impl Control {
    /// See the fields.
    pub fn new(value: Bytes, revision: u64) -> Self {
        Self { value, revision }
    }
}

/// Asks [`put_control`](super::TaskStore::put_control) for a compare-and-set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PutControl {
    /// Any text of 1 to 255 bytes.
    pub name: String,
    /// The new value.
    pub value: Bytes,
    /// The revision that was read, or `None` if there was no record.
    pub expected: Option<u64>,
}

impl PutControl {
    /// See the fields.
    pub fn new(name: impl Into<String>, value: impl Into<Bytes>, expected: Option<u64>) -> Self {
        Self { name: name.into(), value: value.into(), expected }
    }
}
