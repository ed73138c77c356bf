//! Schedules. Each process here has a clock that starts where the case wants it.

use std::time::Duration;

use taskplane::{
    Clock, Error, ErrorKind, MissedTicks, Principal, Priority, Runtime, Scheduler, TaskState,
    TaskStore, Timestamp,
};
use taskplane_testkit::{Fault, Method, eventually};

use crate::rig::{
    Fixture, HOUR, Job, LEASE, Process, all_tasks, double, inject, json, serve, soon,
};

/// How long a replica is watched after a moment at which it might wrongly fire.
const AFTERMATH: Duration = Duration::from_millis(300);

struct Replica {
    process: Process,
    clock: Clock,
    _scheduler: Scheduler,
}

/// One schedule, of which a case starts replicas.
#[derive(Clone, Copy)]
struct Plan {
    expression: &'static str,
    zone: &'static str,
    missed: MissedTicks,
}

impl Plan {
    fn new(expression: &'static str) -> Self {
        Self { expression, zone: "UTC", missed: MissedTicks::RunLatest }
    }

    async fn start(self, fx: &Fixture, clock: Clock) -> Replica {
        let process =
            fx.faulty_with(|builder| builder.clock(clock).maintenance_interval(HOUR)).await;
        let schedule = process.schedule("plan", self.expression, Job(1)).time_zone(self.zone);
        let _scheduler = schedule.missed_ticks(self.missed).start().await.unwrap();
        Replica { process, clock, _scheduler }
    }

    /// Runs a replica from just before `moment` until just after, and waits for the store to hold
    /// the tasks of exactly these ticks.
    async fn live_through(self, fx: &Fixture, moment: &str, expected: &[&str]) {
        let moment = time(moment);
        let replica = self.start(fx, Clock::starting_at(moment - AFTERMATH)).await;
        replica.clock.sleep_until(moment).await;
        let fired = async || ticks(&replica.process).await.len() >= expected.len();
        eventually("the tick", fired).await;
        if let Some(last) = expected.last() {
            // A replica that stops before this leaves the tick to be submitted again.
            let store = fx.store().await;
            eventually("its record", async || last_tick(&*store).await >= time(last)).await;
        }
        tokio::time::sleep(AFTERMATH).await;
        assert_eq!(ticks(&replica.process).await, Vec::from_iter(expected.iter().map(|t| time(t))));
    }
}

fn time(text: &str) -> Timestamp {
    format!("{text}Z").parse().unwrap()
}

/// The last tick that the schedule has recorded.
async fn last_tick(store: &dyn TaskStore) -> Timestamp {
    let name = format!("schedule:plan:{}", Principal::default());
    let record = store.get_control(&name).await.unwrap().unwrap();
    let record: serde_json::Value = serde_json::from_slice(&record.value).unwrap();
    record["value"].as_str().unwrap().parse().unwrap()
}

/// The tick of each task in the store, in order.
async fn ticks(runtime: &Runtime) -> Vec<Timestamp> {
    let tick = |key: &str| key.strip_prefix("taskplane:cron:plan:").unwrap().parse().unwrap();
    all_tasks(runtime).await.iter().map(|t| tick(t.idempotency_key().unwrap().as_str())).collect()
}

async fn a_bad_schedule_is_refused_at_registration(fx: Fixture) {
    let process = fx.without_repair().await;
    let schedule = |name, expression| process.schedule(name, expression, Job(1));
    let bad_task = process.submit(Job(1)).timeout(Duration::ZERO);
    let keyed = process.submit(Job(1)).idempotency_key("k");
    for (expression, field) in [("61 * * * *", "no minute"), ("0 0 24 * * *", "no hour")] {
        let error = schedule("a", expression).start().await.unwrap_err();
        assert!(error.to_string().contains(field), "{error}");
    }
    for (schedule, what) in [
        (schedule("a", ""), "cron expression"),
        (schedule("a", "* * *"), "cron expression"),
        (schedule("a", "61 * * * *"), "cron expression"),
        (schedule("a", "*/0 * * * *"), "cron expression"),
        (schedule("a", "every day"), "cron expression"),
        (schedule("a", "0 0 30 2 *"), "cron expression"),
        (schedule("a", "* * * * *").time_zone("Mars/Olympus"), "time zone"),
        (schedule("", "* * * * *"), "schedule name"),
        (schedule("a::b", "* * * * *"), "schedule name"),
        (process.schedule("a", "* * * * *", bad_task), "timeout"),
        (process.schedule("a", "* * * * *", keyed), "idempotency key"),
    ] {
        let answer = schedule.start().await;
        assert!(matches!(&answer, Err(Error::Invalid(e)) if e.what() == what), "{answer:?}");
    }
    assert_eq!(process.faults.count(Method::PutControl), 0);
}

async fn a_schedule_submits_its_task_with_its_options_until_it_is_dropped(fx: Fixture) {
    let runtime = fx.runtime().await;
    let _worker = serve(&runtime, double).await;
    let task = runtime.submit(Job(4)).principal("acme").priority(Priority::Low);
    let scheduler = runtime.schedule("plan", "* * * * * *", task).start().await.unwrap();
    eventually("two ticks to run", async || {
        all_tasks(&runtime).await.iter().filter(|t| t.state() == TaskState::Completed).count() >= 2
    })
    .await;
    drop(scheduler);

    let dropped = Clock::system().now();
    tokio::time::sleep(2 * LEASE).await;
    assert!(ticks(&runtime).await.iter().all(|&tick| tick <= dropped));
    let task = &all_tasks(&runtime).await[0];
    assert_eq!((task.principal().as_str(), task.priority()), ("acme", Priority::Low));
    assert_eq!(task.result(), Some(&json(8)));
}

async fn three_schedulers_make_one_task_per_tick_when_one_dies_at_the_tick(fx: Fixture) {
    let plan = Plan::new("0 * * * *");
    plan.live_through(&fx, "2030-01-01T00:30", &[]).await;
    let deaths = [None, Some(Method::Create), Some(Method::Route), Some(Method::PutControl)];
    let mut expected = Vec::new();
    for (hour, dies_at) in (1..).zip(deaths) {
        let tick = time(&format!("2030-01-01T{hour:02}:00"));
        expected.push(tick);
        let clock = Clock::starting_at(tick - AFTERMATH);
        let first = fx.faulty_with(|builder| builder.clock(clock)).await;
        dies_at.inspect(|&method| inject(&first.faults, method, Fault::Hang));
        let _first = first.schedule("plan", plan.expression, Job(1)).start().await.unwrap();
        let dead = async || dies_at.is_none_or(|method| first.faults.count(method) == 1);
        eventually("the first to die, if it is to", dead).await;
        let (second, third) = tokio::join!(plan.start(&fx, clock), plan.start(&fx, clock));

        let survivors = [&second.process, &third.process];
        let survivors = survivors.into_iter().chain(dies_at.is_none().then_some(&first));
        let recorded = async || survivors.clone().any(|s| s.faults.count(Method::PutControl) > 0);
        eventually("a survivor to record the tick", recorded).await;
        tokio::time::sleep(AFTERMATH).await;
        eventually("one task per tick", async || ticks(&first).await == expected).await;
    }

    let later = Clock::starting_at(time("2030-01-01T05:00"));
    let runtime = fx.builder().await.clock(later).build().await.unwrap();
    soon(serve(&runtime, double).await.run_until_idle()).await.unwrap();
}

async fn half_past_two_in_new_york_runs_once_on_the_day_that_skips_it(fx: Fixture) {
    let plan = Plan { zone: "America/New_York", ..Plan::new("30 2 * * *") };
    let days = ["2030-03-09T07:30", "2030-03-10T07:00", "2030-03-11T06:30"];
    plan.live_through(&fx, "2030-03-09T00:00", &[]).await;
    plan.live_through(&fx, days[0], &days[..1]).await;
    plan.live_through(&fx, "2030-03-10T06:30", &days[..1]).await;
    plan.live_through(&fx, days[1], &days[..2]).await;
    plan.live_through(&fx, "2030-03-10T07:30", &days[..2]).await;
    plan.live_through(&fx, days[2], &days).await;
}

async fn half_past_one_in_new_york_runs_once_on_the_day_that_repeats_it(fx: Fixture) {
    let plan = Plan { zone: "America/New_York", ..Plan::new("30 1 * * *") };
    let days = ["2030-11-02T05:30", "2030-11-03T05:30", "2030-11-04T06:30"];
    plan.live_through(&fx, "2030-11-02T00:00", &[]).await;
    plan.live_through(&fx, days[0], &days[..1]).await;
    plan.live_through(&fx, days[1], &days[..2]).await;
    plan.live_through(&fx, "2030-11-03T06:30", &days[..2]).await;
    plan.live_through(&fx, "2030-11-04T05:30", &days[..2]).await;
    plan.live_through(&fx, days[2], &days).await;
}

#[test]
fn one_scheduler_runs_once_a_day_across_both_clock_changes() {
    use crate::rig::{Kind, Time, run};
    for expression in ["30 1 * * *", "30 2 * * *"] {
        for from in ["2030-03-08T12:00", "2030-11-01T12:00"] {
            run(Time::Paused, async {
                let plan = Plan { zone: "America/New_York", ..Plan::new(expression) };
                let fx = Fixture::new(Kind::Memory, Kind::Memory);
                let replica = plan.start(&fx, Clock::starting_at(time(from))).await;
                for day in 1..=4 {
                    tokio::time::sleep(24 * HOUR).await;
                    assert_eq!(ticks(&replica.process).await.len(), day, "{expression} {from}");
                }
            });
        }
    }
}

async fn after_years_of_outage_only_the_latest_tick_runs(fx: Fixture) {
    let plan = Plan::new("*/10 * * * *");
    plan.live_through(&fx, "2030-01-01T00:05", &[]).await;
    plan.live_through(&fx, "2034-06-07T08:15", &["2034-06-07T08:10"]).await;
}

async fn missed_ticks_can_be_skipped(fx: Fixture) {
    let plan = Plan { missed: MissedTicks::Skip, ..Plan::new("*/10 * * * *") };
    plan.live_through(&fx, "2030-01-01T00:05", &[]).await;
    plan.live_through(&fx, "2034-06-07T08:15", &[]).await;
    plan.live_through(&fx, "2034-06-07T08:20", &["2034-06-07T08:20"]).await;
}

async fn a_weekly_job_does_not_fire_again_once_its_key_has_expired(mut fx: Fixture) {
    fx.limits.key_ttl = LEASE;
    let (plan, mondays) = (Plan::new("0 9 * * MON"), ["2030-01-07T09:00", "2030-01-14T09:00"]);
    plan.live_through(&fx, "2030-01-06T00:00", &[]).await;
    plan.live_through(&fx, mondays[0], &mondays[..1]).await;
    tokio::time::sleep(2 * LEASE).await;
    plan.live_through(&fx, "2030-01-09T00:00", &mondays[..1]).await;
    plan.live_through(&fx, mondays[1], &mondays).await;
}

async fn a_tick_that_meets_an_outage_is_submitted_when_it_ends(fx: Fixture) {
    let (plan, tick) = (Plan::new("0 * * * *"), time("2030-01-01T01:00"));
    plan.live_through(&fx, "2030-01-01T00:30", &[]).await;
    let process = fx.faulty_with(|builder| builder.clock(Clock::starting_at(tick))).await;
    inject(&process.faults, Method::Create, Fault::Fail(ErrorKind::Full));
    let _scheduler = process.schedule("plan", plan.expression, Job(1)).start().await.unwrap();
    eventually("several tries", async || process.faults.count(Method::Create) >= 3).await;

    process.faults.clear();
    eventually("the tick", async || ticks(&process).await == [tick]).await;
}

#[tokio::test(start_paused = true)]
async fn a_tick_waits_for_a_fault_that_an_operator_must_mend() {
    let fx = Fixture::new(crate::rig::Kind::Memory, crate::rig::Kind::Memory);
    let clock = Clock::starting_at(time("2030-01-01T00:59"));
    let replica = Plan::new("0 * * * *").start(&fx, clock).await;
    inject(&replica.process.faults, Method::Create, Fault::Fail(ErrorKind::Unauthorized));
    clock.sleep_until(time("2030-01-01T01:10")).await;
    replica.process.faults.clear();
    clock.sleep_until(time("2030-01-01T01:20")).await;
    assert_eq!(ticks(&replica.process).await, [time("2030-01-01T01:00")]);
}

cases! {
    a_bad_schedule_is_refused_at_registration,
    a_schedule_submits_its_task_with_its_options_until_it_is_dropped,
    three_schedulers_make_one_task_per_tick_when_one_dies_at_the_tick,
    half_past_two_in_new_york_runs_once_on_the_day_that_skips_it,
    half_past_one_in_new_york_runs_once_on_the_day_that_repeats_it,
    after_years_of_outage_only_the_latest_tick_runs,
    missed_ticks_can_be_skipped,
    a_weekly_job_does_not_fire_again_once_its_key_has_expired,
    a_tick_that_meets_an_outage_is_submitted_when_it_ends,
}
