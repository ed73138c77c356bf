//! Listing, counting and scanning.

use std::collections::HashSet;

use taskplane_core::store::{ListTasks, Scan, StoredTask, TaskFilter};
use taskplane_core::{ErrorKind, Input, TaskId, TaskState};

use super::StoreSettings;
use super::subject::*;

fn scan_after(position: u64) -> Scan {
    let mut scan = Scan::new(TaskFilter::default());
    scan.after = position;
    scan
}

pub async fn an_empty_store_lists_counts_and_scans_nothing(fixture: impl Fixture) {
    let store = fixture.store().await;
    assert_eq!(store.listed(TaskFilter::default()).await, []);
    assert_eq!(store.total().await, 0);
    let (met, position) = store.scanned(scan_after(0)).await;
    assert_eq!(met, []);
    let first = store.add(task()).await;
    assert_eq!(store.scanned(scan_after(position)).await.0, [id(&first)]);
}

pub async fn lists_and_scans_go_by_the_last_write_to_the_record(fixture: impl Fixture) {
    let store = fixture.store().await;
    let [a, b, c, d] = store.add_many(4).await.try_into().unwrap();
    let b = store.apply(&b, START).await;
    let a = store.apply(&a, redispatch(&a)).await;
    let c = store.apply(&c, Input::Cancel).await;
    store.emit_numbers(&b, 0..2).await;
    let listed = store.walk(ListTasks::default(), 50).await;
    assert_eq!(listed, [&c, &a, &b, &d].map(|task| task.record().clone()));
    assert_eq!(store.scanned(scan_after(0)).await.0, ids(&[d, b, a]));
}

/// A task for each name, principal and state, oldest write first.
async fn one_of_each(store: &Subject, names: &[&str], principals: &[&str]) -> Vec<StoredTask> {
    let mut tasks = Vec::new();
    for (name, principal) in names.iter().flat_map(|n| principals.iter().map(move |p| (n, p))) {
        let histories = [
            vec![],
            vec![START],
            vec![START, complete(1)],
            vec![START, fail(1, 1)],
            vec![Input::Cancel],
            vec![Input::Revoke],
        ];
        for history in histories {
            let mut new = task();
            (new.name, new.principal) = (name.parse().unwrap(), principal.parse().unwrap());
            let mut task = store.add(new).await;
            for input in history {
                task = store.apply(&task, input).await;
            }
            tasks.push(task);
        }
    }
    tasks
}

pub async fn lists_counts_and_scans_filter_by_state_name_and_principal(fixture: impl Fixture) {
    let store = fixture.store().await;
    let tasks = one_of_each(&store, &["mail", "mail.send"], &["ada", "*"]).await;
    let states = tasks[..6].iter().map(|task| Some(task.record().state())).chain([None]);
    let owners = [
        (None, None),
        (Some("mail"), None),
        (None, Some("*")),
        (Some("mail.send"), Some("ada")),
        (Some("Mail"), None),
    ];
    for (state, (name, principal)) in states.flat_map(|state| owners.map(|owner| (state, owner))) {
        let mut filter = TaskFilter::default();
        filter.state = state;
        filter.name = name.map(|name| name.parse().unwrap());
        filter.principal = principal.map(|principal| principal.parse().unwrap());
        let matching = || tasks.iter().filter(|task| filter.matches(task.record()));
        let unfinished = matching().filter(|task| !task.record().state().is_terminal());

        let listed = store.listed(filter.clone()).await;
        assert_eq!(listed, Vec::from_iter(matching().rev().map(id)), "{filter:?}");
        assert_eq!(store.count(&filter).await.unwrap(), listed.len() as u64, "{filter:?}");
        let (met, _) = store.scanned(Scan::new(filter.clone())).await;
        assert_eq!(met, Vec::from_iter(unfinished.map(id)), "{filter:?}");
    }
}

pub async fn a_page_holds_at_most_what_was_asked_or_fifty_or_the_cap(fixture: impl Fixture) {
    let cases = [
        (1000, [(None, 50), (Some(0), 50), (Some(7), 7)]),
        (9, [(None, 9), (Some(u32::MAX), 9), (Some(1), 1)]),
    ];
    for (max_page_size, requests) in cases {
        let store = fixture.with(StoreSettings { max_page_size, ..StoreSettings::default() }).await;
        let newest_first =
            Vec::from_iter(store.add_many(55).await.into_iter().rev().map(StoredTask::into_record));
        for (page_size, most) in requests {
            let mut request = ListTasks::default();
            request.page_size = page_size;
            assert_eq!(store.walk(request, most).await, newest_first);
        }
    }
}

pub async fn a_bad_page_token_is_an_invalid_request(fixture: impl Fixture) {
    let store = fixture.store().await;
    store.add_many(2).await;
    for token in ["not a token", "\0é", "-1", &"9".repeat(5000)] {
        let error = store.list(&ListTasks::default().with_page_token(token)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidRequest, "{error}");
    }
}

pub async fn a_task_unchanged_throughout_a_walk_appears_exactly_once(fixture: impl Fixture) {
    let store = fixture.store().await;
    let mut unchanged = store.add_many(40).await;
    let mut request = ListTasks::default().with_page_size(4);
    let mut listed = Vec::new();
    loop {
        let page = store.list(&request).await.unwrap();
        listed.extend(page.tasks.iter().map(|record| record.id()));
        let Some(token) = page.next_page_token else { break };
        request = request.with_page_token(token);
        if unchanged.len() > 25 {
            // The tasks on either side of the token go, and an older one moves to the front.
            let boundary = unchanged.iter().position(|task| listed.contains(&id(task)));
            let at = boundary.unwrap_or(1).max(1);
            for task in Vec::from_iter(unchanged.drain(at - 1..=at)) {
                store.delete(id(&task)).await.unwrap();
            }
            store.apply(&unchanged.remove(0), START).await;
            store.add(task()).await;
        }
    }
    let unchanged = ids(&unchanged);
    listed.retain(|task| unchanged.contains(task));
    listed.reverse();
    assert_eq!(listed, unchanged);
}

pub async fn a_resumed_scan_meets_only_what_has_changed(fixture: impl Fixture) {
    let store = fixture.store().await;
    let tasks = store.add_many(10).await;
    let mut in_threes = scan_after(0);
    in_threes.limit = 3;
    let (met, position) = store.scanned(in_threes).await;
    assert_eq!(met, ids(&tasks));
    let (met, position) = store.scanned(scan_after(position)).await;
    assert_eq!(met, []);

    let started = store.apply(&tasks[4], START).await;
    store.apply(&tasks[5], Input::Cancel).await;
    let added = store.add(task()).await;
    let (met, position) = store.scanned(scan_after(position)).await;
    assert_eq!(met, [id(&started), id(&added)]);
    store.emit_numbers(&started, 0..2).await;
    assert_eq!(store.scanned(scan_after(position)).await.0, []);
}

pub async fn a_scan_stops_at_until_and_can_go_on_from_there(fixture: impl Fixture) {
    let store = fixture.store().await;
    let early = store.add_many(4).await;
    let (_, mark) = store.scanned(scan_after(0)).await;
    let mut late = store.add_many(3).await;
    late.push(store.apply(&early[0], START).await);
    let mut bounded = scan_after(0);
    (bounded.until, bounded.limit) = (mark, 2);
    let (met, position) = store.scanned(bounded.clone()).await;
    assert_eq!(met, ids(&early[1..]));
    assert_eq!(store.scanned(scan_after(position)).await.0, ids(&late));
    bounded.after = mark;
    assert_eq!(store.scanned(bounded).await.0, []);
}

pub async fn a_scanned_task_can_be_updated_without_another_read(fixture: impl Fixture) {
    let store = fixture.store().await;
    store.emit_numbers(&store.running().await, 0..2).await;
    let mut scan = scan_after(0);
    let task = loop {
        let mut step = store.scan_unfinished(&scan).await.unwrap();
        if let Some(task) = step.tasks.pop() {
            break task;
        }
        assert!(!step.done, "the scan missed the task");
        scan.after = step.position;
    };
    store.assert_holds(&task).await;
    assert_eq!(store.apply(&task, Input::Cancel).await.record().state(), TaskState::Canceled);
    assert_eq!(store.log(id(&task)).await.len(), 5);
}

pub async fn a_scan_beside_writers_passes_over_no_task(fixture: impl Fixture) {
    let store = fixture.store().await;
    let writers = store.clone();
    let writers = tokio::spawn(async move {
        writers.race(4, |store, _| async move { ids(&store.add_many(40).await) }).await.concat()
    });
    let (mut met, mut position) = (HashSet::<TaskId>::new(), 0);
    loop {
        let last_round = writers.is_finished();
        let (more, reached) = store.scanned(scan_after(position)).await;
        met.extend(more);
        position = reached;
        if last_round {
            break;
        }
        tokio::task::yield_now().await;
    }
    assert_eq!(met, HashSet::from_iter(writers.await.unwrap()));
}

pub async fn a_scan_does_not_end_without_a_task_that_keeps_changing(fixture: impl Fixture) {
    let store = fixture.store().await;
    let mut task = store.add(task()).await;
    let (restless, writer) = (id(&task), store.clone());
    let writer = tokio::spawn(async move {
        for _ in 0..200 {
            task = writer.apply(&task, redispatch(&task)).await;
            tokio::task::yield_now().await;
        }
    });
    while !writer.is_finished() {
        assert!(store.scanned(scan_after(0)).await.0.contains(&restless));
    }
    writer.await.unwrap();
}
