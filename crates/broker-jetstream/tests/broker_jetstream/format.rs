use serde_json::{Value, json};
use taskplane_core::broker::Route;
use taskplane_core::{Broker, InvocationId, Priority};

use crate::support::*;

const PLAIN: &[u8] = include_bytes!("golden/plain.v1");
const DELAYED: &[u8] = include_bytes!("golden/delayed.v1");
const LAYOUT: &str = include_str!("golden/layout.v1.json");

fn invocation() -> InvocationId {
    "0198c5a2-7b1e-7c3a-9f10-5d2e8a4b6c70:3".parse().unwrap()
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn what_is_stored_matches_the_golden_files() {
    let site = Site::shared();
    let broker = site.open().await;
    let mut delayed = Route::named(invocation(), "py::Mail.send".parse().unwrap());
    (delayed.priority, delayed.principal) = (Priority::High, "ada".parse().unwrap());
    delayed.not_before = Some("2100-01-02T03:04:05.678Z".parse().unwrap());
    delayed.hint = Some("two\nlines".into());
    put(&broker, Route::global(invocation())).await;
    put(&broker, delayed).await;

    let (connection, stream) = (site.connect().await, site.stream());
    let stored = async |sequence| connection.message_at(&stream, sequence).await.unwrap().unwrap();
    let (plain, delayed) = (stored(1).await, stored(2).await);
    assert_eq!((&plain.payload[..], &delayed.payload[..]), (PLAIN, DELAYED));

    let header = |name| delayed.headers.get(name).unwrap().as_str();
    let listed = site.api("CONSUMER.LIST", "", json!({})).await;
    let filters = listed["consumers"].as_array().unwrap().iter().map(|consumer| {
        (consumer["name"].as_str().unwrap().into(), consumer["config"]["filter_subject"].clone())
    });
    let layout = json!({
        "stream": stream,
        "subjects": site.stream_info().await["config"]["subjects"],
        "consumers": Value::Object(filters.collect()),
        "plain": plain.subject,
        "delayed": delayed.subject.rsplit_once('.').unwrap().0,
        "schedule": header("Nats-Schedule"),
        "target": header("Nats-Schedule-Target"),
    });
    let golden = LAYOUT.replace("NAMESPACE", site.config.namespace.as_str());
    assert_eq!(layout, golden.parse::<Value>().unwrap(), "{layout}");
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn the_golden_files_are_read_in_lanes_that_no_producer_announced() {
    let site = Site::shared();
    let broker = site.open().await;
    site.publish("ready.jobs.high.0", PLAIN).await;
    site.publish("ready.jobs.low.7.00000000000000aa", DELAYED).await;
    let mut worker = Worker::of(&broker).await;
    for hint in [None, Some("two\nlines".into())] {
        let delivery = worker.lease(1).await.remove(0);
        assert_eq!((delivery.invocation, delivery.hint), (invocation(), hint));
    }
}

#[tokio::test]
#[ignore = "needs NATS: run cargo xtask test"]
async fn a_message_that_does_not_decode_is_set_aside_and_the_rest_go_on() {
    for by_lease in [true, false] {
        let site = Site::shared();
        let broker = site.open().await;
        let unreadable = [("rubbish", "not a queued invocation"), (r#"{"v":2}"#, "format 2")];
        for (body, _) in unreadable {
            site.publish("ready.jobs.normal.0", body).await;
        }
        let id = put(&broker, job()).await;
        let taken = match by_lease {
            true => Worker::of(&broker).await.work(1).await,
            false => broker.retrieve_invocations(1, None).await.unwrap(),
        };
        assert_eq!(taken, [id]);
        site.comes_to_hold(0).await;

        let (connection, aside) = (site.connect().await, site.config.namespace.stream("aside"));
        for ((body, reason), sequence) in unreadable.into_iter().zip(1..) {
            let kept = connection.message_at(&aside, sequence).await.unwrap().unwrap();
            let header = |name| kept.headers.get(name).unwrap().as_str();
            assert_eq!(kept.payload, body);
            assert!(header("Taskplane-Reason").contains(reason));
            assert!(header("Taskplane-Subject").ends_with("ready.jobs.normal.0"));
        }
        assert!(connection.message_at(&aside, 3).await.unwrap().is_none());
    }
}
