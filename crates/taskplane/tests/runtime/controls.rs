//! The stored form of pauses, schedules and the repairer's claim.

use taskplane::{Clock, Error, ErrorKind, TaskStore};
use taskplane_core::store::PutControl;
use taskplane_testkit::eventually;

use crate::rig::{Fixture, Job, double, serve};

async fn read(store: &dyn TaskStore, name: &str) -> String {
    let control = store.get_control(name).await.unwrap();
    control.map_or_else(String::new, |control| String::from_utf8(control.value.to_vec()).unwrap())
}

async fn write(store: &dyn TaskStore, name: &str, text: &'static str) {
    let revision = store.get_control(name).await.unwrap().map(|control| control.revision);
    store.put_control(PutControl::new(name, text, revision)).await.unwrap().applied().unwrap();
}

async fn control_records_keep_their_stored_form(fx: Fixture) {
    const SCHEDULE: &str = "schedule:yearly:default";
    let store = fx.store().await;
    write(&*store, SCHEDULE, r#"{"v":1,"value":"2029-01-01T00:00:00Z"}"#).await;
    let clock = Clock::starting_at("2030-06-01T00:00Z".parse().unwrap());
    let runtime = fx.builder().await.clock(clock).build().await.unwrap();

    runtime.pause("b").await.unwrap();
    runtime.pause("a").await.unwrap();
    assert_eq!(read(&*store, "paused").await, r#"{"v":1,"value":["a","b"]}"#);

    let _scheduler = runtime.schedule("yearly", "0 0 1 1 *", Job(1)).start().await.unwrap();
    let golden = r#"{"v":1,"value":"2030-01-01T00:00:00Z"}"#;
    eventually(golden, async || read(&*store, SCHEDULE).await == golden).await;

    let _worker = serve(&runtime, double).await;
    eventually("a repairer", async || !read(&*store, "repairer").await.is_empty()).await;
    let claim = read(&*store, "repairer").await.replace(char::is_numeric, "");
    assert_eq!(claim, r#"{"v":,"value":}"#);
}

async fn a_control_record_keeps_the_fields_of_a_later_release(fx: Fixture) {
    let (runtime, store) = (fx.runtime().await, fx.store().await);
    write(&*store, "paused", r#"{"v":1,"value":["a"],"until":{"a":[1,"x"]}}"#).await;
    runtime.pause("b").await.unwrap();
    assert_eq!(read(&*store, "paused").await, r#"{"v":1,"value":["a","b"],"until":{"a":[1,"x"]}}"#);
}

async fn a_newer_or_corrupt_control_record_is_refused_by_name_and_left_alone(fx: Fixture) {
    let (runtime, store) = (fx.runtime().await, fx.store().await);
    for (text, kind, says) in [
        (r#"{"v":2,"queues":7}"#, ErrorKind::NewerFormat, "format version 2"),
        (r#"{"v":1,"value":7}"#, ErrorKind::Corrupt, "is corrupt"),
        ("not json", ErrorKind::Corrupt, "is corrupt"),
    ] {
        for name in ["paused", "schedule:s:default"] {
            write(&*store, name, text).await;
        }
        for answer in [
            runtime.pause("a").await,
            runtime.queues().await.map(drop),
            runtime.worker().register(double).start().await.map(drop),
            runtime.schedule("s", "* * * * *", Job(1)).start().await.map(drop),
        ] {
            let Err(Error::Backend(error)) = answer else { panic!("{text}: {answer:?}") };
            assert!(error.kind() == kind && error.to_string().contains(says), "{error}");
        }
        for name in ["paused", "schedule:s:default"] {
            assert_eq!(read(&*store, name).await, text);
        }
    }
}

cases! {
    control_records_keep_their_stored_form,
    a_control_record_keeps_the_fields_of_a_later_release,
    a_newer_or_corrupt_control_record_is_refused_by_name_and_left_alone,
}
