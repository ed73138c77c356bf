//! Watching a task, and following its log.

use futures_util::{StreamExt, TryStreamExt};
use taskplane_core::store::{Commit, Watch};
use taskplane_core::{ErrorKind, EventItem, EventKind, Gap, Input, TaskId};

use super::events::capped_at;
use super::subject::*;

pub async fn a_watch_wakes_for_each_write_and_the_removal_of_its_task(fixture: impl Fixture) {
    let store = fixture.store().await;
    for watch in [Watch::record, Watch::events] {
        let new = task();
        let mut changes = store.watch(watch(new.id)).await.unwrap();
        let waiting = wakes(&mut changes, store.add(new)).await;
        let waiting = wakes(&mut changes, store.apply(&waiting, redispatch(&waiting))).await;
        let saved = wakes(&mut changes, store.save(after(waiting.record(), START))).await;
        let running = saved.unwrap().applied().unwrap();
        wakes(&mut changes, store.apply(&running, complete(1))).await;
        assert!(wakes(&mut changes, store.delete(id(&running))).await.unwrap());
    }
}

pub async fn every_watch_of_events_wakes_for_an_append_however_late_it_looks(
    fixture: impl Fixture,
) {
    let store = fixture.store().await;
    let running = store.running().await;
    let watch = async || store.watch(Watch::events(id(&running))).await.unwrap();
    let (mut eager, mut late) = (watch().await, watch().await);
    drop(watch().await);
    for seq in 3..10 {
        assert_eq!(wakes(&mut eager, store.emit(&running, number(0))).await, Commit::Applied(seq));
    }
    assert_eq!(late.next().await, Some(()));
}

pub async fn a_follower_gets_each_event_as_it_is_written_and_ends_with_the_task(
    fixture: impl Fixture,
) {
    let store = fixture.store().await;
    let waiting = store.add(task()).await;
    let mut follower = store.0.clone().follow_events(id(&waiting), 0);
    let mut next = async || match follower.try_next().await.unwrap()? {
        EventItem::Event(event) => Some(event.kind),
        EventItem::Gap(gap) => panic!("nothing was dropped, yet {gap:?}"),
    };
    assert_eq!(next().await, Some(EventKind::Submitted));
    let (kind, running) = tokio::join!(biased; next(), store.apply(&waiting, START));
    assert_eq!(kind, Some(EventKind::Started));
    let (kind, _) = tokio::join!(biased; next(), store.emit(&running, number(1)));
    assert_eq!(kind, Some(EventKind::Emitted));
    let (kind, _) = tokio::join!(biased; next(), store.apply(&running, Input::Cancel));
    assert_eq!(kind, Some(EventKind::Canceled));
    assert_eq!(next().await, None);
}

pub async fn followers_who_join_during_appends_miss_and_repeat_nothing(fixture: impl Fixture) {
    let store = fixture.store().await;
    let running = store.running().await;
    let mut followers = Vec::new();
    for round in 0..10 {
        let after = if round % 2 == 0 { 0 } else { round * 15 };
        followers.push((after, tokio::spawn(store.clone().followed(id(&running), after))));
        store.emit_numbers(&running, round * 15..(round + 1) * 15).await;
    }
    store.apply(&running, complete(1)).await;
    let log = Vec::from_iter(store.log(id(&running)).await.into_iter().map(EventItem::Event));
    assert_eq!(log.len(), 153);
    for (after, follower) in followers {
        assert_eq!(follower.await.unwrap(), log[after as usize..]);
    }
}

pub async fn a_stalled_follower_holds_up_no_one_and_then_gets_a_gap(fixture: impl Fixture) {
    let store = fixture.with(capped_at(8)).await;
    let running = store.running().await;
    let mut follower = store.0.clone().follow_events(id(&running), 2);
    let (first, _) = tokio::join!(biased; follower.try_next(), store.emit(&running, number(0)));
    for seq in 4..=200 {
        assert_eq!(store.emit(&running, text_of_size(16 << 10)).await, Commit::Applied(seq));
    }
    assert_eq!(store.log(id(&running)).await.len(), 8);
    store.apply(&running, complete(1)).await;

    let mut items = Vec::from_iter(first.unwrap());
    items.extend(follower.try_collect::<Vec<_>>().await.unwrap());
    assert_accounts_for(&items, 2, 201);
    let last_gap = &items[items.len() - 9];
    assert!(matches!(last_gap, EventItem::Gap(Gap { last: 193, .. })), "{last_gap:?}");
}

pub async fn a_follower_racing_a_short_log_is_told_of_every_position(fixture: impl Fixture) {
    let store = fixture.with(capped_at(3)).await;
    let running = store.running().await;
    let follower = tokio::spawn(store.clone().followed(id(&running), 0));
    store.emit_numbers(&running, 3..=200).await;
    store.apply(&running, complete(1)).await;
    let items = follower.await.unwrap();
    assert_accounts_for(&items, 0, 201);
    for item in items {
        if let EventItem::Event(event) = item
            && event.kind == EventKind::Emitted
        {
            assert_eq!(event.data, Some(number(event.seq)));
        }
    }
}

pub async fn following_ends_when_the_task_is_gone(fixture: impl Fixture) {
    let store = fixture.store().await;
    assert_eq!(store.clone().followed(TaskId::new(), 0).await, []);
    let task = id(&store.running().await);
    let (items, deleted) =
        tokio::join!(biased; store.clone().followed(task, 2), store.delete(task));
    assert_eq!((items, deleted.unwrap()), (vec![], true));
}

pub async fn following_from_beyond_the_end_is_an_error_that_ends_the_stream(fixture: impl Fixture) {
    let store = fixture.store().await;
    let running = store.running().await;
    let done = store.apply(&store.running().await, complete(1)).await;
    assert_eq!(store.clone().followed(id(&done), 3).await, []);
    for (task, beyond) in [(&running, 3), (&done, 4)] {
        let mut follower = store.0.clone().follow_events(id(task), beyond);
        assert_eq!(follower.try_next().await.unwrap_err().kind(), ErrorKind::InvalidRequest);
        assert!(follower.next().await.is_none());
    }
}
