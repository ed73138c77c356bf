//! Reading, listing and canceling tasks.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use taskplane::{ListTasks, Principal, TaskId, TaskName, TaskRecord, TaskState};
use utoipa::{IntoParams, ToSchema};

use super::Reply;
use crate::caller::Caller;
use crate::problem::Problem;
use crate::request::{Param, Query};
use crate::{Api, openapi};

const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Patience {
    /// How long to wait for the task to end, up to `60s`.
    #[param(example = "10s")]
    wait: Option<String>,
}

/// Get a task, or wait for it to end
#[utoipa::path(
    get, path = "/v1/tasks/{id}", operation_id = "getTask", tag = "tasks", security(("key" = [])),
    params(openapi::TaskPath, Patience),
    responses(
        (status = 200, description = "The task as it stands, also when the wait ran out", body = openapi::Task),
        (status = 404, description = "There is no such task, or it is another principal's"),
        (status = 410, description = "The task was removed during the wait"),
        (status = 429, description = "The principal has too many streams and waits open"),
    ),
)]
pub(super) async fn get(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Param(id): Param<TaskId>,
    Query(Patience { wait }): Query<Patience>,
) -> Result<Response, Problem> {
    let handle = caller.client.handle_json(id);
    let wait = wait.as_deref().map(parse_wait).transpose()?.unwrap_or_default();
    if !wait.is_zero() {
        let _seat = api.followers.seat(caller.client.principal())?;
        tokio::select! {
            biased;
            ended = handle.finished() => return Ok(Reply(&*ended?).into_response()),
            problem = caller.shut_out() => return Err(problem),
            () = api.shutdown.cancelled() => {}
            () = tokio::time::sleep(wait) => {}
        }
    }
    Ok(Reply(&*handle.status().await?).into_response())
}

fn parse_wait(text: &str) -> Result<Duration, Problem> {
    let wait = text.parse::<SignedDuration>().and_then(Duration::try_from);
    wait.ok().filter(|wait| *wait <= MAX_WAIT).ok_or_else(|| {
        Problem::invalid(format_args!(
            "invalid wait: {text:?} is not a duration of up to {MAX_WAIT:?}, such as 10s or 500ms"
        ))
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// Only tasks in this state.
    #[param(value_type = Option<openapi::TaskState>)]
    state: Option<TaskState>,
    /// Only tasks of this name.
    #[param(value_type = Option<String>)]
    name: Option<TaskName>,
    /// Only this principal's tasks.
    #[param(value_type = Option<String>)]
    principal: Option<Principal>,
    /// How many at most: 50 by default, and never more than 100.
    page_size: Option<u32>,
    /// The `next_page_token` of the page before.
    page_token: Option<String>,
}

/// An answer is held whole, with every payload and result in it.
const LARGEST_PAGE: u32 = 100;

/// One page of tasks. It can be short, or empty, and still not be the last.
#[derive(Serialize, ToSchema)]
struct TaskPage<'a> {
    #[schema(value_type = Vec<openapi::Task>)]
    tasks: Vec<&'a TaskRecord>,
    /// `null` on the last page.
    #[schema(required)]
    next_page_token: Option<String>,
}

/// List tasks, the most recently changed first
#[utoipa::path(
    get, path = "/v1/tasks", operation_id = "listTasks", tag = "tasks", security(("key" = [])),
    params(Listing),
    responses((status = 200, description = "One page", body = TaskPage)),
)]
pub(super) async fn list(
    caller: Caller,
    Query(query): Query<Listing>,
) -> Result<Response, Problem> {
    let mut request = ListTasks::default();
    request.filter.state = query.state;
    request.filter.name = query.name;
    request.filter.principal = query.principal;
    request.page_size = query.page_size.map(|size| size.min(LARGEST_PAGE));
    request.page_token = query.page_token;
    let page = caller.client.list(request).await?;
    let tasks = page.tasks.iter().map(Arc::as_ref).collect();
    Ok(Reply(TaskPage { tasks, next_page_token: page.next_page_token }).into_response())
}

/// Cancel a task
#[utoipa::path(
    post, path = "/v1/tasks/{id}/cancel", operation_id = "cancelTask", tag = "tasks",
    security(("key" = [])),
    params(openapi::TaskPath),
    responses(
        (status = 200, description = "The task: canceled, unless it had already ended", body = openapi::Task),
        (status = 404, description = "There is no such task, or it is another principal's"),
    ),
)]
pub(super) async fn cancel(caller: Caller, Param(id): Param<TaskId>) -> Result<Response, Problem> {
    Ok(Reply(&*caller.client.cancel(id).await?).into_response())
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_wait_round_trips_up_to_the_limit(millis in 0..120_000u64) {
            let wait = Duration::from_millis(millis);
            for text in [format!("{millis}ms"), format!("{wait:?}")] {
                prop_assert_eq!(parse_wait(&text).ok(), (wait <= MAX_WAIT).then_some(wait));
            }
        }

        #[test]
        fn any_text_is_refused_or_within_the_limit(
            noise: String,
            near in r"[-+]?(PT?)?([0-9]{1,20}([.,][0-9]{1,10})? ?(ns|ms|s|m|h|d|w|S|H)){1,2}( ago)?",
        ) {
            for text in [noise, near] {
                prop_assert!(parse_wait(&text).ok().is_none_or(|wait| wait <= MAX_WAIT));
            }
        }
    }
}
