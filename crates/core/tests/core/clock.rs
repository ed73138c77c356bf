use std::time::Duration;

use taskplane_core::{Clock, Timestamp};
use tokio::time::{Instant, advance};

use crate::samples::at;

#[tokio::test(start_paused = true)]
async fn a_clock_runs_on_from_its_start_with_paused_time() {
    let clock = Clock::starting_at(at(0));
    advance(Duration::from_secs(90)).await;
    assert_eq!((clock.now(), clock.after(Duration::from_secs(10))), (at(90), at(100)));
    assert_eq!(
        (clock.until(at(100)), clock.until(at(0))),
        (Duration::from_secs(10), Duration::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn sleeping_ends_at_the_time_and_at_once_for_the_past() {
    let (clock, began) = (Clock::starting_at(at(10)), Instant::now());
    clock.sleep_until(at(0)).await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    clock.sleep_until(at(86_401)).await;
    assert_eq!(clock.now(), at(86_401));
}

#[tokio::test(start_paused = true)]
async fn time_stops_at_its_end_rather_than_overflow() {
    assert_eq!(Clock::system().after(Duration::MAX), Timestamp::MAX);
    let clock = Clock::starting_at(Timestamp::MAX);
    advance(Duration::from_secs(1)).await;
    assert_eq!((clock.now(), clock.until(Timestamp::MIN)), (Timestamp::MAX, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn the_system_clock_follows_paused_time() {
    let before = Clock::system().now();
    advance(Duration::from_hours(5)).await;
    let passed = Clock::default().now().duration_since(before).unsigned_abs();
    assert!(passed.abs_diff(Duration::from_hours(5)) < Duration::from_secs(60), "{passed:?}");
}

#[test]
fn the_system_clock_tells_the_time_of_day_without_a_runtime() {
    let apart = Clock::system().now().duration_since(Timestamp::now()).unsigned_abs();
    assert!(apart < Duration::from_secs(60), "{apart:?}");
}
