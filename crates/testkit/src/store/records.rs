//! Creating, changing and removing one task.

use std::time::Duration;

use taskplane_core::store::{Commit, Create, StoredTask, Update};
use taskplane_core::{
    EventKind, Input, Json, Priority, RetryPolicy, TaskId, TaskRecord, TaskState,
};

use super::subject::*;

pub async fn stores_that_share_no_tasks_have_different_ids(fixture: impl Fixture) {
    let (one, other) = (fixture.store().await, fixture.store().await);
    one.ping().await.unwrap();
    other.assert_gone(id(&one.add(task()).await)).await;
    assert_eq!(one.info(), one.info());
    assert_ne!(one.info().id, other.info().id);
}

pub async fn a_created_task_reads_back_with_every_field(fixture: impl Fixture) {
    let store = fixture.store().await;
    let mut new = keyed("key", "message");
    new.name = "python::reports.render".parse().unwrap();
    new.payload = Json::parse(r#"{"z":0.10000000000000000001,"a":"é\n"}"#).unwrap();
    new.principal = "Ünï code.*".parse().unwrap();
    new.priority = Priority::Low;
    new.not_before = Some(now() + Duration::from_secs(600));
    new.retry = Some(RetryPolicy::attempts(2));
    new.timeout = Some(Duration::from_millis(1500));
    new.retry_of = Some(TaskId::new());
    new.traceparent = Some("00-ab-cd-01".into());
    new.generation = Some(7);
    let record = new.submitted(now());
    let stored = created(store.create(Create::new(record.clone())).await.unwrap());
    assert_eq!(**stored.record(), record);
    store.assert_holds(&stored).await;
}

pub async fn fields_of_a_later_release_survive_an_update(fixture: impl Fixture) {
    let store = fixture.store().await;
    let text = String::from_utf8(task().submitted(now()).encode()).unwrap();
    let record = TaskRecord::decode(text.replacen('{', r#"{"later":[1],"#, 1).as_bytes()).unwrap();
    let first = created(store.create(Create::new(record)).await.unwrap());
    store.apply(&store.get(id(&first)).await.unwrap().unwrap(), Input::Cancel).await;
    let text = String::from_utf8(store.record(id(&first)).await.unwrap().encode()).unwrap();
    assert!(text.contains(r#""later":[1]"#), "{text}");
}

pub async fn data_as_large_as_the_store_admits_is_kept(fixture: impl Fixture) {
    let store = fixture.store().await;
    let size = store.info().max_data_bytes.unwrap_or(1 << 20);
    let mut new = task();
    new.payload = text_of_size(size / 2);
    let running = store.apply(&store.add(new).await, START).await;
    assert_eq!(store.emit(&running, text_of_size(size)).await, Commit::Applied(3));
    assert_eq!(store.log(id(&running)).await.pop().unwrap().data, Some(text_of_size(size)));
    let done =
        store.apply(&running, Input::Complete { attempt: 1, result: text_of_size(size / 2) }).await;
    store.assert_holds(&done).await;
}

pub async fn a_resent_create_answers_the_task_as_it_stands(fixture: impl Fixture) {
    let store = fixture.store().await;
    for new in [task(), keyed("key", "message")] {
        let request = Create::new(new.submitted(now()));
        let resend = async || created(store.create(request.clone()).await.unwrap());
        let first = resend().await;
        store.assert_holds(&resend().await).await;
        let running = store.apply(&first, START).await;
        assert_eq!(resend().await.record(), running.record());
        let done = store.apply(&resend().await, complete(1)).await;
        assert_eq!(resend().await.record(), done.record());
        store.assert_holds(&done).await;
        assert_eq!(store.log(id(&done)).await.len(), 3);
    }
    assert_eq!(store.total().await, 2);
}

pub async fn an_update_from_a_stale_read_is_superseded(fixture: impl Fixture) {
    let store = fixture.store().await;
    let first = store.add(task()).await;
    let second = store.apply(&first, START).await;
    assert!(matches!(store.try_apply(&first, Input::Cancel).await, Commit::Superseded));
    store.assert_holds(&second).await;
    assert_eq!(store.kinds(id(&first)).await, [EventKind::Submitted, EventKind::Started]);
}

pub async fn one_of_many_racing_updates_wins(fixture: impl Fixture) {
    let store = fixture.store().await;
    for _ in 0..5 {
        let running = store.running().await;
        let finish = |store: Subject, n| {
            let (running, input) =
                (running.clone(), Input::Complete { attempt: 1, result: number(n) });
            async move { store.try_apply(&running, input).await }
        };
        let outcomes = store.race(16, finish).await;
        assert!(!outcomes.iter().any(|outcome| matches!(outcome, Commit::Gone)));
        let winners: Vec<_> = outcomes.into_iter().filter_map(Commit::applied).collect();
        assert_eq!(winners.len(), 1);
        store.assert_holds(&winners[0]).await;
        assert_eq!(store.log(id(&running)).await.len(), 3);
    }
}

pub async fn writers_that_retry_lost_updates_lose_no_write(fixture: impl Fixture) {
    let store = fixture.store().await;
    let task = id(&store.add(task()).await);
    let raise_five_times = |store: Subject, _| async move {
        let mut revisions = Vec::new();
        while revisions.len() < 5 {
            let read = store.get(task).await.unwrap().unwrap();
            let written = store.try_apply(&read, redispatch(&read)).await.applied();
            revisions.extend(written.map(|task| task.revision()));
        }
        revisions
    };
    assert_distinct(store.race(4, raise_five_times).await.concat());
    assert_eq!(store.record(task).await.unwrap().invocation().dispatch(), 20);
}

pub async fn no_write_changes_a_terminal_record(fixture: impl Fixture) {
    let store = fixture.store().await;
    let (waiting, running) = (store.add(task()).await, store.running().await);
    let endings = [
        (waiting, Input::Revoke),
        (running, complete(1)),
        (store.running().await, fail(1, 1)),
        (store.running().await, Input::Cancel),
    ];
    for (before, ending) in endings {
        let ended = store.apply(&before, ending).await;
        let log = store.log(id(&ended)).await;
        let other_end = match before.record().state() {
            TaskState::Working => Input::Complete { attempt: 1, result: number(0) },
            _ => Input::Cancel,
        };
        for other in [(**before.record()).clone(), after(before.record(), other_end)] {
            let updated = store.update(Update::new(&ended, other.clone())).await.unwrap();
            assert!(matches!(updated, Commit::Superseded), "{updated:?}");
            assert!(matches!(store.save(other).await.unwrap(), Commit::Superseded));
        }
        assert_eq!(store.emit(&ended, number(1)).await, Commit::Superseded);
        store.assert_holds(&ended).await;
        assert_eq!(store.log(id(&ended)).await, log);
    }
}

pub async fn a_task_completed_just_after_it_was_canceled_stays_canceled(fixture: impl Fixture) {
    let store = fixture.store().await;
    let running = store.running().await;
    let canceled = store.apply(&running, Input::Cancel).await;
    assert!(matches!(store.try_apply(&running, complete(1)).await, Commit::Superseded));
    store.assert_holds(&canceled).await;
    assert_eq!(store.kinds(id(&running)).await.last(), Some(&EventKind::Canceled));
}

pub async fn save_inserts_and_replaces_and_logs_each_change_of_state(fixture: impl Fixture) {
    let store = fixture.store().await;
    let save = async |record| store.save(record).await.unwrap().applied().unwrap();
    let first = save(task().submitted(now())).await;
    store.assert_holds(&first).await;
    let second = save(after(first.record(), START)).await;
    let third = save((**second.record()).clone()).await;
    store.assert_holds(&third).await;
    assert_distinct([&first, &second, &third].map(StoredTask::revision));
    assert!(matches!(store.try_apply(&second, Input::Cancel).await, Commit::Superseded));
    assert_eq!(store.kinds(id(&first)).await, [EventKind::Submitted, EventKind::Started]);
    assert_eq!(store.total().await, 1);
}

pub async fn a_task_first_saved_as_terminal_has_one_event(fixture: impl Fixture) {
    let store = fixture.store().await;
    let record = after(&task().submitted(now()), Input::Cancel);
    let saved = store.save(record).await.unwrap().applied().unwrap();
    store.assert_holds(&saved).await;
    assert_eq!(store.kinds(id(&saved)).await, [EventKind::Canceled]);
}

pub async fn delete_removes_a_task_and_its_log_and_nothing_brings_it_back(fixture: impl Fixture) {
    let store = fixture.store().await;
    let (running, bystander) = (store.running().await, store.running().await);
    let failed = store.apply(&store.running().await, fail(1, 1)).await;
    store.emit_numbers(&running, 0..3).await;
    for task in [&running, &failed] {
        assert!(store.delete(id(task)).await.unwrap());
        assert!(!store.delete(id(task)).await.unwrap());
    }
    assert!(!store.delete(TaskId::new()).await.unwrap());
    assert!(matches!(store.try_apply(&running, complete(1)).await, Commit::Gone));
    assert_eq!(store.emit(&running, number(1)).await, Commit::Gone);
    store.assert_gone(id(&running)).await;
    store.assert_gone(id(&failed)).await;
    store.assert_holds(&bystander).await;
    assert_eq!(store.total().await, 1);
}

pub async fn a_task_saved_after_its_deletion_has_a_new_revision_and_log(fixture: impl Fixture) {
    let store = fixture.store().await;
    let first = store.add(task()).await;
    let running = store.apply(&first, START).await;
    store.delete(id(&first)).await.unwrap();
    let again = store.save((**first.record()).clone()).await.unwrap().applied().unwrap();
    assert_distinct([&first, &running, &again].map(StoredTask::revision));
    assert!(matches!(store.try_apply(&first, Input::Cancel).await, Commit::Superseded));
    assert_eq!(store.kinds(id(&first)).await, [EventKind::Submitted]);
}

pub async fn a_hint_if_given_stands_in_for_a_read(fixture: impl Fixture) {
    let store = fixture.store().await;
    assert!(store.from_hint(b"").is_none() && store.from_hint(b"\xff no hint").is_none());
    let mut large = task();
    large.payload = text_of_size(64 << 10);
    for new in [task(), large] {
        let waiting = store.add(new).await;
        let Some(hint) = store.to_hint(&waiting) else { continue };
        assert!(hint.len() <= 16 << 10, "a hint is a few kilobytes at most");
        let rebuilt = store.from_hint(&hint).expect("a store reads its own hint");
        store.assert_holds(&rebuilt).await;
        let running = store.apply(&rebuilt, START).await;
        let stale = store.from_hint(&hint).unwrap();
        assert!(matches!(store.try_apply(&stale, Input::Cancel).await, Commit::Superseded));
        store.assert_holds(&running).await;
        assert_eq!(store.kinds(id(&running)).await, [EventKind::Submitted, EventKind::Started]);
    }
}
