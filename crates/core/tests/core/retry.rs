use std::time::Duration;

use taskplane_core::RetryPolicy;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn by_default_five_attempts_wait_one_two_four_and_eight_seconds() {
    let delays = [1, 2, 3, 4, 5].map(|failures| RetryPolicy::default().delay(failures, 0.0));
    assert_eq!(delays, [Some(SECOND), Some(2 * SECOND), Some(4 * SECOND), Some(8 * SECOND), None]);
    assert_eq!(RetryPolicy::attempts(99).delay(98, 0.0), Some(3600 * SECOND));
}

#[test]
fn jitter_adds_at_most_a_quarter_and_never_passes_the_cap() {
    let policy = RetryPolicy::attempts(9).with_backoff(8 * SECOND, 17 * SECOND);
    for (jitter, seconds) in [(0.5, 9), (1.0, 10), (7.0, 10), (-1.0, 8), (f64::NAN, 8)] {
        assert_eq!(policy.delay(1, jitter), Some(seconds * SECOND), "jitter {jitter}");
    }
    assert_eq!(policy.delay(2, 1.0), Some(17 * SECOND));
}

#[test]
fn extreme_policies_do_not_overflow() {
    let delay = |initial| {
        RetryPolicy::attempts(u32::MAX)
            .with_backoff(initial, Duration::MAX)
            .delay(u32::MAX - 1, 1.0)
    };
    assert_eq!(delay(Duration::MAX), Some(Duration::MAX));
    assert_eq!(delay(Duration::from_nanos(1)), Some(Duration::MAX));
    assert_eq!(delay(Duration::ZERO), Some(Duration::ZERO));
}

#[test]
fn a_policy_needs_an_attempt_and_a_first_wait_within_the_cap() {
    assert_eq!(RetryPolicy::attempts(1).with_backoff(SECOND, SECOND).validate(), Ok(()));
    let refusal = |policy: RetryPolicy| policy.validate().unwrap_err().to_string();
    assert!(refusal(RetryPolicy::attempts(0)).contains("at least 1 attempt"));
    assert!(
        refusal(RetryPolicy::DEFAULT.with_backoff(2 * SECOND, SECOND))
            .contains("(2s) must not exceed the maximum (1s)")
    );
}
