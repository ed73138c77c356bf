//! Setting streams up, while other processes may be doing the same.

use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_STREAM;
use async_nats::jetstream::stream::{Config, Info};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value};
use taskplane_core::{BackendError, ErrorKind, Timestamp};
use tokio::time::Instant;

use crate::api::code;
use crate::{ApiError, Connection, differences};

const FORMAT_KEY: &str = "taskplane.format";
/// The layout of the subjects and messages in taskplane's streams.
const FORMAT: u32 = 1;
/// How many request timeouts set-up may take: enough, by default, for a few elections.
const PATIENCE: u32 = 6;
/// For so many seconds after its creation, a stream in a cluster may not be listening yet.
const NEW_FOR: i64 = 60;

impl Connection {
    /// Returns the stream that `config` names, and first creates it if there is none.
    ///
    /// An existing stream is never changed, and its settings may not be those in `config`: see
    /// [`differences`]. Any number of processes may call this at once. It waits for a cluster that
    /// is electing a leader, for up to six request timeouts.
    ///
    /// # Errors
    ///
    /// - [`NewerFormat`](ErrorKind::NewerFormat) if a later release made the stream.
    /// - [`Configuration`](ErrorKind::Configuration) if the server refuses the settings.
    /// - [`Full`](ErrorKind::Full) if it has no room for them.
    /// - [`Unavailable`](ErrorKind::Unavailable) if it was not ready in time. The stream may exist.
    #[doc(hidden)]
    pub async fn ensure_stream(&self, mut config: Config) -> Result<Info, BackendError> {
        check_name(&config.name)?;
        config.metadata.insert(FORMAT_KEY.into(), FORMAT.to_string());
        let (started, timeout) = (Instant::now(), self.request_timeout());
        // A cluster without a leader drops requests, so the first ones are not given long.
        let mut wait = timeout / 4;
        loop {
            let error = match self.get_or_create(&config, wait).await {
                Ok(info) => return check_format(&info.config).map(|()| info),
                Err(error) if may_pass(&error) => error,
                Err(error) => return Err(error.into()),
            };
            if started.elapsed() > timeout.saturating_mul(PATIENCE) {
                let message = format!("cannot set up the stream {}: {error}", config.name);
                return Err(BackendError::new(ErrorKind::Unavailable, message).with_source(error));
            }
            tracing::debug!(stream = config.name, %error, "waiting for JetStream");
            tokio::time::sleep(Duration::from_millis(fastrand::u64(50..250))).await;
            wait = timeout.min(wait.saturating_mul(2));
        }
    }

    async fn get_or_create(&self, config: &Config, wait: Duration) -> Result<Info, ApiError> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(flatten)]
            info: Info,
            /// The time by the server's clock, which ours need not agree with.
            ts: Timestamp,
        }

        let (get, create) =
            (format!("STREAM.INFO.{}", config.name), format!("STREAM.CREATE.{}", config.name));
        let Answer { info, ts } = match self.api_within(&get, &(), wait).await {
            Err(error) if error.is_no_stream() => {
                match self.api_within(&create, config, wait).await {
                    // Another process's stream may be what took the room or the subjects.
                    Err(error) if !may_pass(&error) => {
                        self.api_within(&get, &(), wait).await.map_err(|_| error)?
                    }
                    created => created?,
                }
            }
            found => found?,
        };
        let leader = info.cluster.as_ref().and_then(|cluster| cluster.leader.as_ref());
        if info.config.num_replicas > 1 && leader.is_none() {
            return Err(BackendError::new(ErrorKind::Unavailable, "it has no leader").into());
        }
        let clustered = info.cluster.as_ref().is_some_and(|cluster| cluster.name.is_some());
        if clustered && ts.as_second() - info.created.unix_timestamp() < NEW_FOR {
            self.check_listening(&info.config, wait).await?;
        }
        Ok(info)
    }

    /// A cluster names a stream's leader before every server knows to send its subjects there. This
    /// sends a message that expects an impossible stream, which the leader refuses without storing.
    async fn check_listening(&self, stream: &Config, wait: Duration) -> Result<(), BackendError> {
        let Some(filter) = stream.subjects.first() else { return Ok(()) };
        let subject = filter.replace(['*', '>'], "probe").into();
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_STREAM, ".");
        match self.request(&subject, Some(headers), Bytes::new(), wait).await {
            // An account that may only read the stream hears nothing.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Applies the [`differences`] from `wanted` to the existing stream, and keeps all its other
    /// settings. A lower limit makes the server delete the messages that exceed it.
    ///
    /// # Errors
    ///
    /// [`Configuration`](ErrorKind::Configuration), with nothing changed, if a difference
    /// [cannot be applied](crate::Difference::can_be_applied) or the server refuses one, and
    /// [`NewerFormat`](ErrorKind::NewerFormat) if a later release made the stream.
    #[doc(hidden)]
    pub async fn update_stream(&self, wanted: &Config) -> Result<Info, BackendError> {
        /// As JSON, to keep the settings that this release does not know.
        #[derive(Deserialize)]
        struct Raw {
            config: Map<String, Value>,
        }

        let name = &wanted.name;
        check_name(name)?;
        let Raw { mut config } =
            self.api(&format!("STREAM.INFO.{name}"), &()).await.map_err(ApiError::of_read)?;
        let existing = Config::deserialize(&config).map_err(|error| {
            let message = format!("the settings of the stream {name} do not decode: {error}");
            BackendError::new(ErrorKind::Corrupt, message).with_source(error)
        })?;
        check_format(&existing)?;
        for difference in differences(wanted, &existing) {
            if !difference.can_be_applied() {
                let message = format!(
                    "the stream {name} cannot be changed in place: its {difference}; keep that \
                     setting, or use another namespace"
                );
                return Err(BackendError::new(ErrorKind::Configuration, message));
            }
            config.insert(difference.setting().into(), difference.wanted);
        }
        // The server's default window may be longer than a new `max_age` allows.
        if wanted.duplicate_window.is_zero()
            && !wanted.max_age.is_zero()
            && existing.duplicate_window > wanted.max_age
        {
            config.remove("duplicate_window");
        }
        Ok(self.api(&format!("STREAM.UPDATE.{name}"), &config).await?)
    }
}

/// Whether trying again can help: the server is not ready, or another process got there first.
fn may_pass(error: &ApiError) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
        || error.code() == Some(code::STREAM_EXISTS)
}

/// A request with such a name would go to a subject that nothing answers.
fn check_name(name: &str) -> Result<(), BackendError> {
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || ".*>/\\".contains(c)) {
        let message =
            format!("{name:?} is not a stream name: it is empty, or has a space or .*>/\\");
        return Err(BackendError::new(ErrorKind::Configuration, message));
    }
    Ok(())
}

/// A stream without a stamp was made by an operator, for whichever release uses it.
fn check_format(config: &Config) -> Result<(), BackendError> {
    let Some(stamp) = config.metadata.get(FORMAT_KEY) else { return Ok(()) };
    let name = &config.name;
    match stamp.parse::<u32>() {
        Ok(..=FORMAT) => Ok(()),
        Ok(newer) => Err(BackendError::new(
            ErrorKind::NewerFormat,
            format!(
                "the stream {name} has format {newer}, and this release reads up to format \
                 {FORMAT}; upgrade taskplane"
            ),
        )),
        Err(_) => Err(BackendError::new(
            ErrorKind::Corrupt,
            format!("the stream {name} has {stamp:?} as its {FORMAT_KEY}, which is not a number"),
        )),
    }
}
