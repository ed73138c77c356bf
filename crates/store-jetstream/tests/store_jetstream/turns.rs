//! Reads take turns, of which there are 256. A caller that is not polled must not keep one.

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::{Value, json};
use taskplane_core::store::{EventRead, ReadEvents};
use taskplane_core::{Gap, TaskState, TaskStore};

use crate::support::*;

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn reads_that_are_no_longer_polled_hold_up_no_other() {
    let store = Store::new(config()).await;
    let waiting = id(&store.add(task()).await);

    // As in a buffered stream, while the body of its loop awaits something else.
    let mut stalled = Vec::new();
    while stalled.len() < 1_000 {
        let mut read = store.get(waiting);
        if (&mut read).now_or_never().is_none() {
            stalled.push(read);
        }
    }
    assert_eq!(within_a_minute(store.state(waiting)).await, Some(TaskState::Submitted));
    for read in within_a_minute(join_all(stalled)).await {
        assert_eq!(id(&read.unwrap().unwrap()), waiting);
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_crowd_that_finds_events_missing_is_told_of_the_gap() {
    let store = Store::new(config()).await;
    let running = store.talkative(40).await;
    let slots = store.subject(&format!("t.{}.e.*", id(&running)));
    let purge = format!("STREAM.PURGE.{}", store.stream());
    let newest = &store.stream_info().await["state"]["last_seq"];
    store.nats.api::<Value>(&purge, &json!({ "filter": slots, "seq": newest })).await.unwrap();

    // Each asks for the record while its reads of later events are under way.
    let request = ReadEvents::new(id(&running), 2);
    for read in within_a_minute(join_all((0..300).map(|_| store.read_events(&request)))).await {
        let read = read.unwrap();
        assert!(matches!(read, EventRead::Gap(Gap { first: 3, last: 3 })), "{read:?}");
    }
}
