//! Rate limits, and the per-instance state that enforces them.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::Clock as _;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use taskplane_core::InvalidValue;

/// Keeps the limiter's 64-bit count of nanoseconds far from overflow.
const LONGEST_REFILL: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// A sustained rate of submits, and how many may come at once. Each instance counts for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    count: u32,
    period: Duration,
    quota: Quota,
}

impl RateLimit {
    /// `count` submits in each `period`, with a burst of `count`.
    ///
    /// Fails unless `count` is positive, `period` is a whole number of milliseconds from one to ten
    /// years' worth, and the rate is at most one per nanosecond.
    pub fn new(count: u32, period: Duration) -> Result<Self, InvalidValue> {
        let Some(interval) = period.checked_div(count) else {
            return Err(invalid("the count must be at least 1"));
        };
        if period.is_zero() || !period.subsec_nanos().is_multiple_of(1_000_000) {
            return Err(invalid("the period must be a positive, whole number of milliseconds"));
        }
        let quota = Quota::with_period(interval)
            .ok_or_else(|| invalid("the rate must be at most one per nanosecond"))?;
        Self { count, period, quota }.with_burst(count)
    }

    /// `count` submits a second, with a burst of `count`. Fails as [`new`](Self::new) does.
    pub fn per_second(count: u32) -> Result<Self, InvalidValue> {
        Self::new(count, Duration::from_secs(1))
    }

    /// Lets a principal that has been idle submit `burst` tasks at once. Fails if `burst` is zero
    /// or would take over ten years to earn.
    pub fn with_burst(self, burst: u32) -> Result<Self, InvalidValue> {
        let burst =
            NonZeroU32::new(burst).ok_or_else(|| invalid("the burst must be at least 1"))?;
        if self.quota.replenish_interval().saturating_mul(burst.get()) > LONGEST_REFILL {
            return Err(invalid("the burst must be earned back within ten years"));
        }
        Ok(Self { quota: self.quota.allow_burst(burst), ..self })
    }

    /// The submits allowed in each [`period`](Self::period).
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The time in which [`count`](Self::count) submits are allowed.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// The submits allowed at once.
    pub fn burst(&self) -> u32 {
        self.quota.burst_size().get()
    }
}

fn invalid(reason: &str) -> InvalidValue {
    InvalidValue::new("rate limit", reason)
}

/// One principal's tokens on this instance.
#[derive(Debug)]
pub(crate) struct Limiter {
    pub(crate) limit: RateLimit,
    tokens: RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Instant>>,
}

impl Limiter {
    pub(crate) fn new(limit: RateLimit) -> Self {
        Self { limit, tokens: RateLimiter::direct_with_clock(limit.quota, TokioClock) }
    }

    /// Spends a token, or says how long it is until there is one.
    pub(crate) fn spend(&self) -> Result<(), Duration> {
        self.tokens.check().map_err(|refused| refused.wait_time_from(TokioClock.now()))
    }
}

/// Follows paused time, and unlike the time of day is never set back.
#[derive(Debug)]
struct TokioClock;

impl governor::clock::Clock for TokioClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}
