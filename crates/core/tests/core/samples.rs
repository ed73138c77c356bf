//! Records and inputs with nothing random in them.

use std::time::Duration;

use taskplane_core::{
    FailureKind, Holder, Input, Json, NewTask, RetryPolicy, TaskRecord, Timestamp, advance,
};

pub(crate) const HOLDER: Holder = Holder::new(7, 2, 99);

/// That many seconds into 2030.
pub(crate) fn at(second: u64) -> Timestamp {
    "2030-01-01T00:00Z".parse::<Timestamp>().unwrap() + Duration::from_secs(second)
}

pub(crate) fn json(text: &str) -> Json {
    text.parse().unwrap()
}

pub(crate) fn new_task() -> NewTask {
    let mut task = NewTask::new("mail.send".parse().unwrap(), json(r#"{"to":"ada"}"#));
    task.id = "0198c5a2-7b1e-7c3a-9f10-5d2e8a4b6c70".parse().unwrap();
    task
}

pub(crate) fn waiting() -> TaskRecord {
    new_task().submitted(at(0))
}

pub(crate) fn running() -> TaskRecord {
    started(&waiting())
}

/// The record once its current dispatch has started, at the time when it is due.
pub(crate) fn started(record: &TaskRecord) -> TaskRecord {
    advance(record, &start(record.invocation().dispatch()), record.due_at()).unwrap()
}

/// The record after `input` at second 10.
pub(crate) fn after(record: &TaskRecord, input: Input) -> TaskRecord {
    advance(record, &input, at(10)).unwrap()
}

pub(crate) fn start(dispatch: u32) -> Input {
    Input::Start { dispatch, holder: HOLDER }
}

pub(crate) fn complete(attempt: u32, result: &str) -> Input {
    Input::Complete { attempt, result: json(result) }
}

pub(crate) fn fail(attempt: u32, attempts: u32, message: &str) -> Input {
    let policy = RetryPolicy::attempts(attempts);
    Input::Fail { attempt, kind: FailureKind::Error, message: message.into(), policy, jitter: 0.0 }
}
