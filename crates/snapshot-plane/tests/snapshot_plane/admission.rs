//! What a grant permits and limits.

use std::sync::Arc;
use std::time::Duration;

use taskplane_snapshot_plane::{
    Clock, Denial, Grant, InMemorySnapshotSource, NamePattern, RateLimit, SnapshotAdmin,
    SnapshotManager, SnapshotMap,
};
use tokio::time::sleep;

use crate::rig::*;

fn submit(manager: &Manager, name: &str, bytes: usize) -> Result<(), Denial> {
    manager.admission().admit_submit(&who("a"), &name.parse().unwrap(), bytes).map(drop)
}

async fn granted(grant: Grant) -> (Arc<Source>, Manager) {
    let source = Source::with(&[("a", Row::Granted(1, grant))]);
    let manager = source.start(fixed(&["a"])).await;
    (source, manager)
}

fn hourly(count: u32) -> Grant {
    Grant::new().allow_all().with_rate(RateLimit::new(count, Duration::from_secs(3600)).unwrap())
}

#[tokio::test(start_paused = true)]
async fn names_are_permitted_exactly_or_by_prefix() {
    let patterns = ["mail.send", "reports.*", "python::*"].map(|text| text.parse().unwrap());
    let (_, manager) = granted(patterns.into_iter().fold(Grant::new(), Grant::allow)).await;
    for name in ["mail.send", "reports.render", "python::anything"] {
        assert_eq!(submit(&manager, name, 0), Ok(()), "{name}");
    }
    for name in ["mail.send2", "Mail.send", "reports", "node::reports.render", "python"] {
        assert_eq!(submit(&manager, name, 0), Err(Denial::NotPermitted), "{name}");
    }
}

#[test]
fn a_pattern_that_could_match_nothing_is_refused() {
    for text in ["", "**", "*.send", "ma il*", "a::b::*", "::*"] {
        assert!(text.parse::<NamePattern>().is_err(), "{text}");
    }
    for text in ["*", "a", "a.*", "python:*", "python::*"] {
        assert_eq!(text.parse::<NamePattern>().unwrap().to_string(), text);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_is_marked_but_permitted_no_name_by_that() {
    for operator in [true, false] {
        let (_, manager) = granted(Grant::new().with_operator(operator)).await;
        assert_eq!(manager.admission().admit(&who("a")).unwrap().is_operator(), operator);
        assert_eq!(submit(&manager, "x", 0), Err(Denial::NotPermitted));
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_may_reach_the_limit_but_not_pass_it() {
    let (_, manager) = granted(Grant::new().allow_all().with_max_payload_bytes(10)).await;
    assert_eq!(submit(&manager, "x", 10), Ok(()));
    let denial = submit(&manager, "x", 11).unwrap_err();
    assert!(matches!(denial, Denial::TooLarge { size: 11, limit: 10, .. }), "{denial:?}");
    assert!(!denial.is_retryable() && denial.retry_after().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_allows_its_burst_and_then_says_exactly_when_to_retry() {
    let rate = RateLimit::per_second(10).unwrap().with_burst(3).unwrap();
    let (_, manager) = granted(Grant::new().allow_all().with_rate(rate)).await;
    sleep(REFRESH).await;
    assert_eq!((0..10).filter(|_| submit(&manager, "x", 0).is_ok()).count(), 3);
    let wait = submit(&manager, "x", 0).unwrap_err().retry_after().unwrap();
    assert_eq!(wait, Duration::from_millis(100));
    sleep(wait - TICK).await;
    let denial = submit(&manager, "x", 0).unwrap_err();
    assert!(matches!(denial, Denial::RateLimited { retry_after: TICK, .. }), "{denial:?}");
    assert!(denial.is_retryable());
    sleep(TICK).await;
    assert_eq!(submit(&manager, "x", 0), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn only_an_admitted_submit_spends_a_token() {
    let (_, manager) = granted(hourly(1).with_max_payload_bytes(1)).await;
    assert_eq!(manager.admit("a"), Ok(1));
    assert!(submit(&manager, "x", 2).is_err());
    assert_eq!(submit(&manager, "x", 1), Ok(()));
    assert_eq!(manager.admit("a"), Ok(1));
}

#[tokio::test(start_paused = true)]
async fn spent_tokens_stay_spent_until_the_rate_itself_changes() {
    let (source, manager) = granted(hourly(1)).await;
    assert_eq!(submit(&manager, "x", 0), Ok(()));
    sleep(REFRESH * 2).await;
    source.push("a", Row::Absent).await;
    source.push("a", Row::Granted(2, hourly(1).with_operator(true))).await;
    assert!(matches!(submit(&manager, "x", 0), Err(Denial::RateLimited { .. })));
    source.push("a", Row::Granted(3, hourly(2))).await;
    assert_eq!((0..10).filter(|_| submit(&manager, "x", 0).is_ok()).count(), 2);
    source.push("a", Row::Live(4)).await;
    assert_eq!(submit(&manager, "x", 0), Ok(()));
}

#[test]
fn a_rate_that_cannot_be_enforced_is_refused() {
    let refused = [
        RateLimit::per_second(0),
        RateLimit::per_second(u32::MAX),
        RateLimit::new(1, Duration::ZERO),
        RateLimit::new(1, Duration::from_micros(1500)),
        RateLimit::new(1, Duration::from_secs(u64::MAX)),
        RateLimit::per_second(1).unwrap().with_burst(0),
        RateLimit::per_second(1).unwrap().with_burst(u32::MAX),
    ];
    for rate in refused {
        assert_eq!(rate.unwrap_err().what(), "rate limit");
    }
}

#[test]
fn denials_say_whether_and_when_to_retry() {
    for denial in [Denial::NotLoaded, Denial::Expired] {
        assert!(denial.is_retryable() && denial.retry_after().is_some(), "{denial:?}");
    }
    for denial in [Denial::Revoked, Denial::NotPermitted, Denial::BadKey] {
        assert!(!denial.is_retryable() && denial.retry_after().is_none(), "{denial:?}");
    }
    assert!(Denial::Unknown.is_retryable() && Denial::Unknown.retry_after().is_none());
}

#[tokio::test(start_paused = true)]
async fn admitting_neither_allocates_nor_calls_the_source() {
    let (source, manager) = granted(hourly(10).with_max_payload_bytes(100)).await;
    let (admission, name) = (manager.admission(), "mail.send".parse().unwrap());
    let (principal, stranger, calls) = (who("a"), who("stranger"), source.script().calls.len());
    let allocations = allocation_counter::measure(|| {
        assert!(admission.admit(&principal).is_ok());
        assert!(admission.admit_submit(&principal, &name, 64).is_ok());
        assert!(admission.admit(&stranger).is_err());
    });
    settle().await;
    assert_eq!((allocations.count_total, source.script().calls.len()), (0, calls));
}

#[tokio::test(start_paused = true)]
async fn source_and_map_go_by_the_clock_that_they_are_given() {
    let past = Clock::starting_at("2001-01-01T00:00Z".parse().unwrap());
    let source = Arc::new(InMemorySnapshotSource::new(VALIDITY).with_clock(past));
    source.grant(&who("a"), Grant::new()).await.unwrap();
    for (clock, expected) in [(past, Ok(())), (Clock::system(), Err(Denial::Expired))] {
        let map = SnapshotMap::new().with_clock(clock);
        let manager = SnapshotManager::spawn(all(&[]), source.clone(), map).unwrap();
        settle().await;
        assert_eq!(manager.admission().admit(&who("a")).map(drop), expected);
        assert_eq!(manager.readiness().is_ready(), expected.is_ok());
    }
}
