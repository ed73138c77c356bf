//! Pulls that stand alone, outside any subscription.

use std::sync::Arc;

use async_nats::Message;
use futures_util::StreamExt;
use taskplane_core::BackendError;
use tokio::time::timeout;

use crate::backend::{Backend, unavailable};
use crate::lane::Lane;
use crate::pull::{Pull, Status};

impl Backend {
    /// Leases up to `batch` of the lane's messages that are ready now.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        lane: &Lane,
        batch: usize,
    ) -> Result<Vec<Message>, BackendError> {
        let mut messages = Vec::new();
        match self.pull(lane, Pull::Ready(batch), &mut messages).await {
            Err(error) if messages.is_empty() => Err(error),
            _ => Ok(messages),
        }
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
        self.send(consumer.next.clone(), Some(inbox.into()), pull.body()).await?;
        let reason = loop {
            if messages.len() == pull.batch() {
                return Ok(Status::Drained);
            }
            let Ok(Some(answer)) = timeout(pull.silence(), answers.next()).await else {
                break "no answer".to_owned();
            };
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
