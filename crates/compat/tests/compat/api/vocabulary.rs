//! `taskplane-core`: names, records and the state machine.

use anyhow::Result;
use taskplane_core::{
    BackendError, Clock, ErrorKind, Event, EventBody, EventItem, EventKind, Failure, FailureKind,
    Gap, Holder, IdempotencyClaim, IdempotencyKey, Input, InvalidValue, InvocationId, Json,
    MessageId, NewTask, Principal, Priority, Refused, RetryPolicy, TaskId, TaskName, TaskRecord,
    TaskState, Timestamp, advance,
};

use super::{SECOND, comparable, error};

const _: () = {
    comparable::<(TaskId, InvocationId, TaskName, IdempotencyKey, MessageId, Principal, Json)>();
    comparable::<(TaskRecord, Failure, Event, EventItem, RetryPolicy, IdempotencyClaim)>();
    error::<BackendError>();
    error::<InvalidValue>();
    error::<Refused>();
};

#[test]
fn values_keep_their_text() -> Result<()> {
    let id: TaskId = "03030303-0303-0303-0303-030303030303".parse()?;
    assert_eq!((id, id.to_bytes()), (TaskId::from_bytes([3; 16]), [3; 16]));
    let invocation: InvocationId = format!("{id}:2").parse()?;
    assert_eq!(invocation, InvocationId::of(invocation.task(), invocation.dispatch()));
    assert_eq!(TaskName::from_static("python::a.b")?.language(), "python");
    assert_eq!(Principal::default().as_str(), "default");
    assert_eq!("a b".parse::<TaskName>().unwrap_err().what(), "task name");
    let json = Json::parse("[1]")?;
    assert_eq!((json.as_str(), json.size(), json.decode::<[u8; 1]>()?), ("[1]", 3, [1]));

    use TaskState::{Canceled, Completed, Failed, Rejected, Submitted, Working};
    let states = [Submitted, Working, Completed, Failed, Canceled, Rejected].map(TaskState::as_str);
    assert_eq!(states, ["submitted", "working", "completed", "failed", "canceled", "rejected"]);
    assert_eq!([Priority::High, Priority::Normal, Priority::Low].map(Priority::weight), [9, 3, 1]);
    assert!(Priority::ALL.contains(&"low".parse()?));

    let fault = BackendError::new(ErrorKind::Full, "no room").with_source("the disk");
    assert_eq!((fault.kind(), fault.is_retryable()), (ErrorKind::Full, true));
    let invalid = BackendError::from(InvalidValue::new("size", "too small"));
    assert_eq!(invalid.kind(), ErrorKind::InvalidRequest);
    Ok(())
}

#[test]
fn a_record_advances() -> Result<()> {
    const POLICY: RetryPolicy = RetryPolicy::attempts(1).with_backoff(SECOND, SECOND);
    assert_eq!((POLICY.initial_backoff(), POLICY.max_backoff()), (SECOND, SECOND));
    assert_eq!((RetryPolicy::DEFAULT.max_attempts(), POLICY.delay(1, 0.0)), (5, None));
    let now: Timestamp = Clock::system().now();
    let mut new = NewTask::new("a".parse()?, Json::encode(&1)?);
    new.key = Some(("key".parse()?, MessageId::digest(&new.name, &new.payload)));
    let waiting: TaskRecord = new.submitted(now);
    assert!(waiting.is_due(now) && waiting.key_claim().is_some());

    let holder = Holder::new(1, 1, 1);
    let running = advance(&waiting, &Input::Start { dispatch: 0, holder }, now)?;
    assert_eq!((running.holder(), running.is_running(1)), (Some(holder), true));
    let done = advance(&running, &Input::Complete { attempt: 1, result: "2".parse()? }, now)?;
    assert_eq!(advance(&done, &Input::Cancel, now), Err(Refused::Terminal));
    let (kind, message) = (FailureKind::Error, "no luck".to_owned());
    let fail = Input::Fail { attempt: 1, kind, message, policy: POLICY, jitter: 0.0 };
    let failed = advance(&running, &fail, now)?;
    let Failure { attempt, at, kind, message, .. } = failed.errors()[0].clone();
    assert_eq!((attempt, at, kind, &*message), (1, now, FailureKind::Error, "no luck"));

    let event: Event = done.event_since(Some(&running)).unwrap().numbered(3);
    assert_eq!((event.kind, event.kind.is_terminal()), (EventKind::Completed, true));
    let emitted = EventBody::emitted(1, "3".parse()?, now);
    assert_eq!(EventBody::decode(&emitted.encode())?, emitted);
    for item in [EventItem::Gap(Gap { first: 1, last: 2 }), EventItem::Event(event)] {
        match item {
            EventItem::Event(Event { seq, .. }) => assert_eq!(item.position(), seq),
            EventItem::Gap(Gap { first: _, last }) => assert_eq!(item.position(), last),
        }
    }
    Ok(())
}
