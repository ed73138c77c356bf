//! Pulls that stand alone, outside any subscription.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use futures_util::StreamExt;
use taskplane_core::BackendError;
use tokio::time::{Instant, sleep, timeout};

use crate::backend::{Backend, unavailable, without_doubt};
use crate::lane::Lane;
use crate::pull::{Pull, Status};
use crate::survey::StreamState;

/// How long a replica that is behind gets before it is asked again.
const CATCH_UP: Duration = Duration::from_millis(5);

impl Backend {
    /// Leases up to `batch` of the lane's messages that are ready now, and misses none that was
    /// there at `state`.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        lane: &Lane,
        batch: usize,
        state: &StreamState,
    ) -> Result<Vec<Message>, BackendError> {
        let deadline = Instant::now() + self.connection.request_timeout();
        let mut messages = Vec::new();
        let fetched = async {
            loop {
                let before = messages.len();
                let wanted = (batch - before).min(self.consumer(lane).await?.max_batch);
                self.pull(lane, Pull::Ready(wanted), &mut messages).await?;
                if messages.len() == before + wanted && messages.len() < batch {
                    continue;
                }
                if messages.len() == batch || !self.lags(lane, state).await? {
                    return Ok(());
                }
                if Instant::now() >= deadline {
                    return Err(unavailable("a consumer stays behind its stream"));
                }
                sleep(CATCH_UP).await;
            }
        };
        match fetched.await {
            Err(error) if messages.is_empty() => Err(error),
            _ => Ok(messages),
        }
    }

    /// Whether the lane's consumer has yet to deliver a message that was there at `state`. Its
    /// leader reads its own replica of the stream, which may lack a confirmed write.
    async fn lags(
        self: &Arc<Self>,
        lane: &Lane,
        state: &StreamState,
    ) -> Result<bool, BackendError> {
        if !state.replicated {
            return Ok(false);
        }
        let name = &self.consumer(lane).await?.name;
        let from = self.consumer_info(name).await.map_err(without_doubt)?.delivered.stream_seq + 1;
        let filter = self.layout.lane_filter(lane);
        let next = self.connection.next_message(&self.layout.stream, from, &filter).await?;
        Ok(next.is_some_and(|message| message.sequence <= state.last_seq))
    }

    /// Whether a [`Pull::Peek`] or a [`Pull::Watch`] sees a message.
    pub(crate) async fn sees_work(
        self: &Arc<Self>,
        lane: &Lane,
        pull: Pull,
    ) -> Result<bool, BackendError> {
        Ok(self.pull(lane, pull, &mut Vec::new()).await? == Status::Ready)
    }

    async fn pull(
        self: &Arc<Self>,
        lane: &Lane,
        pull: Pull,
        messages: &mut Vec<Message>,
    ) -> Result<Status, BackendError> {
        let consumer = self.consumer(lane).await?;
        let inbox = self.connection.client().new_inbox();
        let mut answers = self.listen(inbox.clone()).await?;
        let ask = || self.send(consumer.next.clone(), Some(inbox.clone().into()), pull.body());
        ask().await?;
        let (before, began) = (messages.len(), Instant::now());
        let reason = loop {
            if messages.len() - before == pull.batch() {
                return Ok(Status::Drained);
            }
            let Ok(Some(answer)) = timeout(pull.silence(), answers.next()).await else {
                break "no answer".to_owned();
            };
            // A cluster confirms a new consumer before every server knows where its pulls go.
            if answer.status == Some(async_nats::StatusCode::NO_RESPONDERS)
                && self.connection.client().server_info().cluster.is_some()
                && began.elapsed() < self.connection.request_timeout() / 4
            {
                sleep(CATCH_UP).await;
                ask().await?;
                continue;
            }
            match Status::of(&answer) {
                None => messages.push(answer),
                Some(Status::Heartbeat) => {}
                Some(Status::Failed(reason)) => break reason,
                Some(status) => return Ok(status),
            }
        };
        self.forget(lane);
        Err(unavailable(format!("a pull from the consumer {} failed: {reason}", consumer.name)))
    }
}
