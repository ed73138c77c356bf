//! Lines: the tasks of one ordering key, or of one debounce key, run one after the other.
//!
//! A submit first puts the task's item at the back of its line, which fixes the order, and then writes
//! the record. One more item names the task whose turn it is. A task that comes up out of turn is held,
//! and a task that ends passes the turn on before its record becomes terminal.

mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use taskplane_core::store::{Item, ItemKey, WriteItem};
use taskplane_core::{TaskId, TaskRecord, Timestamp};

use self::turns::{Advance, Head, is_unfinished};
use super::debounce;
use crate::items::{self, Digest, Result};
use crate::shared::Shared;

/// The group of the items that say whose turn it is.
const TURNS: &str = "turns";

/// How long a line waits for a task that has an item and no record. Its submitter may have died.
const SUBMIT_GRACE: Duration = Duration::from_secs(10);

/// The tasks of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line(Digest);

impl Line {
    pub(crate) fn of(task: &TaskRecord) -> Option<Self> {
        let principal = task.principal().as_str();
        Some(Self(match task.ordering_key() {
            Some(key) => Digest::of(&[principal, key]),
            None => Digest::of(&[principal, task.name().as_str(), task.debounce_key()?]),
        }))
    }

    pub(crate) fn group(self) -> String {
        self.0.name(&["line"])
    }

    fn turn(self) -> ItemKey {
        ItemKey::new(TURNS, self.group())
    }
}

/// The item that stands for a task in its line, if it has a line.
fn item_of(task: &TaskRecord) -> Option<ItemKey> {
    Some(ItemKey::new(Line::of(task)?.group(), task.id().to_string()))
}

/// The same with its value, for a back end that puts it in the same write as the record.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) fn first_item(task: &TaskRecord) -> Option<(ItemKey, taskplane_core::Bytes)> {
    Some((item_of(task)?, task.created_at().to_string().into()))
}

/// The first task of `task`'s line, and how many stand before `task`, counted up to `most`.
pub(crate) async fn ahead_of(
    shared: &Shared,
    task: &TaskRecord,
    most: usize,
) -> Result<Option<(TaskId, usize)>> {
    let Some(own) = item_of(task) else { return Ok(None) };
    let line = items::page(shared, &own.group, 0, most).await?;
    let ahead = line.iter().take_while(|item| item.name != own.name).count();
    Ok(line[..ahead].first().and_then(|first| Some((first.name.parse().ok()?, ahead))))
}

/// The write that puts an item at the back of its line.
fn to_back(shared: &Shared, key: ItemKey, found: Option<Item>) -> WriteItem {
    WriteItem::put(key, shared.clock().now().to_string(), found.map(|item| item.revision))
}

/// Puts new tasks at the back of their lines, in order. After an error, call it again with `is_retry`,
/// which also moves those that got there: otherwise they would be ahead of those that did not.
pub(crate) async fn join(shared: &Shared, tasks: &[Arc<TaskRecord>], is_retry: bool) -> Result<()> {
    let keys = Vec::from_iter(tasks.iter().filter_map(|task| item_of(task)));
    loop {
        let found =
            if is_retry { items::get(shared, &keys).await? } else { vec![None; keys.len()] };
        let puts = keys.iter().zip(found).map(|(key, found)| to_back(shared, key.clone(), found));
        if !items::write(shared, &Vec::from_iter(puts)).await?.contains(&false) || !is_retry {
            return Ok(());
        }
    }
}

/// Puts those of `tasks` that have no item at the back of their lines, in order.
async fn join_if_absent(shared: &Shared, tasks: &[&TaskRecord]) -> Result<()> {
    let keys = Vec::from_iter(tasks.iter().filter_map(|task| item_of(task)));
    let (found, mut seen) = (items::get(shared, &keys).await?, BTreeSet::new());
    let missing = keys.into_iter().zip(found).filter(|(_, found)| found.is_none());
    let missing = missing.filter(|(key, _)| seen.insert(key.clone()));
    let puts = Vec::from_iter(missing.map(|(key, _)| to_back(shared, key, None)));
    items::write(shared, &puts).await.map(drop)
}

/// Makes sure that these tasks, whose records exist, are ahead of all that is submitted from now on.
/// A submit calls it before it answers with a task, since a line stops waiting for a late record.
pub(crate) async fn confirm(shared: &Shared, tasks: &[&TaskRecord]) -> Result<()> {
    // The other half is for the difference between clocks.
    let long_ago = shared.clock().now() - SUBMIT_GRACE / 2;
    let mut tasks = tasks.to_vec();
    tasks.retain(|task| task.created_at() <= long_ago && task.awaits_turn());
    let lines = tasks.iter().filter_map(|task| Line::of(task)).collect();
    // After this, each of their items is either gone or safe.
    Advance { shared, ended: BTreeSet::new(), offered: BTreeSet::new() }.run(lines).await?;
    join_if_absent(shared, &tasks).await?;
    withdraw(shared, tasks).await
}

/// Takes out what the submits of these tasks have put in, except for those that exist and have not ended.
pub(crate) async fn withdraw(shared: &Shared, mut tasks: Vec<&TaskRecord>) -> Result<()> {
    let found = items::read(shared, Vec::from_iter(tasks.iter().map(|task| task.id()))).await?;
    tasks.retain(|task| !found.get(&task.id()).is_some_and(is_unfinished));
    leave(shared, &tasks).await
}

async fn leave(shared: &Shared, tasks: &[&TaskRecord]) -> Result<()> {
    let own = tasks.iter().filter_map(|task| Some((item_of(task)?, None)));
    let pointers =
        tasks.iter().filter_map(|task| Some((debounce::pointer(task)?, Some(task.id()))));
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    own.chain(pointers).for_each(|(key, task)| wanted.entry(key).or_default().extend(task));
    let found = items::get(shared, &Vec::from_iter(wanted.keys().cloned())).await?;
    let deletes = wanted.into_iter().zip(found).filter_map(|((key, tasks), item)| {
        let is_ours = |item: &Item| debounce::target(item).is_some_and(|it| tasks.contains(&it.0));
        let item = item.filter(|item| tasks.is_empty() || is_ours(item))?;
        Some(WriteItem::delete(key, item.revision))
    });
    items::write(shared, &Vec::from_iter(deletes)).await.map(drop)
}

/// Passes on the turns of tasks that are ending.
pub(crate) async fn end(shared: &Shared, ending: &[Arc<TaskRecord>]) -> Result<()> {
    let ending = &Vec::from_iter(ending.iter().map(|task| &**task).filter(|it| it.is_in_line()));
    let lines = ending.iter().filter_map(|task| Line::of(task)).collect();
    let ended = ending.iter().map(|task| task.id()).collect();
    let advance = Advance { shared, ended, offered: BTreeSet::new() };
    let (left, advanced) = futures_util::join!(leave(shared, ending), advance.run(lines));
    left.and(advanced).map(drop)
}

/// Where a task that was offered stands in its line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    /// It is its turn.
    First,
    /// Another task will pass the turn on, so this one is to be held.
    Behind,
    /// Only a submit that is under way is ahead of it. It should ask again at this time.
    AskAgain(Timestamp),
}

/// Says where each of the `offered` tasks stands, and brings the `others` up to date too.
pub(crate) async fn standings(
    shared: &Shared,
    offered: &[&TaskRecord],
    others: &BTreeSet<Line>,
) -> Result<Vec<Standing>> {
    // A task that has no item, such as one from a user's own transaction, joins the back now.
    join_if_absent(shared, offered).await?;

    let lines = Vec::from_iter(offered.iter().map(|task| Line::of(task)));
    let ids = offered.iter().map(|task| task.id()).collect();
    let advance = Advance { shared, ended: BTreeSet::new(), offered: ids };
    let heads = advance.run(lines.iter().flatten().chain(others).copied().collect()).await?;
    let standing = |(task, line): (&&TaskRecord, Option<Line>)| {
        match line.and_then(|line| heads.get(&line)) {
            Some(&Head { task: first, .. }) if first != task.id() => Standing::Behind,
            Some(&Head { ask_again: None, .. }) => Standing::First,
            Some(&Head { ask_again: Some(time), .. }) => Standing::AskAgain(time),
            // The offer was made from an old copy of its record.
            None => Standing::AskAgain(shared.clock().now()),
        }
    };
    Ok(offered.iter().zip(lines).map(standing).collect())
}
