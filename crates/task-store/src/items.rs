//! Small records in named groups.

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use taskplane_core::InvalidValue;
use taskplane_core::store::{Commit, Item, ItemKey, ListItems, WriteItem};

#[derive(Default)]
pub(crate) struct Items(Mutex<Groups>);

#[derive(Default)]
struct Groups {
    /// None of them is empty.
    by_name: HashMap<String, Group, RandomState>,
    last_revision: u64,
}

#[derive(Default)]
struct Group {
    revisions: HashMap<String, u64, RandomState>,
    items: BTreeMap<u64, Item>,
}

impl Items {
    pub(crate) fn get(&self, key: &ItemKey) -> Result<Option<Item>, InvalidValue> {
        key.check()?;
        let groups = self.0.lock();
        let find = |group: &Group| group.items.get(group.revisions.get(&key.name)?).cloned();
        Ok(groups.by_name.get(&key.group).and_then(find))
    }

    pub(crate) fn write(&self, write: &WriteItem) -> Result<Commit<()>, InvalidValue> {
        write.check()?;
        let ItemKey { group: group_name, name, .. } = &write.key;
        let Groups { by_name, last_revision } = &mut *self.0.lock();
        let current = by_name.get(group_name).and_then(|group| group.revisions.get(name)).copied();
        if current != write.expected {
            return Ok(Commit::Superseded);
        }
        let group = match by_name.get_mut(group_name) {
            Some(group) => group,
            None => by_name.entry(group_name.clone()).or_default(),
        };
        if let Some(revision) = current {
            group.items.remove(&revision);
            group.revisions.remove(name);
        }
        if let Some(value) = &write.value {
            *last_revision += 1;
            group.revisions.insert(name.clone(), *last_revision);
            group.items.insert(*last_revision, Item::new(name, value.clone(), *last_revision));
        } else if group.items.is_empty() {
            by_name.remove(group_name);
        }
        Ok(Commit::Applied(()))
    }

    pub(crate) fn list(&self, list: &ListItems) -> Result<Vec<Item>, InvalidValue> {
        list.check()?;
        let groups = self.0.lock();
        let Some(group) = groups.by_name.get(&list.group) else { return Ok(Vec::new()) };
        let later = group.items.range(list.after.saturating_add(1)..);
        Ok(later.take(list.limit).map(|(_, item)| item.clone()).collect())
    }
}
