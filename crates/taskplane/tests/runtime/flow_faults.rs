//! Limits, ordering and debounce, with each call to the store and the broker failing in turn.

use std::sync::Arc;
use std::time::Duration;

use taskplane::{Error, Runtime, Submit, TaskState, Worker};
use taskplane_testkit::{Fault, Method, eventually};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::rig::flow::{
    Runs, SECOND, finish_next, held, limit_jobs, most_at_once, no_key_is_stored, nothing_is_left,
};
use crate::rig::{
    DOWN, Fixture, HOUR, Job, Process, all_tasks, by_hand, drained, inject_once, serve, soon,
};

const TAKES: Duration = Duration::from_millis(20);
const ORDERED: std::ops::Range<u32> = 0..3;
const DEBOUNCED: std::ops::Range<u32> = 5..8;

/// Ends in the same way however often it is begun, as a program that is restarted would.
async fn workload(runtime: &Runtime, runs: &Runs) -> Worker {
    let worker = serve(runtime, runs.handler(TAKES)).await;
    let mut handles = Vec::new();
    for number in 0..DEBOUNCED.end {
        let submit = runtime.submit(Job(number));
        let submit = match number {
            _ if DEBOUNCED.contains(&number) => submit.debounce("k", TAKES),
            _ if ORDERED.contains(&number) => {
                submit.idempotency_key(number.to_string()).ordered_by("k")
            }
            _ => submit.idempotency_key(number.to_string()),
        };
        handles.push(submit.await.unwrap());
    }
    for handle in handles {
        handle.result().await.unwrap();
    }
    worker
}

/// Starts a process whose `nth` call of `method` meets `fault`. The `Notify` says when.
async fn faulty_at(
    fx: &Fixture,
    method: Method,
    nth: usize,
    fault: Fault,
) -> (Process, Arc<Notify>) {
    limit_jobs(&fx.runtime().await).running(2).await.unwrap();
    let process = fx.faulty().await;
    let reached = fault_nth(&process, method, nth, fault);
    (process, reached)
}

/// The same for a process that has started, counting from now.
fn fault_nth(process: &Process, method: Method, nth: usize, fault: Fault) -> Arc<Notify> {
    let (reached, mut seen) = (Arc::new(Notify::new()), 0);
    let notify = reached.clone();
    process.faults.set(move |call| {
        seen += usize::from(call.method == method);
        let is_it = call.method == method && seen == nth;
        is_it.then(|| notify.notify_one()).map_or(Fault::None, |()| fault)
    });
    reached
}

async fn assert_kept(fx: &Fixture, runtime: &Runtime, runs: &Runs) {
    // A late write or a dead submitter can leave an item, until its key is next used.
    let last = || runtime.submit(Job(DEBOUNCED.end));
    for submit in [last().ordered_by("k"), last().debounce("k", TAKES)] {
        soon(submit.await.unwrap().result()).await.unwrap();
    }
    let ended = async || all_tasks(runtime).await.iter().all(|task| task.state().is_terminal());
    eventually("every task to end", ended).await;
    no_key_is_stored(fx).await;
    let (ordered, debounced) =
        (runs.of(|job| ORDERED.contains(&job)), runs.of(|job| DEBOUNCED.contains(&job)));
    assert!(most_at_once(&runs.of(|_| true)) <= 2, "{runs:?}");
    assert!(ordered.is_sorted_by_key(|run| run.job) && most_at_once(&ordered) == 1, "{runs:?}");
    assert_eq!((debounced.last().unwrap().job, most_at_once(&debounced)), (DEBOUNCED.end - 1, 1));
}

/// Plays a round for each call, until one answers that its call never came.
async fn for_each_call(faults: &[Fault], round: impl AsyncFn(Method, usize, Fault) -> bool) {
    use Method::*;
    for method in [GetItems, WriteItems, ListItems, Create, Update, Get, Route, Ack] {
        // It makes no difference to a read whether it took effect.
        let is_read = matches!(method, GetItems | ListItems | Get);
        for &fault in if is_read { &faults[..1] } else { faults } {
            let mut nth = 1;
            while round(method, nth, fault).await {
                nth += 1;
                println!("next: {method:?} {nth} {fault:?}");
            }
            assert!(nth > 1, "no {method:?} was made to fail");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_task_starts_once_within_its_limit_and_order_whichever_call_fails() {
    let faults = [DOWN, Fault::LoseReply, Fault::LandLate(3 * TAKES)];
    for_each_call(&faults, async |method, nth, fault| {
        let (fx, runs) = (Fixture::in_memory(), Runs::default());
        let (process, _) = faulty_at(&fx, method, nth, fault).await;
        let _worker = soon(workload(&process, &runs)).await;
        let reached = process.faults.count(method) >= nth;
        assert_kept(&fx, &process, &runs).await;
        drained(&process).await;
        for task in all_tasks(&process).await {
            assert_eq!((task.state(), task.attempts()), (TaskState::Completed, 1), "{task:?}");
        }
        reached
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_place_or_turn_is_leaked_whichever_call_is_a_process_s_last() {
    for_each_call(&[Fault::Hang, Fault::HangAfter], async |method, nth, fault| {
        let (fx, runs) = (Fixture::in_memory(), Runs::default());
        let (doomed, reached) = faulty_at(&fx, method, nth, fault).await;
        // Kept until the end, since a process that dies does not drop its worker.
        let mut first_run = Box::pin(workload(&doomed, &runs));
        let (died, _worker) = tokio::select! {
            biased;
            () = reached.notified() => (true, None),
            worker = soon(&mut first_run) => (false, Some(worker)),
        };
        doomed.faults.freeze();

        let successor = fx.runtime().await;
        let _successor = soon(workload(&successor, &runs)).await;
        assert_kept(&fx, &successor, &runs).await;
        died
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_submit_that_its_line_stopped_waiting_for_is_still_ahead_of_later_ones() {
    let fx = Fixture::in_memory();
    let (runtime, slow) = (fx.runtime().await, fx.without_repair().await);
    let (handler, mut attempts) = by_hand();
    let worker = serve(&runtime, handler.clone()).await;
    inject_once(&slow.faults, Method::Create, Fault::Delay(Duration::from_secs(20)));
    let overtake = async {
        tokio::time::sleep(TAKES).await;
        runtime.submit(Job(0)).ordered_by("k").await.unwrap();
        assert_eq!(finish_next(&mut attempts, 1).await, [0]);
        worker.shutdown(HOUR).await.unwrap();
    };
    tokio::join!(slow.submit(Job(1)).ordered_by("k").into_future(), overtake).0.unwrap();
    runtime.submit(Job(2)).ordered_by("k").await.unwrap();

    let _worker = serve(&runtime, handler).await;
    assert_eq!(finish_next(&mut attempts, 2).await, [1, 2]);
    nothing_is_left(&fx, &runtime).await;
}

/// The record of job 1 meets `lag`, and `answered` returns once a submit has its task. Meanwhile a
/// worker looks at the line, and each of the calls that it makes `from` some time on stalls in turn.
async fn a_late_record_is_ahead_of_later_submits(
    lag: Fault,
    from: Duration,
    answered: impl AsyncFn(&Process, &Runtime),
) {
    let stalls = [Fault::Delay(30 * SECOND), Fault::DelayReply(30 * SECOND)];
    let faults = [Method::WriteItems, Method::Get].map(|method| stalls.map(|it| (method, it)));
    for (method, fault) in faults.concat() {
        for nth in 1..=5 {
            let (fx, runs) = (Fixture::in_memory(), Runs::default());
            let (slow, other) = (fx.without_repair().await, fx.without_repair().await);
            let stalling = fx.faulty().await;
            let _worker = serve(&stalling, runs.handler(TAKES)).await;
            inject_once(&slow.faults, Method::Create, lag);
            let overtake = async {
                tokio::time::sleep(TAKES).await;
                other.submit(Job(0)).ordered_by("k").await.unwrap();
                tokio::time::sleep(from).await;
                fault_nth(&stalling, method, nth, fault);
            };
            tokio::join!(answered(&slow, &other), overtake);
            let later = other.submit(Job(2)).ordered_by("k").await.unwrap();

            timeout(HOUR, later.result()).await.unwrap().unwrap();
            nothing_is_left(&fx, &other).await;
            let order = Vec::from_iter(runs.of(|job| job > 0).iter().map(|run| run.job));
            assert_eq!(order, [1, 2], "{method:?} {nth} {fault:?}");
        }
    }
}

/// Its delay keeps it from a worker, which would put it back in its line, until job 2 has joined.
fn late_job(runtime: &Runtime) -> Submit<u32> {
    runtime.submit(Job(1)).ordered_by("k").idempotency_key("1").delay(45 * SECOND)
}

#[tokio::test(start_paused = true)]
async fn a_slow_submit_keeps_its_order_whenever_its_line_gives_up_on_it() {
    for (lag, from) in [(2 * SECOND, SECOND), (20 * SECOND, 10 * SECOND)] {
        let submit = async |slow: &Process, _: &Runtime| drop(late_job(slow).await.unwrap());
        a_late_record_is_ahead_of_later_submits(Fault::Delay(lag), from, submit).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_replay_of_a_submit_that_died_keeps_its_order_whenever_its_line_gives_up_on_it() {
    let replay = async |slow: &Process, other: &Runtime| {
        timeout(Duration::from_micros(1), late_job(slow)).await.unwrap_err();
        slow.faults.freeze();
        tokio::time::sleep(21 * SECOND).await;
        assert!(late_job(other).await.unwrap().is_replay());
    };
    a_late_record_is_ahead_of_later_submits(Fault::LandLate(20 * SECOND), 10 * SECOND, replay)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_debounced_submit_whose_payload_may_have_run_is_not_called_refused() {
    let fx = Fixture::in_memory();
    let (runtime, process) = (fx.runtime().await, fx.without_repair().await);
    let (handler, mut attempts) = by_hand();
    let _worker = serve(&runtime, handler).await;
    let first = runtime.submit(Job(1)).debounce("k", HOUR).await.unwrap();
    process.faults.set(|call| match call.method {
        Method::Update => Fault::LoseReply,
        Method::Get => Fault::Delay(TAKES),
        Method::WriteItems => DOWN,
        _ => Fault::None,
    });

    let answer = process.submit(Job(2)).debounce("k", Duration::ZERO).await;
    assert_eq!(attempts.next().await.job, Job(2));
    assert!(matches!(answer, Err(Error::OutcomeUnknown { id, .. }) if id == first.id()));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_woken_by_a_write_whose_reply_is_lost_needs_no_repair() {
    let process = Fixture::in_memory().without_repair().await;
    let (handler, mut attempts) = by_hand();
    let _worker = serve(&process, handler).await;
    process.submit(Job(1)).debounce("k", HOUR).await.unwrap();
    inject_once(&process.faults, Method::Update, Fault::LoseReply);
    process.submit(Job(2)).debounce("k", TAKES).await.unwrap();
    assert_eq!(finish_next(&mut attempts, 1).await, [2]);
    drained(&process).await;
}

#[tokio::test(start_paused = true)]
async fn the_payload_of_a_debounced_submit_that_stalled_does_not_run_after_a_later_one() {
    let (fx, runs, second) = (Fixture::in_memory(), Runs::default(), Duration::from_secs(1));
    let (slow, _) = faulty_at(&fx, Method::WriteItems, 2, Fault::Delay(3 * second)).await;
    let runtime = fx.runtime().await;
    let submit = |on: &Runtime, number| on.submit(Job(number)).debounce("k", 5 * second);
    let overtake = async {
        tokio::time::sleep(TAKES).await;
        submit(&runtime, 1).await.unwrap()
    };
    let (stalled, other) = tokio::join!(submit(&slow, 0).into_future(), overtake);
    assert_ne!(stalled.unwrap().id(), other.id());
    submit(&runtime, 2).await.unwrap();

    let _worker = serve(&runtime, runs.handler(TAKES)).await;
    nothing_is_left(&fx, &runtime).await;
    assert_eq!(runs.of(|_| true).last().unwrap().job, 2);
}

#[tokio::test(start_paused = true)]
async fn a_wake_up_is_seen_through_although_a_write_beside_it_fails() {
    let process = Fixture::in_memory().without_repair().await;
    limit_jobs(&process).running(1).await.unwrap();
    let (handler, mut attempts) = by_hand();
    let _worker = serve(&process, handler).await;
    process.submit(Job(0)).await.unwrap();
    let running = attempts.next().await;
    held(&process.submit(Job(1)).await.unwrap()).await;

    // The key's state is written. Then deleting the waiter fails, while its task is being routed.
    let mut writes = 0;
    process.faults.set(move |call| {
        writes += usize::from(call.method == Method::WriteItems);
        match call.method {
            Method::Route => Fault::Delay(TAKES),
            Method::WriteItems if writes == 2 => DOWN,
            _ => Fault::None,
        }
    });
    running.finish(Ok(0));
    assert_eq!(finish_next(&mut attempts, 1).await, [1]);
    drained(&process).await;
}
