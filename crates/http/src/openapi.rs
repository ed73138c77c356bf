//! The parts of the OpenAPI document that no handler owns.
//!
//! The runtime's types write their own JSON, and know nothing of OpenAPI. The types here describe
//! that JSON, and the tests hold every answer that they get against the document.

#![expect(dead_code, reason = "these types are described, and never made")]

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, Response};
use utoipa::{IntoParams, OpenApi, ToSchema};

use crate::problem::{self, Problem};

#[derive(OpenApi)]
#[openapi(
    info(title = "taskplane", description = "Submit and follow background tasks."),
    components(schemas(Problem, Event, Gap))
)]
pub(crate) struct Outline;

/// What any route that takes a key can answer.
const COMMON_PROBLEMS: [(&str, &str); 4] = [
    ("400", "The request is wrong; `detail` says how"),
    ("401", "The server has admission, and the key is missing or not valid"),
    ("403", "The caller may not do this, or the `Host` or `Origin` is foreign"),
    ("503", "The server cannot serve this now; try again after `Retry-After`"),
];

/// Adds the key and the common problems, and gives every problem its body.
pub(crate) fn complete(document: &mut utoipa::openapi::OpenApi) {
    let key = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", key);
    let paths = document.paths.paths.values_mut();
    for operation in paths.flat_map(|path| path.get.iter_mut().chain(&mut path.post)) {
        let responses = &mut operation.responses.responses;
        if operation.security.is_some() {
            let common = COMMON_PROBLEMS.iter();
            responses
                .extend(common.map(|&(status, when)| (status.into(), Response::new(when).into())));
        }
        responses.insert("default".into(), Response::new("Any other problem").into());
        for (status, response) in responses {
            if let (false, RefOr::T(response)) = (status.starts_with('2'), response) {
                let body = Content::new(Some(Ref::from_schema_name(Problem::name())));
                response.content.insert(problem::MEDIA_TYPE.into(), body.into());
            }
        }
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct TaskPath {
    /// The task's id.
    #[param(format = "uuid")]
    id: String,
}

/// One submitted piece of work. Fields may be added.
#[derive(ToSchema)]
pub(crate) struct Task {
    #[schema(format = "uuid")]
    id: String,
    name: String,
    state: TaskState,
    /// How many attempts have started.
    attempts: u32,
    /// What the handler returned, once the task is completed.
    #[schema(value_type = Value)]
    result: (),
    principal: String,
    priority: Priority,
    #[schema(value_type = Value)]
    payload: (),
    /// The latest 8 failures, oldest first.
    errors: Vec<Failure>,
    #[schema(required)]
    idempotency_key: Option<String>,
    /// The failed task that this one repeats.
    #[schema(required, format = "uuid")]
    retry_of: Option<String>,
    /// `null` unless the submit chose it.
    #[schema(required)]
    max_attempts: Option<u32>,
    /// `null` unless the submit chose it.
    #[schema(required)]
    timeout_ms: Option<u64>,
    #[schema(format = DateTime)]
    created_at: String,
    #[schema(format = DateTime)]
    updated_at: String,
    /// When the latest attempt was, or the next one is, due.
    #[schema(format = DateTime)]
    due_at: String,
}

/// Where a task stands. The last four are final.
#[derive(ToSchema)]
#[schema(rename_all = "snake_case")]
pub(crate) enum TaskState {
    Submitted,
    Working,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

/// A task's share of the turns in its queue: 9, 3 and 1 in 13.
#[derive(ToSchema)]
#[schema(rename_all = "snake_case")]
pub(crate) enum Priority {
    High,
    Normal,
    Low,
}

/// Why an attempt, or a task, did not succeed.
#[derive(ToSchema)]
struct Failure {
    attempt: u32,
    #[schema(format = DateTime)]
    at: String,
    /// `error`, `panic`, `timeout`, `payload`, `result`, `worker_died`, `revoked`, `unroutable` or
    /// `purged`. More may be added.
    kind: String,
    message: String,
}

/// One entry of a task's log.
#[derive(ToSchema)]
struct Event {
    /// `submitted`, `started`, `emitted` or `requeued`, and last `completed`, `failed`, `canceled`
    /// or `rejected`. More may be added.
    kind: String,
    /// Its position, from 1 and without holes.
    seq: u64,
    #[schema(format = DateTime)]
    at: String,
    /// The attempt that it belongs to; 0 before the first.
    attempt: u32,
    /// What the handler emitted, or the reason for a failure.
    #[schema(value_type = Value)]
    data: (),
}

/// Events that the log dropped before the reader saw them.
#[derive(ToSchema)]
struct Gap {
    /// Always `gap`.
    kind: String,
    first: u64,
    last: u64,
}

/// What one queue holds.
#[derive(ToSchema)]
pub(crate) struct Queue {
    /// The name of its tasks.
    name: String,
    /// Waiting for a worker.
    ready: u64,
    /// With a worker.
    running: u64,
    /// Waiting for their time, or for a retry.
    delayed: u64,
    paused: bool,
}
