//! Submits, their options, and the handles that they give.

use taskplane::TaskState;
use taskplane_testkit::Method;

use crate::rig::{Fixture, Job, by_hand, double, soon};

async fn a_task_from_one_process_runs_in_another_and_gives_its_result(fx: Fixture) {
    let (producer, consumer) = (fx.faulty().await, fx.runtime().await);
    let _worker = consumer.worker().register(double).start().await.unwrap();

    let handle = producer.submit(Job(21)).await.unwrap();
    assert!(!handle.is_replay());
    assert_eq!(soon(handle.result()).await.unwrap(), 42);
    assert_eq!([Method::Create, Method::Route].map(|method| producer.faults.count(method)), [1, 1]);
}

async fn any_process_follows_a_task_by_its_id_after_the_handle_is_dropped(fx: Fixture) {
    let id = fx.runtime().await.submit(Job(1)).await.unwrap().id();
    let handle = fx.runtime().await.handle::<Job>(id);
    assert_eq!(handle.status().await.unwrap().state(), TaskState::Submitted);

    let (handler, mut attempts) = by_hand();
    let _worker = fx.runtime().await.worker().register(handler).start().await.unwrap();
    let attempt = attempts.next().await;
    assert_eq!((attempt.job, attempt.cx.id()), (Job(1), id));
    assert_eq!(handle.status().await.unwrap().state(), TaskState::Working);

    attempt.finish(Ok(7));
    assert_eq!(soon(handle.result()).await.unwrap(), 7);
    assert_eq!(handle.status().await.unwrap().state(), TaskState::Completed);
}

cases! {
    a_task_from_one_process_runs_in_another_and_gives_its_result;
    real_time: any_process_follows_a_task_by_its_id_after_the_handle_is_dropped,
}
