//! Control records.

use taskplane_core::Bytes;
use taskplane_core::store::{Commit, Control, PutControl};

use super::subject::*;

impl Subject {
    async fn put(&self, name: &str, value: impl Into<Bytes>, expected: Option<u64>) -> Option<u64> {
        self.put_control(PutControl::new(name, value, expected)).await.map(Commit::applied).unwrap()
    }

    async fn control(&self, name: &str) -> Option<Control> {
        self.get_control(name).await.unwrap()
    }
}

pub async fn a_control_record_changes_only_by_compare_and_set(fixture: impl Fixture) {
    let store = fixture.store().await;
    assert_eq!(store.put("flag", "early", Some(1)).await, None);
    assert_eq!(store.control("flag").await, None);
    let first = store.put("flag", "on", None).await.unwrap();
    assert_eq!(store.control("flag").await, Some(Control::new("on".into(), first)));
    let second = store.put("flag", "on", Some(first)).await.unwrap();
    for stale in [None, Some(first)] {
        let outcome = store.put_control(PutControl::new("flag", "late", stale)).await.unwrap();
        assert_eq!(outcome, Commit::Superseded);
    }
    let third = store.put("flag", "", Some(second)).await.unwrap();
    assert_eq!(store.control("flag").await, Some(Control::new(Bytes::new(), third)));
    assert_distinct([first, second, third]);
    assert_eq!(store.total().await, 0);
}

pub async fn any_text_names_a_control_record_and_any_bytes_fill_it(fixture: impl Fixture) {
    let store = fixture.store().await;
    let longest = "é".repeat(127) + "x";
    let names = ["a", "A", "a.b", "a b", "a/b", "a_b", "*", ">", ".", "\n\0", &longest];
    for (name, n) in names.into_iter().zip(0..) {
        assert!(store.put(name, vec![0, 0xff, n], None).await.is_some(), "{name:?}");
    }
    for (name, n) in names.into_iter().zip(0..) {
        assert_eq!(store.control(name).await.unwrap().value, vec![0, 0xff, n], "{name:?}");
    }
}

pub async fn one_of_many_racing_control_writes_wins(fixture: impl Fixture) {
    let store = fixture.store().await;
    let mut expected = None;
    for _ in 0..3 {
        let put = |store: Subject, n: u64| async move {
            let revision = store.put("tick", n.to_string(), expected).await?;
            Some(Control::new(n.to_string().into(), revision))
        };
        let winners = Vec::from_iter(store.race(16, put).await.into_iter().flatten());
        assert_eq!(winners, [store.control("tick").await.unwrap()]);
        expected = Some(winners[0].revision);
    }
}

pub async fn a_control_watch_wakes_for_each_write_from_the_first(fixture: impl Fixture) {
    let store = fixture.store().await;
    let mut changes = store.watch_control("pause.*").await.unwrap();
    let mut late = store.watch_control("pause.*").await.unwrap();
    let mut revision = None;
    for _ in 0..3 {
        revision = wakes(&mut changes, store.put("pause.*", "on", revision)).await;
        assert!(revision.is_some());
    }
    assert_eq!(futures_util::StreamExt::next(&mut late).await, Some(()));
}
