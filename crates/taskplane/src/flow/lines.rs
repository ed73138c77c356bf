//! Lines: the tasks of one ordering key, or of one debounce key, run one after the other.
//!
//! A submit first puts the task's item at the back of its line, which fixes the order, and then writes
//! the record. One more item names the task whose turn it is. A task that comes up out of turn is held,
//! and a task that ends passes the turn on before its record becomes terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use taskplane_core::store::{Item, ItemKey, ListItems, StoredTask, WriteItem};
use taskplane_core::{Input, TaskId, TaskRecord, Timestamp};

use super::debounce;
use crate::items::{self, Digest, Result, Tasks, parse};
use crate::shared::Shared;

/// The group of the items that say whose turn it is.
const TURNS: &str = "turns";

/// How long a line waits for a task that has an item and no record. Its submitter may have died.
const SUBMIT_GRACE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// The first page of a line is the task that ends, and the next.
const FIRST_PAGE: usize = 2;
const LONGEST_PAGE: usize = 256;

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

/// Makes sure that tasks whose submit `began` at this time, and has now made their records, are ahead of
/// all that is submitted from now on. Their lines may have stopped waiting for a slow submit.
pub(crate) async fn confirm(shared: &Shared, made: &[&TaskRecord], began: Timestamp) -> Result<()> {
    // The other half is for the difference between clocks.
    if shared.clock().now() < began + SUBMIT_GRACE / 2 {
        return Ok(());
    }
    let keys = Vec::from_iter(made.iter().filter_map(|task| item_of(task)));
    // Moving an item makes a delete that is under way lose. Only the last can move and stay in order.
    // One with an idempotency key stays: a replay may have been answered, and others have come since.
    let may_move = |task: &TaskRecord| task.idempotency_key().is_none();
    let in_line = made.iter().filter(|task| task.is_in_line());
    let last =
        keys.iter().zip(in_line).map(|(key, task)| (&key.group, may_move(task).then_some(key)));
    let last = BTreeMap::from_iter(last);
    loop {
        let found = keys.iter().zip(items::get(shared, &keys).await?);
        let moved = found.filter(|(key, found)| found.is_none() || last[&key.group] == Some(*key));
        let puts = Vec::from_iter(moved.map(|(key, found)| to_back(shared, key.clone(), found)));
        if !items::write(shared, &puts).await?.contains(&false) {
            break;
        }
    }
    withdraw(shared, made.to_vec()).await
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
    let keys = Vec::from_iter(offered.iter().filter_map(|task| item_of(task)));
    let (found, mut seen) = (items::get(shared, &keys).await?, BTreeSet::new());
    let missing = keys.into_iter().zip(found).filter(|(_, found)| found.is_none());
    let missing = missing.filter(|(key, _)| seen.insert(key.clone()));
    let puts = Vec::from_iter(missing.map(|(key, _)| to_back(shared, key, None)));
    items::write(shared, &puts).await?;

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

/// The first task of a line that has a record and has not ended.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Head {
    task: TaskId,
    /// Set if it cannot have its turn yet, because a submit ahead of it is under way.
    ask_again: Option<Timestamp>,
}

/// What the records say of a task in a line.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Life {
    Unfinished,
    Ended,
    NoRecord,
}

/// The search for a line's head, a page at a time.
#[derive(Debug, Default)]
struct Search {
    after: u64,
    head: Option<Head>,
    ask_again: Option<Timestamp>,
    /// The items to delete, and for each whether that is for lack of a record.
    dropped: Vec<(Item, bool)>,
}

impl Search {
    fn read(&mut self, page: Vec<Item>, life: impl Fn(TaskId) -> Life, now: Timestamp) {
        for item in page {
            self.after = item.revision;
            let age = parse(&item).map(|since| now.duration_since(since).unsigned_abs());
            match item.name.parse().map(|task| (task, life(task))) {
                Ok((task, Life::Unfinished)) => {
                    self.head = Some(Head { task, ask_again: self.ask_again });
                    return;
                }
                Ok((_, Life::NoRecord)) => match age.filter(|age| *age < SUBMIT_GRACE) {
                    Some(age) => self.ask_again = Some(now + (age / 4).max(SHORTEST_PAUSE)),
                    None => self.dropped.push((item, true)),
                },
                _ => self.dropped.push((item, false)),
            }
        }
    }
}

/// Sees to it that the head of each of some lines has the turn.
struct Advance<'a> {
    shared: &'a Shared,
    /// Tasks that are known to be ending. Their items are the caller's to delete.
    ended: BTreeSet<TaskId>,
    /// Tasks that the caller is about to start or put off, and that need no other write.
    offered: BTreeSet<TaskId>,
}

fn is_unfinished(task: &StoredTask) -> bool {
    !task.record().outcome().is_terminal()
}

impl Advance<'_> {
    /// Answers the heads of the lines that have one.
    async fn run(&self, mut lines: BTreeSet<Line>) -> Result<BTreeMap<Line, Head>> {
        let mut heads = BTreeMap::new();
        while !lines.is_empty() {
            let mut tasks = Tasks::new();
            let mut found = self.find_heads(&mut lines, &mut tasks).await?;
            let inputs = found.values().filter_map(|head| self.input_for(head, &tasks));
            tasks.extend(items::apply(self.shared, inputs.collect()).await?);
            // A head that ended before it was named may have missed that it has a turn to pass on.
            let has_ended =
                |_: &_, head: &mut Head| !tasks.get(&head.task).is_some_and(is_unfinished);
            lines.extend(found.extract_if(.., has_ended).map(|(line, _)| line));
            heads.extend(found);
        }
        Ok(heads)
    }

    fn input_for(&self, head: &Head, tasks: &Tasks) -> Option<(StoredTask, Input)> {
        let task = tasks.get(&head.task).filter(|_| !self.offered.contains(&head.task))?;
        let dispatch = task.record().invocation().dispatch();
        let input = head.ask_again.map_or(Input::Turn, |due_at| Input::Wake { dispatch, due_at });
        task.record().awaits_turn().then(|| (task.clone(), input))
    }

    async fn read(&self, ids: Vec<TaskId>) -> Result<Tasks> {
        items::read(
            self.shared,
            Vec::from_iter(ids.into_iter().filter(|id| !self.ended.contains(id))),
        )
        .await
    }

    /// Names the head of each line in its turn's item. Leaves in `lines` those where that lost a race.
    async fn find_heads(
        &self,
        lines: &mut BTreeSet<Line>,
        tasks: &mut Tasks,
    ) -> Result<BTreeMap<Line, Head>> {
        let turns =
            items::get(self.shared, &Vec::from_iter(lines.iter().map(|line| line.turn()))).await?;
        tasks.extend(self.read(turns.iter().flatten().filter_map(parse).collect()).await?);
        let (mut heads, mut open) = (BTreeMap::new(), BTreeMap::new());
        for (line, turn) in std::mem::take(lines).into_iter().zip(turns) {
            match turn
                .as_ref()
                .and_then(parse)
                .filter(|id| tasks.get(id).is_some_and(is_unfinished))
            {
                Some(task) => drop(heads.insert(line, Head { task, ask_again: None })),
                None => drop(open.insert(line, turn.map(|item| item.revision))),
            }
        }

        let mut searches = self.search(Vec::from_iter(open.keys().copied()), tasks).await?;
        let (mut writes, mut written, mut deletes, mut unseen) = (vec![], vec![], vec![], vec![]);
        for (line, expected) in open {
            let Search { head, dropped, .. } = searches.remove(&line).unwrap_or_default();
            for (item, has_no_record) in dropped {
                let task = item.name.parse().ok();
                unseen.extend(task.filter(|_| has_no_record));
                if task.is_none_or(|task| !self.ended.contains(&task)) {
                    deletes.push(WriteItem::delete(
                        ItemKey::new(line.group(), item.name),
                        item.revision,
                    ));
                }
            }
            let write = match head.filter(|head| head.ask_again.is_none()) {
                Some(head) => Some(WriteItem::put(line.turn(), head.task.to_string(), expected)),
                None => expected.map(|revision| WriteItem::delete(line.turn(), revision)),
            };
            written.extend(write.is_some().then_some(line));
            writes.extend(write);
            heads.extend(head.map(|head| (line, head)));
        }
        writes.extend(deletes);
        let applied = items::write(self.shared, &writes).await;
        self.wake_latecomers(unseen).await?;
        for (line, _) in written.into_iter().zip(applied?).filter(|(_, applied)| !applied) {
            heads.remove(&line);
            lines.insert(line);
        }
        Ok(heads)
    }

    async fn search(&self, lines: Vec<Line>, tasks: &mut Tasks) -> Result<BTreeMap<Line, Search>> {
        let mut open = Vec::from_iter(lines.into_iter().map(|line| (line, Search::default())));
        let (mut done, mut limit) = (BTreeMap::new(), FIRST_PAGE);
        while !open.is_empty() {
            let lists =
                open.iter().map(|(line, search)| ListItems::new(line.group(), search.after, limit));
            let pages = items::list(self.shared, &Vec::from_iter(lists)).await?;
            let ids = pages.iter().flatten().filter_map(|item| item.name.parse().ok());
            tasks.extend(self.read(ids.collect()).await?);
            let life = |id| match tasks.get(&id) {
                Some(task) if is_unfinished(task) => Life::Unfinished,
                None if !self.ended.contains(&id) => Life::NoRecord,
                _ => Life::Ended,
            };
            for ((line, mut search), page) in std::mem::take(&mut open).into_iter().zip(pages) {
                let is_last = page.len() < limit;
                search.read(page, life, self.shared.clock().now());
                if is_last || search.head.is_some() {
                    done.insert(line, search);
                } else {
                    open.push((line, search));
                }
            }
            limit = (limit * 8).min(LONGEST_PAGE);
        }
        Ok(done)
    }

    /// A record that came just as its item was dropped must not stay held. Once woken, its task
    /// joins the back of the line.
    async fn wake_latecomers(&self, ids: Vec<TaskId>) -> Result<()> {
        let due_at = self.shared.clock().now();
        let wake = |task: StoredTask| {
            let dispatch = task.record().invocation().dispatch();
            (task, Input::Wake { dispatch, due_at })
        };
        let tasks = self.shared.backoff().retry(|| self.read(ids.clone())).await?;
        items::apply(self.shared, tasks.into_values().map(wake).collect()).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a line of tasks with these lives and ages in seconds.
    fn search(line: &[(Life, u64)]) -> (Option<(usize, bool)>, Vec<u64>) {
        let now: Timestamp = "2030-01-01T00:00Z".parse().unwrap();
        let ids = Vec::from_iter(line.iter().map(|_| TaskId::new()));
        let index = |id| ids.iter().position(|known| *known == id).unwrap();
        let item = |(revision, (id, (_, age))): (u64, (&TaskId, &(Life, u64)))| {
            Item::new(id.to_string(), (now - Duration::from_secs(*age)).to_string(), revision)
        };
        let mut search = Search::default();
        search.read(
            (0..).zip(ids.iter().zip(line)).map(item).collect(),
            |id| line[index(id)].0,
            now,
        );
        let head = search.head.map(|head| (index(head.task), head.ask_again.is_none()));
        (head, search.dropped.iter().map(|(item, _)| item.revision).collect())
    }

    #[test]
    fn the_head_is_the_first_unfinished_task_and_waits_only_for_a_recent_submit() {
        use Life::{Ended, NoRecord, Unfinished};
        assert_eq!(search(&[(Ended, 0), (Unfinished, 0), (Ended, 0)]), (Some((1, true)), vec![0]));
        assert_eq!(search(&[(NoRecord, 9), (Unfinished, 0)]), (Some((1, false)), vec![]));
        assert_eq!(search(&[(NoRecord, 10), (Unfinished, 0)]), (Some((1, true)), vec![0]));
        assert_eq!(search(&[(Ended, 0), (NoRecord, 0)]), (None, vec![0]));
    }
}
