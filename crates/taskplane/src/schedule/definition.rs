//! What is stored of a schedule.
//!
//! The saved schedules are one control record, which every worker watches. One that a program starts by
//! itself is only listed, in an item, for operators to see.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskplane_core::{InvalidValue, Json, LargeValue, Principal, TaskName, TaskRecord};

use super::MissedTicks;
use super::ticks::Ticks;
use crate::caller::Caller;
use crate::error::Error;
use crate::items;
use crate::submit::{Submit, new_task_like};

/// The name of the control record that holds the [`Saved`] schedules.
pub(crate) const SAVED: &str = "schedules";

const MOST_SAVED_BYTES: usize = LargeValue::THRESHOLD;

/// By [`record_name`].
pub(crate) type Saved = BTreeMap<String, Definition>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) principal: Principal,
    pub(crate) expression: String,
    pub(crate) time_zone: String,
    pub(crate) missed_ticks: MissedTicks,
    pub(crate) skip_if_unfinished: bool,
    pub(crate) task_name: TaskName,
    /// The stored form of a record with the payload and the options of its tasks, unless that is large.
    pub(crate) task: Option<String>,
    pub(crate) delay: Option<Duration>,
}

/// The name of the control record that holds a schedule's last tick.
pub(crate) fn record_name(name: &str, principal: &Principal) -> String {
    format!("schedule:{name}:{principal}")
}

pub(super) fn encode_task(task: &TaskRecord) -> Option<String> {
    // As a string in JSON it can come to twice its size.
    let is_small = task.payload_size() <= MOST_SAVED_BYTES / 2;
    is_small.then(|| String::from_utf8(task.encode()).expect("JSON is UTF-8"))
}

pub(super) fn check_size(saved: &Saved, new: &Definition) -> Result<(), Error> {
    let reason = if new.task.is_none() {
        format!("its payload is over the limit of {} bytes", MOST_SAVED_BYTES / 2)
    } else if items::encode(saved).len() > MOST_SAVED_BYTES {
        format!("with it the saved schedules would pass their limit of {MOST_SAVED_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(Error::invalid("schedule", reason))
}

impl Definition {
    pub(crate) fn record_name(&self) -> String {
        record_name(&self.name, &self.principal)
    }

    /// The name of the control record that says whether it is paused.
    pub(crate) fn pause_name(&self) -> String {
        format!("paused:{}", self.record_name())
    }

    /// The name of the control record that says why its latest submit was refused.
    pub(crate) fn refusal_name(&self) -> String {
        format!("refused:{}", self.record_name())
    }

    pub(crate) fn ticks(&self) -> Result<Ticks, InvalidValue> {
        Ticks::new(&self.expression, &self.time_zone)
    }

    pub(super) fn has_the_ticks_of(&self, other: &Self) -> bool {
        (&self.expression, &self.time_zone) == (&other.expression, &other.time_zone)
    }

    /// The submit of one of its tasks.
    pub(crate) fn template(&self, caller: Caller) -> Result<Submit<Json>, Error> {
        let too_large = || Error::invalid("schedule", "its payload is too large to be stored");
        let task = TaskRecord::decode(self.task.as_ref().ok_or_else(too_large)?.as_bytes())?;
        let submit = Submit::new(caller, Ok(new_task_like(&task))).principal(&self.principal);
        Ok(self.delay.into_iter().fold(submit, Submit::delay))
    }
}

/// The list of the schedules that programs start by themselves.
pub(crate) mod registry {
    use taskplane_core::store::{ItemKey, WriteItem};

    use super::Definition;
    use crate::items::{self, Result, if_supported};
    use crate::shared::Shared;

    const GROUP: &str = "ops-schedules";

    fn key(record_name: &str) -> ItemKey {
        ItemKey::new(GROUP, items::Digest::of(&[record_name]).name(&[]))
    }

    /// Of replicas that start at once, any one's definition will do.
    pub(crate) async fn put(shared: &Shared, definition: &Definition) -> Result<()> {
        let put = async {
            let key = key(&definition.record_name());
            let revision = items::get_one(shared, &key).await?.map(|item| item.revision);
            let put = WriteItem::put(key, items::encode(definition), revision);
            items::write(shared, &[put]).await.map(drop)
        };
        if_supported(put.await)
    }

    pub(crate) async fn get(shared: &Shared, record_name: &str) -> Result<Option<Definition>> {
        let item = if_supported(items::get_one(shared, &key(record_name)).await)?;
        Ok(item.as_ref().and_then(items::decode))
    }

    pub(crate) async fn all(shared: &Shared) -> Result<Vec<Definition>> {
        Ok(if_supported(items::all(shared, GROUP).await)?
            .values()
            .filter_map(items::decode)
            .collect())
    }

    pub(crate) async fn remove(shared: &Shared, record_name: &str) -> Result<()> {
        let item = if_supported(items::get_one(shared, &key(record_name)).await)?;
        items::delete(shared, GROUP, item.as_slice()).await
    }
}
