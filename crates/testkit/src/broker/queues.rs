//! Routing, retrieving, counting and purging.

use futures_util::FutureExt;
use futures_util::future::join_all;
use taskplane_core::broker::Route;
use taskplane_core::{InvocationId, TaskId};

use super::rig::*;

pub async fn a_fresh_broker_answers_and_holds_nothing(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    broker.ping().await.unwrap();
    for queue in [None, Some(&a)] {
        assert_eq!(broker.next(queue).await, None);
        assert_eq!(broker.retrieve_invocations(5, queue).await.unwrap(), []);
        assert_eq!(broker.count_invocations(queue).await.unwrap(), 0);
        assert!(broker.stats(queue).await.unwrap().iter().all(|stats| counts(stats) == [0; 3]));
        broker.purge(queue).await.unwrap();
    }
    assert_eq!(broker.retrieve_invocation_for_language("python").await.unwrap(), None);
}

pub async fn the_global_queue_is_first_in_first_out(fixture: Fixture) {
    let broker = fixture.start().await;
    // Newest id first, so that sorting by id does not pass for order of arrival.
    let ids = edit(new_ids(40), |ids| ids.reverse());
    broker.route_invocation(&ids[0]).await.unwrap();
    broker.route_invocations(&ids[1..39]).await.unwrap();
    broker.route_invocations(&[]).await.unwrap();
    broker.route_invocation(&ids[39]).await.unwrap();
    assert_eq!(broker.next(None).await, Some(ids[0]));
    assert_eq!(broker.drain(None).await, ids[1..]);
}

pub async fn retrieving_by_name_takes_from_that_queue_only_and_in_order(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "b"]));
    let others = [broker.put(to_global()).await, broker.put(to(&b)).await];
    let ids = new_ids(5);
    for id in &ids {
        broker.route_invocation_for_task(id, &a).await.unwrap();
    }
    assert_eq!(broker.next(Some(&a)).await, Some(ids[0]));
    assert_eq!(broker.drain(Some(&a)).await, ids[1..]);
    assert_eq!(broker.drain(None).await, others);
}

pub async fn retrieving_without_a_name_takes_the_global_queue_first(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let named = broker.fill(&a, 2).await;
    let global = broker.fill_like(to_global(), 2).await;
    assert_eq!(broker.take(3, None).await, [global[0], global[1], named[0]]);
    let late = broker.put(to_global()).await;
    assert_eq!([broker.next(None).await, broker.next(None).await], [Some(late), Some(named[1])]);
}

pub async fn a_batch_retrieval_takes_no_more_than_asked(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let ids = broker.fill(&a, 10).await;
    assert_eq!(broker.retrieve_invocations(0, Some(&a)).await.unwrap(), []);
    assert_eq!(broker.take(4, Some(&a)).await, ids[..4]);
    let mut rest = broker.retrieve_invocations(usize::MAX, None).await.unwrap();
    assert!(!rest.is_empty());
    rest.extend(broker.drain(None).await);
    assert_eq!(rest, ids[4..]);
}

pub async fn a_batch_goes_to_several_queues_in_order(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "b"]));
    let routes: Vec<_> = (0..50).flat_map(|_| [to(&a), to(&b), to_global()]).collect();
    let answers = broker.route_batch(routes.clone()).await;
    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 150, "{answers:?}");
    for queue in [Some(&a), Some(&b), None] {
        let there = routes.iter().filter(|route| route.queue.as_ref() == queue);
        let expected: Vec<_> = there.map(|route| route.invocation).collect();
        assert_eq!(broker.drain(queue).await, expected);
    }
    assert!(broker.route_batch(Vec::new()).await.is_empty());
}

pub async fn each_dispatch_of_a_task_is_queued_as_it_was_given(fixture: Fixture) {
    let (broker, task) = (fixture.start().await, TaskId::new());
    let ids = [0, 1, u32::MAX].map(|dispatch| InvocationId::of(task, dispatch));
    broker.route_invocations(&ids).await.unwrap();
    assert_eq!(broker.drain(None).await, ids);
}

pub async fn a_language_gets_the_global_queue_and_then_only_its_own(fixture: Fixture) {
    let broker = fixture.start().await;
    let mut routed = Vec::new();
    for name in names(["python::a", "py::a", "Python::a", "python.a", "go::python"]) {
        routed.push(broker.put(to(&name)).await);
    }
    let global = broker.put(to_global()).await;
    let next = async |language| broker.retrieve_invocation_for_language(language).await.unwrap();
    assert_eq!(next("python").await, Some(global));
    for nobody in ["p", "python::", "python::a", "*", ">", "a b"] {
        assert_eq!(next(nobody).await, None, "{nobody:?}");
    }
    for (language, id) in ["python", "py", "Python", "", "go"].into_iter().zip(routed) {
        assert_eq!([next(language).await, next(language).await], [Some(id), None], "{language:?}");
    }
}

pub async fn counts_are_per_queue_or_over_all(fixture: Fixture) {
    let (broker, [a, b, unused]) = (fixture.start().await, names(["a", "go::b", "unused"]));
    broker.fill(&a, 3).await;
    broker.fill(&b, 2).await;
    broker.put(to_global()).await;
    for (queue, count) in [(Some(&a), 3), (Some(&b), 2), (Some(&unused), 0), (None, 6)] {
        broker.counts_to(queue, count).await;
    }
    broker.take(2, Some(&a)).await;
    broker.counts_to(Some(&a), 1).await;
    broker.counts_to(None, 4).await;
}

pub async fn purging_a_queue_leaves_the_others_and_it_can_be_used_again(fixture: Fixture) {
    let (broker, [a, longer]) = (fixture.start().await, names(["a", "a.b"]));
    broker.fill(&a, 5).await;
    let kept = [broker.put(to_global()).await, broker.put(to(&longer)).await];
    broker.purge(Some(&a)).await.unwrap();
    assert_eq!(broker.drain(None).await, kept);
    let later = broker.fill(&a, 2).await;
    assert_eq!(broker.drain(Some(&a)).await, later);
}

pub async fn purging_without_a_name_empties_every_queue(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "go::b"]));
    for route in [to(&a), to(&b), to_global(), due_at(&a, now() + HOUR)] {
        broker.put(route).await;
    }
    broker.purge(None).await.unwrap();
    assert_eq!(broker.next(None).await, None);
    broker.counts_to(None, 0).await;
    broker.settles_at(&a, [0, 0, 0]).await;
}

pub async fn odd_names_are_queues_of_their_own(fixture: Fixture) {
    let broker = fixture.start().await;
    let (long, long_twin) = ("n".repeat(200), "n".repeat(199) + "m");
    let (dots, long_language) = (".".repeat(200), "l".repeat(197) + "::n");
    let queues = names([
        ".",
        "..",
        "a..b",
        "a.b",
        "a_b",
        "a-b",
        "a::b",
        ".a",
        "a.",
        "A",
        "a",
        "_",
        "-",
        ".::.",
        "global",
        &long,
        &long_twin,
        &dots,
        &long_language,
    ]);
    let mut routed = Vec::new();
    for queue in &queues {
        routed.push(broker.fill(queue, 2).await);
    }
    for (queue, ids) in queues.iter().zip(&routed) {
        broker.settles_at(queue, [2, 0, 0]).await;
        assert_eq!(broker.next(Some(queue)).await, Some(ids[0]), "{queue}");
    }
    let listed = broker.stats(None).await.unwrap();
    let mut worker = broker.worker(&queues.each_ref()).await;
    let deliveries = worker.exactly(queues.len()).await;
    for (queue, ids) in queues.iter().zip(&routed) {
        assert!(listed.iter().any(|stats| stats.queue.as_ref() == Some(queue)), "{queue}");
        let delivery = deliveries.iter().find(|delivery| delivery.invocation == ids[1]);
        assert_eq!(delivery.unwrap().queue.as_ref(), Some(queue));
    }
}

pub async fn odd_principals_keep_their_invocations_in_order(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let long = "ü".repeat(64);
    let mut routed = Vec::new();
    for text in ["*", ">", ".", "a.b", " ", "a b", "A", "a", "$SYS", "\"\\", "租户", &long] {
        let like = edit(to(&a), |route| route.principal = text.parse().unwrap());
        routed.push(broker.fill_like(like, 3).await);
    }
    let taken = broker.drain(Some(&a)).await;
    assert_eq!(taken.len(), 3 * routed.len());
    for ids in routed {
        assert_eq!(among(&ids, &taken), ids);
    }
}

pub async fn racing_retrievers_get_each_invocation_once(fixture: Fixture) {
    let (broker, [a, b]) = (fixture.start().await, names(["a", "b"]));
    let routed = [broker.fill(&a, 150).await, broker.fill(&b, 150).await].concat();
    let retrievers = (1..=4).map(|max| {
        let broker = broker.clone();
        tokio::spawn(async move {
            let mut taken = Vec::new();
            while let batch @ [_, ..] = &broker.retrieve_invocations(max, None).await.unwrap()[..] {
                taken.extend_from_slice(batch);
            }
            taken
        })
    });
    let taken = join_all(retrievers).await.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(sorted(taken), routed);
}

pub async fn a_dropped_route_does_not_hold_up_its_queue(fixture: Fixture) {
    let (broker, [a]) = (fixture.start().await, names(["a"]));
    let dropped = new_ids(20);
    for &id in &dropped {
        drop(broker.route(Route::named(id, a.clone())).now_or_never());
    }
    let ids = soon("later routes", broker.fill(&a, 3)).await;
    let taken = broker.drain(Some(&a)).await;
    assert_eq!(among(&ids, &taken), ids);
    assert_eq!(among(&dropped, &taken).len(), taken.len() - 3);
}
