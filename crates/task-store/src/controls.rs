//! Small named records.

use std::sync::Arc;

use dashmap::{DashMap, Entry};
use taskplane_core::InvalidValue;
use taskplane_core::store::{Changes, Commit, Control, PutControl};

use crate::watchers::{Detail, Watchers};

pub(crate) struct Controls {
    records: DashMap<String, Control>,
    watchers: Arc<Watchers<String>>,
}

impl Controls {
    pub(crate) fn new() -> Self {
        Self { records: DashMap::new(), watchers: Watchers::new() }
    }

    pub(crate) fn get(&self, name: &str) -> Result<Option<Control>, InvalidValue> {
        check(name)?;
        Ok(self.records.get(name).map(|control| control.clone()))
    }

    pub(crate) fn put(&self, request: PutControl) -> Result<Commit<u64>, InvalidValue> {
        let PutControl { name, value, expected, .. } = request;
        check(&name)?;
        let entry = self.records.entry(name.clone());
        let current = match &entry {
            Entry::Occupied(held) => Some(held.get().revision),
            Entry::Vacant(_) => None,
        };
        if current != expected {
            return Ok(Commit::Superseded);
        }
        let revision = current.unwrap_or(0) + 1;
        entry.insert(Control::new(value, revision));
        self.watchers.wake(&name, Detail::Record);
        Ok(Commit::Applied(revision))
    }

    pub(crate) fn watch(&self, name: &str) -> Result<Changes, InvalidValue> {
        check(name)?;
        Ok(self.watchers.watch(name.to_owned(), Detail::Record))
    }
}

fn check(name: &str) -> Result<(), InvalidValue> {
    match name.len() {
        1..=255 => Ok(()),
        len => {
            Err(InvalidValue::new("control name", format!("it is {len} bytes long; use 1 to 255")))
        }
    }
}
