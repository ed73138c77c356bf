//! Small records in named groups, which hold the state of limits, ordering and debounce.

use crate::{Bytes, InvalidValue};

/// The longest name of an item or of a group.
const MAX_NAME_BYTES: usize = 128;

/// Where an item is. Both parts are 1 to 128 bytes of `A-Z a-z 0-9 _ -`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ItemKey {
    /// The group that it is listed in.
    pub group: String,
    /// Its name in that group.
    pub name: String,
}

impl ItemKey {
    /// See the fields.
    pub fn new(group: impl Into<String>, name: impl Into<String>) -> Self {
        Self { group: group.into(), name: name.into() }
    }

    /// Checks both parts.
    pub fn check(&self) -> Result<(), InvalidValue> {
        check_name("item group", &self.group).and_then(|()| check_name("item name", &self.name))
    }
}

/// An item at one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// Its name in its group.
    pub name: String,
    /// What was written.
    pub value: Bytes,
    /// What a compare-and-set compares, and the item's place in its group. It is above 0, and no
    /// two writes of a group have the same one, even if the item was deleted in between.
    pub revision: u64,
}

impl Item {
    /// The most that a value may measure.
    pub const MAX_BYTES: usize = 512 << 10;

    /// See the fields.
    pub fn new(name: impl Into<String>, value: impl Into<Bytes>, revision: u64) -> Self {
        Self { name: name.into(), value: value.into(), revision }
    }
}

/// Asks [`write_items`](super::TaskStore::write_items) for one compare-and-set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WriteItem {
    /// The item.
    pub key: ItemKey,
    /// Its new value, of 1 to [`Item::MAX_BYTES`] bytes, or `None` to delete it.
    pub value: Option<Bytes>,
    /// The revision that was read, or `None` if there was no item.
    pub expected: Option<u64>,
}

impl WriteItem {
    /// Creates or replaces an item.
    pub fn put(key: ItemKey, value: impl Into<Bytes>, expected: Option<u64>) -> Self {
        Self { key, value: Some(value.into()), expected }
    }

    /// Deletes an item that is at this revision.
    pub fn delete(key: ItemKey, revision: u64) -> Self {
        Self { key, value: None, expected: Some(revision) }
    }

    /// Checks the key and the size of the value.
    pub fn check(&self) -> Result<(), InvalidValue> {
        self.key.check()?;
        match self.value.as_ref().map(Bytes::len) {
            None | Some(1..=Item::MAX_BYTES) => Ok(()),
            Some(len) => {
                let reason = format!("it is {len} bytes long; use 1 to {}", Item::MAX_BYTES);
                Err(InvalidValue::new("item", reason))
            }
        }
    }
}

/// Asks [`list_items`](super::TaskStore::list_items) for a part of one group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListItems {
    /// The group.
    pub group: String,
    /// Only items with a higher revision are listed.
    pub after: u64,
    /// How many to list. Fewer come only if the group has no more.
    pub limit: usize,
}

impl ListItems {
    /// See the fields.
    pub fn new(group: impl Into<String>, after: u64, limit: usize) -> Self {
        Self { group: group.into(), after, limit }
    }

    /// Checks the name of the group.
    pub fn check(&self) -> Result<(), InvalidValue> {
        check_name("item group", &self.group)
    }
}

fn check_name(what: &'static str, name: &str) -> Result<(), InvalidValue> {
    // Most names are digests, on which a branch for each byte would be mispredicted.
    let allowed =
        |all, byte: u8| all & (byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'-'));
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().fold(true, allowed) {
        return Ok(());
    }
    let reason = format!("{name:?} is not 1 to {MAX_NAME_BYTES} bytes of A-Z a-z 0-9 _ -");
    Err(InvalidValue::new(what, reason))
}
