//! Spans and metrics. Neither carries a payload, and no metric is labelled by principal or task id.

pub(crate) mod metrics;
pub(crate) mod trace;
