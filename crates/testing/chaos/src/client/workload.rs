//! The mix of tasks: mostly plain ones, and a steady share of each harder kind.

use std::time::Duration;

use fastrand::Rng;
use taskplane::{LargeValue, Priority, Timestamp};
use taskplane_history::{Act, Flaw, Flow, Job, Large, Order, Script};

use crate::plan::{LIFETIME, PADDING};

/// How many keys there are for limits, for ordering and for debounce.
const KEYS: u8 = 6;
/// About the time between two submits under one debounce key, so that many meet their task's start.
const QUIET: Duration = Duration::from_secs(1);
/// The longest step, sleep or timeout of a workflow, and the longest wait for its signals.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// About how many jobs in a second have large values. More would keep an unoptimised build busy.
const LARGE_PER_SECOND: u32 = 2;

/// What to submit, for which principal, and whether a follower is to watch the task.
pub(super) struct Submission {
    pub(super) order: Order,
    pub(super) principal: Option<&'static str>,
    pub(super) followed: bool,
}

pub(super) fn draw(rng: &mut Rng, label: u64, rate: u32, now: Timestamp) -> Submission {
    // These come at even intervals, or chance would decide whether a soak's storage levels off. The
    // interval is odd, so that other choices by label do not coincide with it.
    let interval = u64::from(rate / LARGE_PER_SECOND).max(10) | 1;
    if label.is_multiple_of(interval) {
        let order = large_order(rng, label, label / interval);
        return Submission { order, principal: None, followed: true };
    }

    // Within a second all producers race for one key, each with one of two jobs. So some get a
    // replay, and some a conflict.
    if rng.u8(..100) == 0 {
        let second = now.as_second().unsigned_abs();
        let job = Job { label: 2 * second + rng.u64(..2), ..Job::default() };
        let order = Order { job, key: Some(format!("shared-{second}")), ..Order::default() };
        return Submission { order, principal: None, followed: true };
    }

    let mut job = Job { label, ..Job::default() };
    // At a higher rate these kinds would fill their own limits, and hold the rest of the load back.
    match rng.u32(..rate.max(1000)) {
        // These run for long enough that faults interrupt them.
        0..20 => (job.events, job.step_ms) = (rng.u32(1..=3), rng.u64(50..400)),
        20..30 => job.step_ms = rng.u64(500..2000),
        30..45 => job.not_before = Some(now + Duration::from_millis(rng.u64(1..3000))),
        45..53 => job.flaw = Some((Flaw::Fail, rng.u32(1..=2))),
        53..55 => job.flaw = Some((Flaw::Panic, 1)),
        55..57 => job.flaw = Some((Flaw::Snooze, 1)),
        57 => job.flaw = Some((Flaw::GiveUp, 1)),
        // These stay unfinished for longer than finished tasks are kept.
        58..63 => job.not_before = Some(now + LIFETIME + LIFETIME.mul_f64(2.0 * rng.f64())),
        63 => (job.events, job.step_ms) = (2, LIFETIME.as_millis() as u64 / 2),
        64..72 => job.script = Script::draw(rng, LONGEST_WAIT),
        72..84 => job.flow = Flow::limited(rng, KEYS),
        84..96 => job.flow = Flow::ordered(rng, KEYS),
        96..112 => job.flow = Flow::debounced(rng, KEYS, QUIET),
        _ => {}
    }
    if !job.flow.is_free() {
        // An event shows that an attempt had its task, even if it does not get to complete it.
        (job.events, job.step_ms) = (rng.u32(..=1), rng.u64(20..200));
        job.flaw = (rng.u8(..10) == 0).then_some((Flaw::Fail, 1));
    }
    job.stubborn = rng.bool();
    if rng.u8(..10) == 0 {
        job.padding = "x".repeat(PADDING);
    }
    let followed = job.step_ms > 0 || !job.script.is_empty() || rng.u8(..50) == 0;
    let (priority, principal) = match rng.u8(..20) {
        0 => (Priority::High, None),
        1 => (Priority::Low, None),
        2 => (Priority::Normal, Some("acme")),
        _ => (Priority::Normal, None),
    };
    let key = (rng.u8(..5) == 0 && !job.flow.is_debounced()).then(|| format!("own-{label}"));
    Submission { order: Order { job, key, priority, timeout: None }, principal, followed }
}

/// Each kind of job with large values in its `turn`. One in three is over 1 MiB, which is more than
/// one message of NATS may hold.
fn large_order(rng: &mut Rng, label: u64, turn: u64) -> Order {
    let least = if turn.is_multiple_of(3) { 1 << 20 } else { LargeValue::THRESHOLD };
    let size = least + rng.usize(1..32 << 10);
    let mut job = Job { label, stubborn: rng.bool(), ..Job::default() };
    match turn % 5 {
        0 => job.large.payload = size,
        1 => job.large.result = size,
        // A later submit may replace this payload, which must then go.
        2 => (job.large.payload, job.flow) = (size, Flow::debounced(rng, KEYS, QUIET)),
        // The failure makes a second attempt read the step back.
        3 => {
            job.large.step = size;
            job.script.stages = vec![vec![Act::Step(0)], vec![Act::Fail(1)]];
        }
        _ => {
            job.large = Large { payload: size, result: size, step: 0 };
            job.flaw = rng.bool().then_some((Flaw::Fail, 1));
        }
    }
    let key = (rng.bool() && !job.flow.is_debounced()).then(|| format!("own-{label}"));
    Order { job, key, ..Order::default() }
}
