use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use taskplane_core::store::{ListTasks, PutControl, Scan, TaskFilter, Update, Watch};
use taskplane_core::{Clock, ErrorKind, Input, TaskState, TaskStore};
use taskplane_task_store::{InMemoryTaskStore, TaskStoreConfig};
use taskplane_testkit::{Fault, Faults, FaultyStore};

use crate::steps::*;

#[tokio::test(start_paused = true)]
async fn pages_are_full_and_clamped_and_a_cap_of_zero_acts_as_one() {
    let cases = [(1000, None, 50), (1000, Some(5000), 1000), (20, None, 20), (0, Some(9), 1)];
    for (cap, asked, given) in cases {
        let store = store(|config| config.with_max_page_size(cap));
        store.put_many(1001, waiting).await;
        let mut request = ListTasks::default();
        request.page_size = asked;
        let page = store.list(&request).await.unwrap();
        assert_eq!((page.tasks.len(), page.next_page_token.is_some()), (given, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_of_another_store_is_refused() {
    let (one, other) = (InMemoryTaskStore::new(), InMemoryTaskStore::new());
    one.put_many(2, waiting).await;
    other.put_many(2, waiting).await;
    let token = one.list(&ListTasks::default().with_page_size(1)).await.unwrap().next_page_token;
    let error =
        other.list(&ListTasks::default().with_page_token(token.unwrap())).await.unwrap_err();
    assert!(error.to_string().starts_with("invalid page token"), "{error}");
}

/// A step looks at no more than about a thousand tasks, and a list yields between steps.
#[tokio::test(start_paused = true)]
async fn scans_and_lists_by_state_do_not_wade_through_other_tasks() {
    let store = InMemoryTaskStore::new();
    let rejected = store.put(after(&waiting(), &Input::Revoke)).await;
    store.put_many(5000, ended).await;
    let unfinished = store.put(running()).await;

    let step = store.scan_unfinished(&Scan::new(TaskFilter::default())).await.unwrap();
    assert_eq!((step.tasks[0].record().id(), step.done), (unfinished, true));
    let request = ListTasks::new(TaskFilter::default().with_state(TaskState::Rejected));
    let page = store.list(&request).now_or_never().expect("one step is enough").unwrap();
    assert_eq!((page.tasks[0].id(), page.next_page_token), (rejected, None));
}

#[tokio::test(start_paused = true)]
async fn a_rare_name_is_found_behind_many_steps_of_other_tasks() {
    let store = InMemoryTaskStore::new();
    let filter = TaskFilter::default().with_name("rare".parse().unwrap());
    let mut rare = Vec::new();
    for _ in 0..3 {
        let mut task = new_task();
        task.name = filter.name.clone().unwrap();
        rare.push(store.put(task.submitted(Clock::system().now())).await);
        store.put_many(1023, waiting).await;
    }
    let page = store.list(&ListTasks::new(filter.clone())).await.unwrap();
    assert_eq!(Vec::from_iter(page.tasks.iter().rev().map(|record| record.id())), rare);

    let mut scan = Scan::new(filter);
    for (id, last) in rare.into_iter().zip([false, false, true]) {
        let step = store.scan_unfinished(&scan).await.unwrap();
        assert_eq!((step.tasks.len(), step.tasks[0].record().id(), step.done), (1, id, last));
        scan.after = step.position;
    }
}

#[tokio::test(start_paused = true)]
async fn reads_share_the_record_and_removal_lets_go_of_it() {
    let store = InMemoryTaskStore::new();
    let id = store.put(waiting()).await;
    let read = store.get(id).await.unwrap().unwrap().into_record();
    assert!(Arc::ptr_eq(&read, &store.list(&ListTasks::default()).await.unwrap().tasks[0]));
    let next = store.apply(id, &START).await.into_record();
    assert!(std::ptr::eq(read.payload().as_str(), next.payload().as_str()));
    store.delete(id).await.unwrap();
    assert_eq!((Arc::strong_count(&read), Arc::strong_count(&next)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_log_is_never_truncated_to_nothing() {
    let mut by_field = TaskStoreConfig::default();
    by_field.max_events_per_task = Some(0);
    let by_setter = TaskStoreConfig::default().with_max_events_per_task(Some(0));
    for store in [by_field, by_setter].map(InMemoryTaskStore::with_config) {
        let id = store.put(waiting()).await;
        assert_eq!(store.earliest_event_seq(id).await.unwrap(), Some(1));
        store.apply(id, &START).await;
        assert_eq!(store.earliest_event_seq(id).await.unwrap(), Some(2));
        assert!(store.event_log_covers(id, 1).await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn the_byte_cap_drops_the_oldest_events_but_never_the_latest() {
    let store = store(|config| config.with_max_event_bytes_per_task(Some(100)));
    let id = store.put(running()).await;
    for (size, earliest) in [(50, 1), (50, 1), (2, 3), (500, 5), (60, 6), (40, 6)] {
        store.emit(id, size).await;
        assert_eq!(store.earliest_event_seq(id).await.unwrap(), Some(earliest), "size {size}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_without_caps_keeps_every_event() {
    let store =
        store(|config| config.with_max_events_per_task(None).with_max_event_bytes_per_task(None));
    let id = store.put(running()).await;
    for _ in 0..600 {
        store.emit(id, 8 << 10).await;
    }
    assert_eq!(store.earliest_event_seq(id).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_emits_in_a_loop_gives_up_its_thread_now_and_then() {
    let store = InMemoryTaskStore::new();
    let id = store.put(running()).await;
    let other = tokio::spawn(async {});
    while !other.is_finished() {
        assert!(store.emit(id, 2).await < 10_000, "nothing else has run");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_wakes_only_for_what_it_asked_and_merges_wake_ups() {
    let store = InMemoryTaskStore::new();
    let id = store.put(running()).await;
    let mut record = store.watch(Watch::record(id)).await.unwrap();
    let mut events = store.watch(Watch::events(id)).await.unwrap();
    store.put(running()).await;
    assert_eq!(events.next().now_or_never(), None);
    store.emit(id, 2).await;
    store.emit(id, 2).await;
    assert_eq!(record.next().now_or_never(), None);
    assert_eq!(events.next().now_or_never(), Some(Some(())));
    assert_eq!(events.next().now_or_never(), None);
}

#[tokio::test(start_paused = true)]
async fn an_update_to_another_task_and_a_bad_control_name_are_invalid_requests() {
    let store = InMemoryTaskStore::new();
    let read = store.get(store.put(waiting()).await).await.unwrap().unwrap();
    let errors = [
        store.update(Update::new(&read, waiting())).await.err(),
        store.put_control(PutControl::new("", "on", None)).await.err(),
        store.get_control(&"x".repeat(256)).await.err(),
        store.watch_control("").await.err(),
    ];
    assert_eq!(errors.map(|error| error.map(|e| e.kind())), [Some(ErrorKind::InvalidRequest); 4]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_polled_again_after_an_error_carries_on_where_it_was() {
    let (store, faults) = (Arc::new(InMemoryTaskStore::new()), Faults::new());
    let id = store.put(running()).await;
    let mut calls = 0;
    faults.set(move |_| {
        calls += 1;
        if calls % 2 == 0 { Fault::Fail(ErrorKind::Unavailable) } else { Fault::None }
    });
    let follower = Arc::new(FaultyStore::new(store.clone(), faults)).follow_events(id, 0);
    let writer = async {
        for _ in 0..3 {
            tokio::time::sleep(HOUR).await;
            store.emit(id, 2).await;
        }
        store.apply(id, &Input::Cancel).await;
    };
    let (items, ()) = tokio::join!(follower.collect::<Vec<_>>(), writer);
    assert!(items.iter().any(Result::is_err));
    assert_eq!(Vec::from_iter(items.iter().flatten().map(|item| item.position())), [1, 2, 3, 4, 5]);
}
