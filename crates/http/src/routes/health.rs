//! What an orchestrator and a metrics scraper ask.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use taskplane::QueueStatus;
use tokio::time::timeout;

use crate::Api;
use crate::caller::Operator;
use crate::problem::Problem;

/// How long the back ends get to answer a probe or a scrape.
const PATIENCE: Duration = Duration::from_secs(3);

/// Whether the process serves HTTP
#[utoipa::path(
    get, path = "/healthz", operation_id = "live", tag = "operations",
    responses((status = 200, description = "It does", body = String)),
)]
pub(super) async fn live() -> &'static str {
    "ok\n"
}

/// Whether to send this instance traffic
#[utoipa::path(
    get, path = "/readyz", operation_id = "ready", tag = "operations",
    responses(
        (status = 200, description = "The store, the broker and admission all serve", body = String),
        (status = 503, description = "One does not, or the instance is shutting down; `detail` says which"),
    ),
)]
pub(super) async fn ready(State(api): State<Arc<Api>>) -> Result<&'static str, Problem> {
    if api.shutdown.is_cancelled() {
        return Err(Problem::shutting_down());
    }
    let back_end = match timeout(PATIENCE, api.runtime.ping()).await {
        Ok(answer) => answer.err().map(|error| format!("back end: {error}")),
        Err(_) => Some(format!("back end: no answer within {PATIENCE:?}")),
    };
    let admission = api.runtime.admission().map(|admission| admission.readiness());
    let admission = admission.filter(|it| !it.is_ready()).map(|why| format!("admission: {why}"));
    let reasons: Vec<String> = back_end.into_iter().chain(admission).collect();
    if reasons.is_empty() {
        return Ok("ready\n");
    }
    Err(Problem::unavailable("not_ready", reasons.join("; ")))
}

/// Metrics, for Prometheus
#[utoipa::path(
    get, path = "/metrics", operation_id = "metrics", tag = "operations", security(("key" = [])),
    responses((status = 200, description = "Prometheus's text format", body = String)),
)]
pub(super) async fn metrics(
    State(api): State<Arc<Api>>,
    _: Operator,
) -> Result<impl IntoResponse, Problem> {
    // An outage is when the other metrics matter most, so it only takes the queues out.
    let queues = timeout(PATIENCE, api.runtime.queues()).await.ok().and_then(Result::ok);
    let mut text = gauges(api.followers.count(), &queues.unwrap_or_default());
    let recorded = tokio::task::spawn_blocking(move || api.metrics.as_ref().map(|render| render()));
    text.extend(recorded.await.map_err(Problem::internal)?);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// Written afresh for each scrape: a recorder would keep the last depth of a queue that has
/// emptied. No task name has a character that needs escaping.
fn gauges(streams: usize, queues: &[QueueStatus]) -> String {
    let mut text =
        format!("# TYPE taskplane_http_streams gauge\ntaskplane_http_streams {streams}\n");
    text += "# TYPE taskplane_queue_tasks gauge\n";
    for QueueStatus { name, ready, running, delayed, .. } in queues {
        for (state, count) in [("ready", ready), ("running", running), ("delayed", delayed)] {
            text +=
                &format!("taskplane_queue_tasks{{name=\"{name}\",state=\"{state}\"}} {count}\n");
        }
    }
    text += "# TYPE taskplane_queue_paused gauge\n";
    for QueueStatus { name, paused, .. } in queues {
        text += &format!("taskplane_queue_paused{{name=\"{name}\"}} {}\n", u8::from(*paused));
    }
    text
}
