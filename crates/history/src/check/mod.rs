//! The checker. Each rule is a pass over the history with hash maps beside it, so the time is
//! linear, and violations come in the order of the entries.

mod causes;
mod events;
mod outcomes;
mod report;
mod submits;

use std::collections::{HashMap, HashSet};

use taskplane::{TaskId, TaskState};

pub use report::{Counts, Kind, Report, Violation};

use crate::{Entry, Stored};

/// Judges the history of a run that has settled and whose [end](crate::Recorder::read_end) has
/// been read.
pub fn check(history: &[Entry]) -> Report {
    let stored = history.iter().filter_map(|entry| match entry {
        Entry::Stored(stored) => Some((stored.task, stored)),
        _ => None,
    });
    let run = Run { history, stored: stored.collect() };
    let mut findings = Findings::default();
    let accepted = submits::check(&run, &mut findings);
    let re_executed = outcomes::check(&run, &mut findings);
    causes::check(&run, &mut findings);
    events::check(&run, &mut findings);

    let violations = findings.violations;
    let found = |kind| violations.iter().filter(|violation| violation.kind == kind).count();
    let ends = accepted.iter().filter_map(|task| run.stored.get(task));
    let counts = Counts {
        accepted: accepted.len(),
        completed: ends.filter(|end| end.outcome.state == TaskState::Completed).count(),
        lost: found(Kind::Lost),
        stuck: found(Kind::Stuck),
        double_committed: found(Kind::DoubleCommitted),
        re_executed,
    };
    Report { violations, counts }
}

struct Run<'a> {
    history: &'a [Entry],
    stored: HashMap<TaskId, &'a Stored>,
}

impl<'a> Run<'a> {
    /// The end of a task that somebody has seen, and that is therefore lost if it has none.
    fn end_of(&self, task: TaskId, seen: &str, findings: &mut Findings) -> Option<&'a Stored> {
        let end = self.stored.get(&task).copied();
        if end.is_none() {
            findings.add(Kind::Lost, task, format!("it was {seen}, and is not stored"));
        }
        end
    }
}

#[derive(Default)]
struct Findings {
    violations: Vec<Violation>,
    known: HashSet<(Kind, TaskId)>,
}

impl Findings {
    fn add(&mut self, kind: Kind, task: impl Into<Option<TaskId>>, detail: String) {
        let task = task.into();
        if task.is_none_or(|task| self.known.insert((kind, task))) {
            self.violations.push(Violation { kind, task, detail });
        }
    }
}
