//! Wall-clock time that follows `tokio::time::pause`.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// Tells the time of day by tokio's clock, so that due times and schedules follow paused time.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let clock = taskplane_core::Clock::starting_at("2030-01-01T00:00Z".parse()?);
/// clock.sleep_until("2030-01-01T06:00Z".parse()?).await;
/// assert_eq!(clock.now().to_string(), "2030-01-01T06:00:00Z");
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    /// The system's time. All such clocks in one tokio runtime agree, paused or not.
    pub const fn system() -> Self {
        Self { origin: None }
    }

    /// A clock for tests that reads `start` now and runs on from there.
    pub fn starting_at(start: Timestamp) -> Self {
        Self { origin: Some((start, Instant::now())) }
    }

    /// The current time.
    pub fn now(&self) -> Timestamp {
        let now = Instant::now();
        match self.origin {
            Some((start, at)) => later(start, now.saturating_duration_since(at)),
            None => SYSTEM.time_at(now.into_std()),
        }
    }

    /// The time after `delay`, or the end of time if that is sooner.
    pub fn after(&self, delay: Duration) -> Timestamp {
        later(self.now(), delay)
    }

    /// How long it is until `time`; zero if it has passed.
    pub fn until(&self, time: Timestamp) -> Duration {
        Duration::try_from(time.duration_since(self.now())).unwrap_or_default()
    }

    /// Returns once this clock reads `time` or later. Cancel-safe.
    pub async fn sleep_until(&self, time: Timestamp) {
        // The system's time can be set while we sleep, so look again now and then.
        const LONGEST_NAP: Duration = Duration::from_secs(60);
        loop {
            match self.until(time) {
                Duration::ZERO => return,
                left => tokio::time::sleep(left.min(LONGEST_NAP)).await,
            }
        }
    }
}

/// `time + delay`, stopping at the end of time.
pub(crate) fn later(time: Timestamp, delay: Duration) -> Timestamp {
    let delay = SignedDuration::try_from(delay).unwrap_or(SignedDuration::MAX);
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

static SYSTEM: LazyLock<Anchor> = LazyLock::new(|| Anchor {
    instant: std::time::Instant::now(),
    unix_micros: AtomicI64::new(Timestamp::now().as_microsecond()),
    checked_second: AtomicU64::new(u64::MAX),
});

/// Ties one monotonic instant to the system's time.
struct Anchor {
    instant: std::time::Instant,
    unix_micros: AtomicI64,
    checked_second: AtomicU64,
}

impl Anchor {
    fn time_at(&self, instant: std::time::Instant) -> Timestamp {
        let elapsed = self.micros_to(instant);
        let second = elapsed.unsigned_abs() / 1_000_000;
        if self.checked_second.load(Relaxed) != second {
            self.checked_second.store(second, Relaxed);
            self.follow_steps();
        }
        Timestamp::from_microsecond(self.unix_micros.load(Relaxed).saturating_add(elapsed))
            .unwrap_or(Timestamp::MAX)
    }

    /// Moves the anchor if the system's time was set, or the machine was suspended.
    fn follow_steps(&self) {
        let before = self.micros_to(std::time::Instant::now());
        let wall = Timestamp::now().as_microsecond();
        let preempted = self.micros_to(std::time::Instant::now()) - before > 500;
        if !preempted && (wall - before).abs_diff(self.unix_micros.load(Relaxed)) > 2_000 {
            self.unix_micros.store(wall - before, Relaxed);
        }
    }

    /// Negative for a runtime that was paused before the anchor was made.
    fn micros_to(&self, instant: std::time::Instant) -> i64 {
        let micros = |span: Duration| i64::try_from(span.as_micros()).unwrap_or(i64::MAX);
        match instant.checked_duration_since(self.instant) {
            Some(ahead) => micros(ahead),
            None => -micros(self.instant - instant),
        }
    }
}
