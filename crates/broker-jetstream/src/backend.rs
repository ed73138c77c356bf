//! What all parts of one broker share, and how it is opened.

use std::sync::Arc;

use async_nats::jetstream::stream::{Config, Info, RetentionPolicy};
use async_nats::{Request, RequestErrorKind, Subject, Subscriber};
use futures_util::future::join_all;
use taskplane_core::{BackendError, Bytes, CancellationToken, ErrorKind, TaskId};
use taskplane_nats_support::{ApiError, Connection, Difference, differences};
use tokio::sync::broadcast;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use crate::JetStreamBrokerConfig;
use crate::config::misconfigured;
use crate::consumers::Consumer;
use crate::consumers::notices::{Listener, Notice};
use crate::consumers::{idle, notices};
use crate::delivery::nak_pause::NakPause;
use crate::fairness::Fairness;
use crate::format::lane::{Lane, Parked, Queue};
use crate::format::layout::Layout;
use crate::memo::Memo;
use crate::queues::sweep::Sweeper;

pub(crate) struct Backend {
    /// Tells this broker's own notices from those of others.
    pub id: String,
    pub connection: Connection,
    pub config: JetStreamBrokerConfig,
    pub layout: Layout,
    pub consumers: Memo<Lane, Arc<Consumer>>,
    /// The lanes that are ready to be routed to, and their subjects.
    pub opened: Memo<Lane, Subject>,
    pub keepers: Memo<(Parked, Queue), ()>,
    pub fairness: Fairness,
    pub sweeper: Sweeper,
    pub nak_pause: NakPause,
    pub notices: broadcast::Sender<Notice>,
    _listening: DropGuard,
}

impl Backend {
    pub(crate) async fn open(
        connection: Connection,
        config: JetStreamBrokerConfig,
    ) -> Result<Arc<Self>, BackendError> {
        config.validate()?;
        let dropped = CancellationToken::new();
        let backend = Arc::new(Self {
            id: TaskId::new().to_string(),
            layout: Layout::new(&config.namespace),
            connection,
            config,
            consumers: Memo::default(),
            opened: Memo::default(),
            keepers: Memo::default(),
            fairness: Fairness::default(),
            sweeper: Sweeper::default(),
            nak_pause: NakPause::default(),
            notices: broadcast::Sender::new(notices::CAPACITY),
            _listening: dropped.clone().drop_guard(),
        });
        let listener = Listener::subscribe(&backend).await?;
        backend.connection.spawn(dropped.clone().run_until_cancelled_owned(listener.run()));
        let removal = idle::remove_regularly(Arc::downgrade(&backend));
        backend.connection.spawn(dropped.run_until_cancelled_owned(removal));

        let stream = backend.upgrade_settings(backend.ensure_stream().await?).await?;
        for difference in backend.differences_from(&stream) {
            let stream = &backend.layout.stream;
            tracing::warn!(stream, "the stream is not as configured, and stays so: {difference}");
        }
        if backend.policy() == RetentionPolicy::WorkQueue
            && let Some(other) = backend.other_group().await?
        {
            return Err(backend.second_group(&format!("the group {other:?}")));
        }
        Ok(backend)
    }

    pub(crate) fn policy(&self) -> RetentionPolicy {
        self.config.retention.policy()
    }

    /// Gets or creates the stream, and refuses one with another policy.
    pub(crate) async fn ensure_stream(&self) -> Result<Info, BackendError> {
        let info = self.connection.ensure_stream(self.config.stream_config(&self.layout)).await?;
        let (stream, existing, wanted) =
            (&self.layout.stream, info.config.retention, self.policy());
        if existing != wanted {
            return Err(misconfigured(format!(
                "the stream {stream} has {existing:?} retention, not {wanted:?}; configure \
                 {existing:?}, use another namespace, or drain and delete the stream"
            )));
        }
        Ok(info)
    }

    /// A stream of format 1 takes no held messages. Nor does it allow direct gets, without which
    /// searching a lane is slow.
    async fn upgrade_settings(&self, stream: Info) -> Result<Info, BackendError> {
        let mut wanted = Config { allow_direct: true, ..stream.config.clone() };
        let held = self.layout.parked_filter(Parked::Held, None);
        if !wanted.subjects.contains(&held) {
            wanted.subjects.push(held);
        }
        if wanted == stream.config {
            return Ok(stream);
        }
        self.connection.update_stream(&wanted).await
    }

    /// The configuration for an existing stream, which keeps its own limit on consumers.
    pub(crate) fn config_for(&self, stream: &Info) -> Config {
        let max_consumers = stream.config.max_consumers;
        Config { max_consumers, ..self.config.stream_config(&self.layout) }
    }

    pub(crate) fn differences_from(&self, stream: &Info) -> Vec<Difference> {
        differences(&self.config_for(stream), &stream.config)
    }

    pub(crate) fn second_group(&self, other: &str) -> BackendError {
        let JetStreamBrokerConfig { namespace, group, .. } = &self.config;
        misconfigured(format!(
            "the group {group:?} cannot join the namespace {namespace}: a WorkQueue stream has one \
             group, and {other} uses it; join that group, or use Limits or Interest retention"
        ))
    }

    /// Hands a message to the client, and waits for no answer.
    pub(crate) async fn send(
        &self,
        subject: Subject,
        reply: Option<Subject>,
        payload: Bytes,
    ) -> Result<(), BackendError> {
        let client = self.connection.client();
        let sent = async {
            match reply {
                Some(reply) => client.publish_with_reply(subject, reply, payload).await,
                None => client.publish(subject, payload).await,
            }
        };
        self.in_time(sent).await
    }

    pub(crate) async fn listen(&self, subject: String) -> Result<Subscriber, BackendError> {
        self.in_time(self.connection.client().subscribe(subject)).await
    }

    /// A disconnected client queues what it is given, and blocks once its queue is full.
    async fn in_time<T, E>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, BackendError>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        self.connection.check_connected()?;
        match timeout(self.connection.request_timeout(), call).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(unavailable(format!("NATS: {error}")).with_source(error)),
            Err(_) => Err(unavailable("the connection to NATS takes no more messages")),
        }
    }

    /// Acknowledges, renews or hands back a delivery, and waits for its consumer to confirm that.
    pub(crate) async fn settle(&self, reply: Subject, verdict: Bytes) -> Result<(), BackendError> {
        self.connection.check_connected()?;
        let request = Request::new().payload(verdict).timeout(None);
        let answer = self.connection.client().send_request(reply, request);
        match timeout(self.connection.request_timeout(), answer).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                Err(unavailable("the delivery's consumer is gone or has no leader"))
            }
            Ok(Err(_)) | Err(_) => {
                let message = "the delivery's consumer did not answer";
                Err(BackendError::new(ErrorKind::OutcomeUnknown, message))
            }
        }
    }

    /// [Settles](Self::settle) deliveries in order, without waiting for one before the next.
    pub(crate) async fn settle_all(
        &self,
        replies: Vec<Subject>,
        verdict: Bytes,
    ) -> Result<(), BackendError> {
        let settled = replies.into_iter().map(|reply| self.settle(reply, verdict.clone()));
        unconstrained(join_all(settled)).await.into_iter().collect()
    }
}

pub(crate) fn unavailable(message: impl Into<String>) -> BackendError {
    BackendError::new(ErrorKind::Unavailable, message)
}

/// The error of a step that queues nothing, and so leaves its caller in no doubt.
pub(crate) fn without_doubt(error: impl Into<ApiError>) -> BackendError {
    error.into().of_read()
}
