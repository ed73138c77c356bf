//! Debounce: an item points at the latest task of a principal, name and key.
//!
//! Replacing that task's payload and starting it are both compare-and-sets on its record, so a payload
//! is either run, or refused and given to a new task.

use std::time::Duration;

use taskplane_core::backoff::Backoff;
use taskplane_core::store::{Item, ItemKey, ListItems, WriteItem};
use taskplane_core::{Input, TaskId, TaskRecord, Timestamp};
use tokio::time::Instant;

use crate::items::{self, Digest, parse};
use crate::records::Applied;
use crate::shared::Shared;

const POINTERS: &str = "debounce";

/// How long a submit waits for the record of a task that another submit has just named.
const SUBMIT_GRACE: Duration = Duration::from_secs(2);

/// A line has the task that runs, the one that waits, and one for each submit that stalled.
const LONGEST_LINE: usize = 256;

pub(super) fn pointer(task: &TaskRecord) -> Option<ItemKey> {
    let parts = [task.principal().as_str(), task.name().as_str(), task.debounce_key()?];
    Some(ItemKey::new(POINTERS, Digest::of(&parts).name(&[])))
}

/// The task that a pointer names, and since when.
pub(super) fn target(item: &Item) -> Option<(TaskId, Timestamp)> {
    let text: String = parse(item)?;
    let (task, since) = text.split_once(' ')?;
    Some((task.parse().ok()?, since.parse().ok()?))
}

/// Gives the payload of `new` to the task that waits under its key, and answers that task. If none
/// waits, it makes the key point at `new`, which the caller then has to create.
///
/// `line` is the group of the debounce key's own line, unless the task has an ordering key.
/// It notes `in_doubt` a task that may have been given the payload, whatever it answers.
pub(crate) async fn replace_payload(
    shared: &Shared,
    new: &TaskRecord,
    line: Option<&str>,
    in_doubt: &mut Option<TaskId>,
) -> items::Result<Option<TaskId>> {
    let Some(key) = pointer(new) else { return Ok(None) };
    let (began, mut backoff, mut pauses) =
        (Instant::now(), shared.backoff(), Backoff::retry_forever());
    loop {
        let keys = std::slice::from_ref(&key);
        let found = backoff.retry(|| items::get(shared, keys)).await?.pop().flatten();
        match found.as_ref().and_then(target) {
            Some((id, _)) if id == new.id() => return Ok(None),
            Some((id, since)) => match shared.read(id, &mut backoff).await? {
                // A task from before a revocation is about to be rejected.
                Some(task) if shared.gate.is_revoked(task.record()) => {}
                Some(_) if backoff.retry(|| has_follower(shared, line, id)).await? => {}
                Some(task) => {
                    let input = replacement(task.record(), new);
                    let mut backoff = shared.backoff();
                    let applied = shared.write_input(task, &input, &mut backoff).await;
                    *in_doubt = in_doubt.or(backoff.in_doubt().then_some(id));
                    if let Applied::Yes(_) | Applied::Unconfirmed(_) = applied? {
                        return Ok(Some(id));
                    }
                }
                None if began.elapsed() < SUBMIT_GRACE
                    && shared.clock().now() - SUBMIT_GRACE < since =>
                {
                    pauses.pause().await;
                    continue;
                }
                None => {}
            },
            None => {}
        }
        let value = format!("{} {}", new.id(), shared.clock().now());
        let put = WriteItem::put(key.clone(), value, found.map(|item| item.revision));
        match items::write(shared, &[put]).await {
            Ok(applied) if applied == [true] => return Ok(None),
            Ok(_) => {}
            Err(error) => backoff.after(error).await?,
        }
    }
}

/// Whether a slow submit has joined the line behind `task`. Its older payload would then run last.
async fn has_follower(shared: &Shared, line: Option<&str>, task: TaskId) -> items::Result<bool> {
    let lists = Vec::from_iter(line.map(|line| ListItems::new(line, 0, LONGEST_LINE)));
    let (items, name) = (items::list(shared, &lists).await?.concat(), task.to_string());
    Ok(items.iter().skip_while(|item| item.name != name).nth(1).is_some())
}

fn replacement(waiting: &TaskRecord, new: &TaskRecord) -> Input {
    let max_wait = [waiting, new].into_iter().find_map(|task| task.flow_options()?.max_wait);
    let latest = max_wait.and_then(|wait| waiting.created_at().checked_add(wait).ok());
    let due_at = latest.map_or(new.due_at(), |latest| latest.min(new.due_at()));
    Input::Debounce { payload: new.payload().clone(), due_at }
}
