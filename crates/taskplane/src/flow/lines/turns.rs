//! Finding the first task of a line, and giving it the turn.
//!
//! A line gives up on an item whose record is overdue. That record may come at any moment, so the
//! decision is a compare-and-set on the turn's item, which then lists the items to drop. Whoever reads
//! such a list drops them before going on. And whoever finds a line with tasks and no turn writes
//! that item too, which makes every decision that was based on an earlier look lose.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use taskplane_core::store::{Item, ItemKey, ListItems, StoredTask, WriteItem};
use taskplane_core::{Input, TaskId, Timestamp};

use super::{Line, SUBMIT_GRACE};
use crate::items::{self, Result, Tasks, parse};
use crate::shared::Shared;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// The first page of a line is the task that ends, and the next.
const FIRST_PAGE: usize = 2;
const LONGEST_PAGE: usize = 256;

/// Tasks whose records are overdue, each with the revision of its item.
type Overdue = Vec<(TaskId, u64)>;

/// The first task of a line that has a record and has not ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Head {
    pub(super) task: TaskId,
    /// Set if it cannot have its turn yet, because a submit ahead of it is under way.
    pub(super) ask_again: Option<Timestamp>,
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
    /// The items of tasks that have ended.
    ended: Vec<Item>,
    overdue: Overdue,
}

impl Search {
    /// `now` is a time from before the records were read.
    fn read(&mut self, page: Vec<Item>, life: impl Fn(TaskId) -> Life, now: Timestamp) {
        for item in page {
            self.after = item.revision;
            let age = parse(&item).map(|since| now.duration_since(since).unsigned_abs());
            match item.name.parse().map(|task| (task, life(task))) {
                Ok((task, Life::Unfinished)) => {
                    self.head = Some(Head { task, ask_again: self.ask_again });
                    return;
                }
                Ok((task, Life::NoRecord)) => match age.filter(|age| *age < SUBMIT_GRACE) {
                    Some(age) => self.ask_again = Some(now + (age / 4).max(SHORTEST_PAUSE)),
                    None => self.overdue.push((task, item.revision)),
                },
                _ => self.ended.push(item),
            }
        }
    }

    /// What the turn's item should now hold. `None` if the line has no task.
    fn turn(&self) -> Option<Vec<u8>> {
        match self.head {
            None if self.overdue.is_empty() => None,
            Some(Head { task, ask_again: None }) if self.overdue.is_empty() => {
                Some(task.to_string().into())
            }
            _ => Some(items::encode(&self.overdue)),
        }
    }
}

/// Sees to it that the head of each of some lines has the turn.
pub(super) struct Advance<'a> {
    pub(super) shared: &'a Shared,
    /// Tasks that are known to be ending. Their items are the caller's to delete.
    pub(super) ended: BTreeSet<TaskId>,
    /// Tasks that the caller is about to start or put off, and that need no other write.
    pub(super) offered: BTreeSet<TaskId>,
}

pub(super) fn is_unfinished(task: &StoredTask) -> bool {
    !task.record().outcome().is_terminal()
}

impl Advance<'_> {
    /// Answers the heads of the lines that have one.
    pub(super) async fn run(&self, mut lines: BTreeSet<Line>) -> Result<BTreeMap<Line, Head>> {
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

    /// Names the head of each line in its turn's item. Leaves in `lines` those that need another look.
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
                None => drop(open.insert(line, turn)),
            }
        }

        self.drop_overdue(&open).await?;
        let mut searches = self.search(Vec::from_iter(open.keys().copied()), tasks).await?;
        let (mut writes, mut written, mut deletes) = (vec![], vec![], vec![]);
        for (line, turn) in open {
            let search = searches.remove(&line).unwrap_or_default();
            let expected = turn.map(|item| item.revision);
            let write = match search.turn() {
                Some(value) => Some(WriteItem::put(line.turn(), value, expected)),
                None => expected.map(|revision| WriteItem::delete(line.turn(), revision)),
            };
            written.extend(write.is_some().then_some(line));
            writes.extend(write);
            match search.overdue.is_empty() {
                true => heads.extend(search.head.map(|head| (line, head))),
                false => drop(lines.insert(line)),
            }
            let is_left = |item: &Item| !item.name.parse().is_ok_and(|id| self.ended.contains(&id));
            let delete =
                |it: Item| WriteItem::delete(ItemKey::new(line.group(), it.name), it.revision);
            deletes.extend(search.ended.into_iter().filter(is_left).map(delete));
        }
        writes.extend(deletes);
        let applied = items::write(self.shared, &writes).await?;
        for (line, _) in written.into_iter().zip(applied).filter(|(_, applied)| !applied) {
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
            let now = self.shared.clock().now();
            tasks.extend(self.read(ids.collect()).await?);
            let life = |id| match tasks.get(&id) {
                Some(task) if is_unfinished(task) => Life::Unfinished,
                None if !self.ended.contains(&id) => Life::NoRecord,
                _ => Life::Ended,
            };
            for ((line, mut search), page) in std::mem::take(&mut open).into_iter().zip(pages) {
                let is_last = page.len() < limit;
                search.read(page, life, now);
                if is_last || search.head.is_some() || search.overdue.len() >= LONGEST_PAGE {
                    done.insert(line, search);
                } else {
                    open.push((line, search));
                }
            }
            limit = (limit * 8).min(LONGEST_PAGE);
        }
        Ok(done)
    }

    /// Drops the items that these turns list. If a record has come after all, its task must not stay
    /// held. Once woken, it joins the back of the line.
    async fn drop_overdue(&self, turns: &BTreeMap<Line, Option<Item>>) -> Result<()> {
        let (mut ids, mut deletes) = (Vec::new(), Vec::new());
        for (line, turn) in turns {
            for (id, revision) in turn.iter().filter_map(items::decode::<Overdue>).flatten() {
                ids.push(id);
                deletes
                    .push(WriteItem::delete(ItemKey::new(line.group(), id.to_string()), revision));
            }
        }
        items::write(self.shared, &deletes).await?;
        let due_at = self.shared.clock().now();
        let wake = |task: StoredTask| {
            let dispatch = task.record().invocation().dispatch();
            (task, Input::Wake { dispatch, due_at })
        };
        let tasks = self.read(ids).await?;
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
        let ended = search.ended.iter().map(|item| item.revision);
        (head, ended.chain(search.overdue.iter().map(|it| it.1)).collect())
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
