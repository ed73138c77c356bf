//! Very many tasks and principals.
//!
//! These are the longest tests. Tests start in the order of their names, so this module's name
//! lets the others run beside them.

use std::time::Duration;

use taskplane::{Runtime, Submit, TaskFilter, TaskState};
use tokio::time::sleep;

use crate::rig::{
    Fixture, HOUR, Job, LEASE, LONG_LEASE, accepted, by_hand, double, json, serve, soon,
};

const FLOOD: u32 = 100_000;

async fn flood(runtime: &Runtime, options: impl Fn(Submit<u32>) -> Submit<u32> + Sync) {
    accepted(runtime.submit_many((0..FLOOD).map(|n| options(runtime.submit(Job(n))))).await);
}

async fn a_flooding_principal_gets_the_whole_fleet_until_another_comes(mut fx: Fixture) {
    fx.use_own_server();
    let runtime = fx.without_repair().await;
    flood(&runtime, |submit| submit.principal("a")).await;
    let (handler, mut attempts) = by_hand();
    let mut fleet = Vec::new();
    for _ in 0..3 {
        let worker = fx.without_repair().await.worker().register(handler.clone());
        fleet.push(worker.concurrency(8).lease(LONG_LEASE).start().await.unwrap());
    }
    let whole_fleet = attempts.take(3 * 8).await;

    let other = fx.runtime().await.submit(Job(0)).principal("b").await.unwrap();
    whole_fleet.into_iter().for_each(|attempt| attempt.finish(Ok(0)));
    for _ in 0..1_000 {
        let attempt = attempts.next().await;
        if attempt.cx.id() == other.id() {
            return;
        }
        attempt.finish(Ok(0));
    }
    panic!("1,000 more of a's tasks started before b's");
}

async fn a_hundred_thousand_delayed_tasks_survive_a_restart_and_slow_no_others(mut fx: Fixture) {
    fx.use_own_server();
    let before = cost_of_due_tasks(&fx).await;
    flood(&*fx.without_repair().await, |submit| submit.delay(24 * HOUR)).await;
    fx.restart_server();

    let runtime = fx.without_repair().await;
    let queue = &runtime.queues().await.unwrap()[0];
    // A route that was sent again may be queued twice.
    assert!(queue.delayed >= u64::from(FLOOD) && queue.ready == 0, "{queue:?}");
    let after = cost_of_due_tasks(&fx).await;
    assert!(after <= 2 * before, "{before} calls before, and {after} after");
    let count = async |state| {
        fx.store().await.count(&TaskFilter::default().with_state(state)).await.unwrap()
    };
    assert_eq!(count(TaskState::Submitted).await, u64::from(FLOOD));
}

/// How many calls a worker makes to run 100 tasks, one after the other.
async fn cost_of_due_tasks(fx: &Fixture) -> usize {
    let (producer, process) = (fx.without_repair().await, fx.without_repair().await);
    let worker = serve(&process, double).await;
    let began = tokio::time::Instant::now();
    for number in 0..100 {
        soon(producer.submit(Job(number)).await.unwrap().result()).await.unwrap();
    }
    assert!(began.elapsed() <= 2 * fx.slack());
    worker.shutdown(HOUR).await.unwrap();
    fx.requests(&process)
}

async fn an_idle_worker_with_100_names_and_10_000_principals_asks_next_to_nothing(mut fx: Fixture) {
    fx.use_own_server();
    let name = |number: u32| format!("name-{}", number % 100);
    let producer = fx.without_repair().await;
    // Every name has tasks that have ended and tasks that wait.
    let tasks = (0..10_000).map(|number| {
        let submit = producer.submit_json(name(number), json(0)).principal(number.to_string());
        if number < 1_000 { submit } else { submit.delay(24 * HOUR) }
    });
    let handles = accepted(producer.submit_many(tasks).await);

    // A minute has six intervals by default.
    let interval = fx.scale(Duration::from_secs(10), LEASE);
    fx.use_proxy();
    let process = fx.faulty_with(|builder| builder.maintenance_interval(interval)).await;
    let worker = (0..100).fold(process.worker().lease(30 * LEASE), |worker, number| {
        worker.register_json(name(number), |payload, _| async { Ok(payload) })
    });
    let _worker = worker.start().await.unwrap();
    for handle in &handles[..1_000] {
        soon(handle.result()).await.unwrap();
    }

    // Repair first reads each waiting task once.
    let mut minutes = Vec::new();
    while minutes.last().is_none_or(|&requests| requests > fx.scale(40, 100)) {
        assert!(minutes.len() < fx.scale(2, 10), "requests in six intervals: {minutes:?}");
        let before = fx.requests(&process);
        sleep(6 * interval).await;
        minutes.push(fx.requests(&process) - before);
    }
    println!("requests in six intervals: {minutes:?}");
}

cases! {
    a_flooding_principal_gets_the_whole_fleet_until_another_comes,
    a_hundred_thousand_delayed_tasks_survive_a_restart_and_slow_no_others,
    an_idle_worker_with_100_names_and_10_000_principals_asks_next_to_nothing,
}
