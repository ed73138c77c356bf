//! Batches of calls on items and records. An empty batch makes no call.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::str::FromStr;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use taskplane_core::store::{Commit, Item, ItemKey, ListItems, StoredTask, WriteItem};
use taskplane_core::{BackendError, ErrorKind, Input, TaskId};

use crate::records::no_answer;
use crate::shared::Shared;

pub(crate) type Result<T> = std::result::Result<T, BackendError>;

/// The tasks that were found, by id.
pub(crate) type Tasks = BTreeMap<TaskId, StoredTask>;

/// A part of an item's name that stands for any texts. It is stored, so it is the same in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest(u128);

impl Digest {
    pub(crate) fn of(parts: &[&str]) -> Self {
        let add = |hash: Sha256, part| hash.chain_update(part).chain_update([0]);
        let hash = parts.iter().fold(Sha256::new(), add).finalize();
        Self(u128::from_be_bytes(*hash.first_chunk().expect("a SHA-256 has 32 bytes")))
    }

    pub(crate) fn parse(hex: &str) -> Option<Self> {
        u128::from_str_radix(hex, 16).ok().map(Self)
    }

    /// The name that is `prefixes`, each with a hyphen after it, and then this in hexadecimal.
    pub(crate) fn name(self, prefixes: &[&str]) -> String {
        let mut name =
            String::with_capacity(prefixes.iter().map(|it| it.len() + 1).sum::<usize>() + 32);
        name.extend(prefixes.iter().flat_map(|prefix| [prefix, "-"]));
        write!(name, "{:032x}", self.0).expect("writing to a String cannot fail");
        name
    }
}

/// The value of an item that holds text.
pub(crate) fn parse<T: FromStr>(item: &Item) -> Option<T> {
    str::from_utf8(&item.value).ok()?.parse().ok()
}

/// The stored form of an item that holds JSON.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    value: T,
}

const FORMAT_VERSION: u32 = 1;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { v: FORMAT_VERSION, value }).expect("keys are text or numbers")
}

/// `None` for an item that is corrupt, or of a later format.
pub(crate) fn decode<T: DeserializeOwned>(item: &Item) -> Option<T> {
    let stored: Versioned<T> = serde_json::from_slice(&item.value).ok()?;
    (stored.v == FORMAT_VERSION).then_some(stored.value)
}

/// For what a store of the user's own need not keep: without items, the answer is empty.
pub(crate) fn if_supported<T: Default>(answer: Result<T>) -> Result<T> {
    answer
        .or_else(|it| if it.kind() == ErrorKind::Unsupported { Ok(T::default()) } else { Err(it) })
}

/// Up to `limit` items of one group, from after the revision `after`.
pub(crate) async fn page(
    shared: &Shared,
    group: &str,
    after: u64,
    limit: usize,
) -> Result<Vec<Item>> {
    Ok(list(shared, &[ListItems::new(group, after, limit)]).await?.remove(0))
}

/// The latest version of each item of one group, by name.
pub(crate) async fn all(shared: &Shared, group: &str) -> Result<BTreeMap<String, Item>> {
    const PAGE: usize = 500;
    let (mut items, mut after) = (BTreeMap::new(), 0);
    loop {
        let page = page(shared, group, after, PAGE).await?;
        let next = page.get(PAGE - 1).map(|last| last.revision);
        items.extend(page.into_iter().map(|item| (item.name.clone(), item)));
        let Some(next) = next else { return Ok(items) };
        after = next;
    }
}

pub(crate) async fn get_one(shared: &Shared, key: &ItemKey) -> Result<Option<Item>> {
    Ok(get(shared, std::slice::from_ref(key)).await?.remove(0))
}

/// Deletes those of `items` that have not changed since they were read from `group`.
pub(crate) async fn delete(shared: &Shared, group: &str, items: &[Item]) -> Result<()> {
    let delete = |item: &Item| WriteItem::delete(ItemKey::new(group, &item.name), item.revision);
    write(shared, &Vec::from_iter(items.iter().map(delete))).await.map(drop)
}

pub(crate) async fn get(shared: &Shared, keys: &[ItemKey]) -> Result<Vec<Option<Item>>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    whole(shared.backend.get_items(keys).await?, keys.len())
}

pub(crate) async fn list(shared: &Shared, lists: &[ListItems]) -> Result<Vec<Vec<Item>>> {
    if lists.is_empty() {
        return Ok(Vec::new());
    }
    whole(shared.backend.list_items(lists).await?, lists.len())
}

/// Answers for each write whether it was applied. After an error, any of them may have been.
pub(crate) async fn write(shared: &Shared, writes: &[WriteItem]) -> Result<Vec<bool>> {
    if writes.is_empty() {
        return Ok(Vec::new());
    }
    let answers = whole(shared.backend.write_items(writes).await, writes.len())?;
    answers.into_iter().map(|answer| Ok(answer? == Commit::Applied(()))).collect()
}

pub(crate) async fn read(shared: &Shared, ids: impl IntoIterator<Item = TaskId>) -> Result<Tasks> {
    let ids = Vec::from_iter(ids);
    if ids.is_empty() {
        return Ok(Tasks::new());
    }
    let answers = whole(shared.backend.get_many(&ids).await, ids.len())?;
    let found = answers.into_iter().filter_map(Result::transpose);
    found.map(|task| task.map(|task| (task.record().id(), task))).collect()
}

/// [Writes](Shared::write_input) each input, with the first tries as one batch. Answers the tasks as they
/// then stand.
pub(crate) async fn apply(shared: &Shared, inputs: Vec<(StoredTask, Input)>) -> Result<Tasks> {
    let (mut tasks, mut writes, mut written) = (Vec::new(), Vec::new(), Vec::new());
    for (task, input) in inputs {
        match shared.write_for(task, &input, None) {
            Ok(write) => {
                writes.push(write);
                written.push(input);
            }
            Err(refused) => tasks.push(refused),
        }
    }
    if !writes.is_empty() {
        let answers = whole(shared.backend.commit(&writes).await, writes.len())?;
        let finish = async |((write, input), answer)| {
            shared.finish_applying(write, answer, &input, &mut shared.backoff()).await
        };
        let finishing = Vec::from_iter(writes.into_iter().zip(written).zip(answers).map(finish));
        for applied in join_all(finishing).await {
            tasks.extend(applied?.into_task());
        }
    }
    Ok(tasks.into_iter().map(|task| (task.record().id(), task)).collect())
}

fn whole<T>(answers: Vec<T>, asked: usize) -> Result<Vec<T>> {
    if answers.len() == asked { Ok(answers) } else { Err(no_answer()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_the_same_in_every_release_and_tells_its_parts_apart() {
        let digest = Digest::of(&["a", "bc"]);
        assert_eq!(digest.name(&["x", "y"]), "x-y-aa795aa4bbb6117911ef062e271bcb05");
        assert_eq!(Digest::parse(&digest.name(&[])), Some(digest));
        assert_ne!(digest, Digest::of(&["ab", "c"]));
    }
}
