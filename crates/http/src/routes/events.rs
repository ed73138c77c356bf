//! A task's events, as server-sent events.
//!
//! Nothing is read from the store until the connection has room for it. So a slow reader holds one
//! batch of events, and is told of a gap if the log moves on without it.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, Stream, StreamExt};
use serde::Deserialize;
use taskplane::{EventItem, Events, TaskId};
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::followers::Seat;
use crate::problem::Problem;
use crate::request::{self, Param, Query};
use crate::{Api, openapi};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Start {
    /// The position to start after. `Last-Event-ID` overrides it.
    after: Option<u64>,
}

/// Follow a task's events
///
/// Each message's `data` is an `Event`, and its `id` the position to resume after. A message named
/// `gap` holds a `Gap`. One named `problem` holds a `Problem`, and is the last.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/events", operation_id = "followTask", tag = "tasks",
    security(("key" = [])),
    params(
        openapi::TaskPath, Start,
        ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "The position to resume after, on any instance"),
    ),
    responses(
        (status = 200, description = "The events so far, then each new one, up to the task's last", content_type = "text/event-stream", body = String),
        (status = 204, description = "The task has ended, and no event is left"),
        (status = 404, description = "There is no such task, or it is another principal's"),
        (status = 429, description = "The principal has too many streams and waits open"),
    ),
)]
pub(super) async fn follow(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Param(id): Param<TaskId>,
    Query(Start { after }): Query<Start>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let after = last_event_id(&headers)?.or(after).unwrap_or(0);
    let seat = api.followers.seat(caller.client.principal())?;
    let handle = caller.client.handle_json(id);
    let has_ended = handle.status().await?.state().is_terminal();

    let mut events = handle.events_after(after);
    let mut first = None;
    if has_ended {
        let next = api.shutdown.run_until_cancelled(events.next()).await;
        first = next.ok_or_else(Problem::shutting_down)?.transpose()?;
        if first.is_none() {
            // The one answer after which an `EventSource` stops without reporting a failure.
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
    }
    // The comment takes the response's head through proxies that wait for a body.
    let opening = first.as_ref().map_or_else(|| Event::default().comment("open"), message);
    let rest = Follower { events, shut_out: caller.shut_out().boxed(), _seat: seat }.messages();
    let rest = rest.take_until(api.shutdown.clone().cancelled_owned());
    let messages = stream::iter([opening]).chain(rest).map(Ok::<_, Infallible>);
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((unbuffered, Sse::new(messages).keep_alive(KeepAlive::new())).into_response())
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, Problem> {
    let id = request::header(headers, "Last-Event-ID")?.filter(|id| !id.is_empty());
    let refuse =
        |id| Problem::invalid(format_args!("invalid Last-Event-ID: {id:?} is no position"));
    id.map(|id| id.parse().map_err(|_| refuse(id))).transpose()
}

struct Follower {
    events: Events,
    shut_out: BoxFuture<'static, Problem>,
    _seat: Seat,
}

impl Follower {
    fn messages(self) -> impl Stream<Item = Event> {
        stream::unfold(Some(self), |follower| async {
            let mut follower = follower?;
            Some(match follower.next().await? {
                Ok(item) => (message(&item), Some(follower)),
                Err(problem) => (Event::default().event("problem").data(problem.to_json()), None),
            })
        })
    }

    async fn next(&mut self) -> Option<Result<EventItem, Problem>> {
        tokio::select! {
            biased;
            problem = &mut self.shut_out => Some(Err(problem)),
            item = self.events.next() => Some(item?.map_err(Problem::from)),
        }
    }
}

/// Events have no name, so that `onmessage` also gets the kinds that a later release adds.
fn message(item: &EventItem) -> Event {
    let message = match item {
        EventItem::Event(_) => Event::default(),
        EventItem::Gap(_) => Event::default().event("gap"),
    };
    let data = serde_json::to_string(item).expect("an event's data is JSON already");
    message.id(item.position().to_string()).data(data)
}
