//! Durations and rates as people write them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Span, SpanRelativeTo};
use taskplane::admission::RateLimit;

/// Reads `500ms`, `90s`, `1h30m` or `2d`. A day is 24 hours.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let span = text.parse::<Span>().ok();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    signed
        .and_then(|signed| signed.try_into().ok())
        .context("write a duration with its unit, such as 500ms, 90s, 1h30m or 2d")
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration> {
    let duration = duration(text)?;
    ensure!(!duration.is_zero(), "it must be longer than zero");
    Ok(duration)
}

/// Writes what [`duration`] reads.
pub(crate) fn show_duration(duration: Duration) -> String {
    let signed = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{signed:#}").replace(' ', "")
}

/// Reads `100/s`, `5000/h` or `10/30s`.
pub(crate) fn rate(text: &str) -> Result<RateLimit> {
    let parts = text.split_once('/').and_then(|(count, period)| {
        let period = duration(period).or_else(|_| duration(&format!("1{period}")));
        Some((count.parse().ok()?, period.ok()?))
    });
    let (count, period) = parts.context("write a rate such as 100/s, 5000/h or 10/30s")?;
    Ok(RateLimit::new(count, period)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_of_fixed_length_and_no_minus() {
        let millis = |text| duration(text).ok().map(|duration| duration.as_millis());
        let read = ["0", "500ms", "1.5s", "90s", "1h30m", "2d"].map(millis);
        assert_eq!(read, [0, 500, 1_500, 90_000, 5_400_000, 172_800_000].map(Some));
        assert_eq!(["", "90", "-5s", "5s ago", "1mo", "soon"].map(millis), [None; 6]);
        assert_eq!(show_duration(Duration::from_secs(5_400)), "1h30m");
    }

    #[test]
    fn the_period_of_a_rate_may_be_a_bare_unit() {
        let read = |text| rate(text).ok().map(|rate| (rate.count(), rate.period().as_secs()));
        assert_eq!(["100/s", "5/m", "10/30s"].map(read), [(100, 1), (5, 60), (10, 30)].map(Some));
        assert_eq!(["100", "0/s", "1/0", "x/s", "1/"].map(read), [None; 5]);
    }
}
