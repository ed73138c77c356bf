//! The subject of every stored message, and the filters that find them.

use std::fmt::{self, Write};

use taskplane_core::store::{KeyClaim, TaskFilter};
use taskplane_core::{TaskId, TaskRecord, TaskState};
use taskplane_nats_support::{Namespace, escape};

use crate::janitor::Queue;

pub(crate) struct Subjects {
    /// What every stored subject begins with.
    stored: String,
    /// What takes its place when the server republishes a message for watchers.
    announced: String,
}

impl Subjects {
    pub(crate) fn new(namespace: &Namespace) -> Self {
        Self { stored: namespace.subject("store"), announced: namespace.subject("changed") }
    }

    pub(crate) fn all(&self) -> String {
        format!("{}.>", self.stored)
    }

    /// Where changes to `stored`, a subject or a filter, are announced.
    pub(crate) fn announcement(&self, stored: &str) -> String {
        [&self.announced, &stored[self.stored.len()..]].concat()
    }

    /// Every write makes two of these, so it allocates once where `format!` would three times.
    fn under(&self, id: TaskId, rest: fmt::Arguments<'_>) -> String {
        let mut subject = String::with_capacity(self.stored.len() + 96);
        write!(subject, "{}.t.{id}.{rest}", self.stored).expect("a String takes any text");
        subject
    }

    /// A task's record and all its slots.
    pub(crate) fn task(&self, id: TaskId) -> String {
        self.under(id, format_args!(">"))
    }

    pub(crate) fn record(&self, task: &TaskRecord) -> String {
        let (owner, name) = (escape(task.principal().as_str()), escape(task.name().as_str()));
        self.under(task.id(), format_args!("r.{owner}.{name}"))
    }

    /// A task's record, whatever its principal and name.
    pub(crate) fn any_record(&self, id: TaskId) -> String {
        self.under(id, format_args!("r.>"))
    }

    /// Never stored. Its announcement reaches everyone who watches the task.
    pub(crate) fn removal(&self, id: TaskId) -> String {
        self.under(id, format_args!("r.gone"))
    }

    /// The records with the filter's principal and name.
    pub(crate) fn records(&self, filter: &TaskFilter) -> String {
        format!("{}.t.*.r.{}", self.stored, owner_and_name_filter(filter))
    }

    pub(crate) fn slot(&self, id: TaskId, slot: u64) -> String {
        self.under(id, format_args!("e.{slot}"))
    }

    pub(crate) fn is_slot(&self, id: TaskId, subject: &str) -> bool {
        subject.starts_with(&self.under(id, format_args!("e.")))
    }

    pub(crate) fn hold(&self, id: TaskId) -> String {
        format!("{}.h.{id}", self.stored)
    }

    pub(crate) fn index_entry(&self, task: &TaskRecord, nonce: u64) -> String {
        let (state, id) = (task.state(), task.id());
        format!("{}.i.{state}.{id}.{nonce:016x}.{}", self.stored, owner_and_name(task))
    }

    pub(crate) fn index_entries_of(&self, id: TaskId) -> String {
        format!("{}.i.*.{id}.>", self.stored)
    }

    /// The index entries of one state with the filter's principal and name.
    pub(crate) fn index(&self, state: TaskState, filter: &TaskFilter) -> String {
        format!("{}.i.{state}.*.*.{}", self.stored, owner_and_name_filter(filter))
    }

    pub(crate) fn queued(&self, queue: Queue, id: TaskId) -> String {
        format!("{}.x.{}.{id}", self.stored, queue.name())
    }

    pub(crate) fn queue(&self, queue: Queue) -> String {
        format!("{}.x.{}.*", self.stored, queue.name())
    }

    pub(crate) fn key(&self, claim: &KeyClaim) -> String {
        let (principal, key) = (escape(claim.principal.as_str()), escape(claim.key.as_str()));
        format!("{}.k.{principal}.{key}", self.stored)
    }

    pub(crate) fn control(&self, name: &str) -> String {
        format!("{}.c.{}", self.stored, escape(name))
    }

    /// Written only to have a condition checked, and never read.
    pub(crate) fn barrier(&self) -> String {
        format!("{}.barrier", self.stored)
    }

    /// Never stored.
    pub(crate) fn probe(&self) -> String {
        format!("{}.probe", self.stored)
    }
}

fn owner_and_name(task: &TaskRecord) -> String {
    [escape(task.principal().as_str()), escape(task.name().as_str())].join(".")
}

fn owner_and_name_filter(filter: &TaskFilter) -> String {
    let token = |text: Option<&str>| text.map_or_else(|| "*".to_owned(), escape);
    let principal = token(filter.principal.as_ref().map(AsRef::as_ref));
    [principal, token(filter.name.as_ref().map(AsRef::as_ref))].join(".")
}
