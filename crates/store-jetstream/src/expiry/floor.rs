//! Raising the floor, below which finished tasks may be purged.
//!
//! Once a finished record is purged, nothing else shows that its task's earlier records were
//! replaced. If NATS brought one back, the task would run again. The floor writes that fact down.

use std::collections::HashMap;

use taskplane_core::BackendError;

use crate::expiry::retention::{Floor, Snapshot};
use crate::expiry::survivors::page_of;
use crate::expiry::sweep::{BATCH_SIZE, Sweep};
use crate::format::{Envelope, RecordMessage};
use crate::stream::Message;
use crate::stream::range::EVERYTHING;
use crate::subjects::Holds;

/// How many batches one step reads above the floor. It reads more if the old survivors took more,
/// so that reading those again at each step at most doubles the work.
const BATCHES_PER_STEP: usize = 16;

/// What one step has read.
struct Step {
    /// Every record up to this sequence has been seen.
    through: u64,
    /// The survivors up to there, in order.
    survivors: Vec<u64>,
    is_last: bool,
}

impl Sweep<'_> {
    /// Raises the floor past every record that was there when this sweep began, even if others raise it
    /// at the same time. Each step is stored, so sweeps that are all cut short still get there.
    pub(crate) async fn raise_floor(&mut self) -> Result<(), BackendError> {
        while self.snapshot.record.floor.sequence < self.state.last {
            let before = self.snapshot.clone();
            let Step { through, survivors, is_last } = self.find_survivors(&before).await?;
            if through > before.record.floor.sequence {
                self.write_floor(&before, through, &survivors).await?;
            }
            if is_last && self.snapshot.record.floor.sequence >= through {
                break;
            }
        }
        Ok(())
    }

    /// It leaves the floor as it is if another process has raised it since `before`.
    async fn write_floor(
        &mut self,
        before: &Snapshot,
        through: u64,
        survivors: &[u64],
    ) -> Result<(), BackendError> {
        let mut floor = Floor {
            sequence: through,
            raised_at: self.state.now,
            survivors: survivors.len() as u64,
            ..Floor::default()
        };
        // Pages first: whoever sees the new floor must find them.
        for page in survivors.chunk_by(|&one, &next| page_of(one) == page_of(next)) {
            before.survivors.write_page(page_of(page[0]), through, page).await?;
            floor.pages.insert(page_of(page[0]));
            self.keep_turn().await?;
        }
        self.update(|record| {
            let unchanged = record.floor == before.record.floor;
            if unchanged {
                record.floor = floor.clone();
            }
            unchanged
        })
        .await?;
        for &unused in before.record.floor.pages.difference(&floor.pages) {
            if !self.snapshot.record.floor.pages.contains(&unused) {
                self.store.stream.purge(&before.survivors.subject(unused), through).await?;
            }
        }
        Ok(())
    }

    async fn find_survivors(&mut self, before: &Snapshot) -> Result<Step, BackendError> {
        let (store, end) = (self.store, self.state.last);
        let (mut position, mut survivors, mut ran_out) = (0, HashMap::new(), false);
        let (mut batches_below, mut batches_above) = (0, 0);
        while position < end && batches_above < batches_below.max(BATCHES_PER_STEP) {
            let (first, last) = before.survivors.next_stretch(position).await?.into_inner();
            match first <= before.record.floor.sequence {
                true => batches_below += 1,
                false => batches_above += 1,
            }
            let size = (last - first).min(BATCH_SIZE as u64 - 1) as usize + 1;
            let batch =
                store.stream.range(&self.state, EVERYTHING, first..=last.min(end), size).await?;
            for message in &batch.messages {
                let is_record = store.subjects.classify(&message.subject) == Holds::Record;
                let Some(id) = store.subjects.task_of(&message.subject).filter(|_| is_record)
                else {
                    continue;
                };
                // Any later record of a task shows that the earlier one was replaced.
                if has_ended(message) || before.survivors.is_replaced(message.sequence).await? {
                    survivors.remove(&id);
                } else {
                    survivors.insert(id, message.sequence);
                }
            }
            // A deposed leader may say "no more" too early, and a missed survivor would be lost.
            if batch.ran_out {
                position = batch.messages.last().map_or(position, |last| last.sequence);
                ran_out = true;
                break;
            }
            position = batch.position;
            self.keep_turn().await?;
        }
        let mut survivors = Vec::from_iter(survivors.into_values());
        survivors.sort_unstable();
        Ok(Step { through: position, survivors, is_last: ran_out || position >= end })
    }
}

/// False for a record that cannot be read, since a later release may find it unfinished.
fn has_ended(message: &Message) -> bool {
    match Envelope::decode(&message.body) {
        Ok(RecordMessage::Record(envelope, _)) => envelope.state.is_terminal(),
        Ok(RecordMessage::Tombstone(_)) => true,
        Err(_) => false,
    }
}
