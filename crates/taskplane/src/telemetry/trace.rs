//! The submit span and the attempt span, linked through the record by W3C trace context.
//!
//! Both spans have a `trace_id` field, which links them in plain logs. With the `opentelemetry`
//! feature, the attempt span is also the submit span's child.

use taskplane_core::{NewTask, TaskRecord};
use tracing::field::Empty;
use tracing::{Span, info_span};

/// Opens the span of a submit, and makes it the parent that the task remembers.
pub(crate) fn submit_span(task: &mut NewTask) -> Span {
    let span = info_span!(
        "taskplane.submit",
        task.name = %task.name,
        task.id = Empty,
        principal = %task.principal,
        trace_id = Empty,
        otel.kind = "producer",
    );
    if !span.is_disabled() {
        if let Some(parent) = &task.traceparent {
            otel::set_parent(&span, parent);
        }
        let header = otel::header(&span).or(task.traceparent.take()).unwrap_or_else(new_trace);
        span.record("trace_id", parse(&header).map(|context| context.trace));
        task.traceparent = Some(header);
    }
    span
}

pub(crate) fn attempt_span(task: &TaskRecord) -> Span {
    let span = info_span!(
        parent: None,
        "taskplane.attempt",
        task.name = %task.name(),
        task.id = %task.id(),
        attempt = task.attempts(),
        principal = %task.principal(),
        trace_id = task.traceparent().and_then(parse).map(|context| context.trace),
        otel.kind = "consumer",
    );
    if let Some(parent) = task.traceparent() {
        otel::set_parent(&span, parent);
    }
    span
}

/// The header for the span that is running, if OpenTelemetry knows it.
pub(crate) fn current() -> Option<String> {
    otel::header(&Span::current())
}

/// The header in the form of version 00, if it is well formed.
pub(crate) fn valid(header: &str) -> Option<String> {
    let Parent { trace, span, flags } = parse(header.trim())?;
    Some(format!("00-{trace}-{span}-{flags}"))
}

fn new_trace() -> String {
    format!("00-{:032x}-{:016x}-01", fastrand::u128(1..), fastrand::u64(1..))
}

/// The fields of a `traceparent` header, in hexadecimal.
struct Parent<'a> {
    trace: &'a str,
    span: &'a str,
    flags: &'a str,
}

fn parse(header: &str) -> Option<Parent<'_>> {
    let mut fields = header.split('-');
    let mut hex = |digits: usize| {
        let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        fields.next().filter(|field| field.len() == digits && field.bytes().all(is_hex))
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
    let well_formed = version != "ff" && (version != "00" || fields.next().is_none());
    (well_formed && !is_zero(trace) && !is_zero(span)).then_some(Parent { trace, span, flags })
}

#[cfg(feature = "opentelemetry")]
mod otel {
    use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    pub(super) fn header(span: &Span) -> Option<String> {
        let context = span.context();
        let span = context.span();
        let ids = Some(span.span_context()).filter(|ids| ids.is_valid())?;
        Some(format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), ids.trace_flags()))
    }

    pub(super) fn set_parent(span: &Span, header: &str) {
        let remote = super::parse(header).and_then(|parent| {
            let trace = TraceId::from_hex(parent.trace).ok()?;
            let id = SpanId::from_hex(parent.span).ok()?;
            let flags = TraceFlags::new(u8::from_str_radix(parent.flags, 16).ok()?);
            Some(SpanContext::new(trace, id, flags, true, Default::default()))
        });
        if let Some(remote) = remote {
            // This fails only if nobody exports the span.
            let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(remote));
        }
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod otel {
    pub(super) fn header(_: &tracing::Span) -> Option<String> {
        None
    }

    pub(super) fn set_parent(_: &tracing::Span, _: &str) {}
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_header_round_trips_as_version_00(
            (version, trace, span, flags) in (0..255u8, 1u128.., 1u64.., any::<u8>()),
        ) {
            let fields = format!("{trace:032x}-{span:016x}-{flags:02x}");
            prop_assert_eq!(valid(&format!("{version:02x}-{fields}")), Some(format!("00-{fields}")));
        }

        #[test]
        fn any_text_is_refused_or_made_well_formed(
            noise: String,
            near in "[0f]{2}-[0-9a-f]{31}.?-[0-9a-f]{15,16}-0[01é](-.{0,3})?",
        ) {
            for header in [noise, near].iter().filter_map(|text| valid(text)) {
                prop_assert_eq!(header.len(), 55);
                prop_assert_eq!(valid(&header), Some(header));
            }
        }
    }
}
