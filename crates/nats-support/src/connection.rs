//! A client that is known to suit taskplane.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, HeaderMap, Request, RequestError, RequestErrorKind, Subject, jetstream};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use taskplane_core::{BackendError, ErrorKind};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::ConnectOptions;
use crate::api::code;
use crate::driver::Driver;
use crate::options::DEFAULT_TIMEOUT;
use crate::reserve::LastRelease;

/// Older servers accept per-message TTLs and schedules, and then ignore them.
const OLDEST_SERVER: (u64, u64) = (2, 12);
/// What the JetStream API of that release calls itself.
const OLDEST_API_LEVEL: u32 = 2;
/// The server closes a connection that sends a line of over 4,096 bytes, reply subject included.
const MAX_SUBJECT_LEN: usize = 3_840;
/// How long a new connection waits for JetStream's answer before going by the server's greeting.
const JETSTREAM_CHECK: Duration = Duration::from_secs(2);

/// A connection to NATS 2.12 or later with JetStream on. Clones share it.
///
/// All of its futures are cancel-safe, but a write whose future was dropped may still happen.
#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    driver: Driver,
    request_timeout: Duration,
    domain: Option<String>,
    last_release: LastRelease,
}

impl Connection {
    /// Connects to a URL, or with [`ConnectOptions`], and from then on reconnects by itself.
    ///
    /// The connection does its I/O on a thread of its own, which ends with the last clone.
    ///
    /// # Errors
    ///
    /// - [`Unavailable`](ErrorKind::Unavailable) if no server answers.
    /// - [`Unauthorized`](ErrorKind::Unauthorized) if the server refuses the credentials.
    /// - [`Configuration`](ErrorKind::Configuration) for a bad URL, an unreadable file, a failure
    ///   of TLS, a server that is too old, or one without JetStream.
    pub async fn connect(options: impl Into<ConnectOptions>) -> Result<Self, BackendError> {
        let options = options.into();
        let (request_timeout, domain) = (options.request_timeout, options.domain.clone());
        let driver = Driver::connect(options).await?;
        Self::checked(Inner {
            driver,
            request_timeout,
            domain,
            last_release: LastRelease::default(),
        })
        .await
    }

    /// Uses the caller's own client, with its request timeout and its rules for reconnecting.
    ///
    /// Its I/O stays on the caller's runtime, and the back ends run their own tasks there. So that
    /// runtime must keep running: code that blocks all of its threads stalls reads, with no
    /// timeout, and keeps leases from being extended.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) if the client is not connected, and
    /// [`Configuration`](ErrorKind::Configuration) if the server is too old or has no JetStream.
    pub async fn from_client(client: Client) -> Result<Self, BackendError> {
        let request_timeout = client.timeout().unwrap_or(DEFAULT_TIMEOUT);
        let (driver, last_release) = (Driver::adopt(client), LastRelease::default());
        Self::checked(Inner { driver, request_timeout, domain: None, last_release }).await
    }

    async fn checked(inner: Inner) -> Result<Self, BackendError> {
        let connection = Self(Arc::new(inner));
        connection.check_connected()?;
        let server = connection.client().server_info();
        check_version(&server.version)?;
        match &connection.0.domain {
            Some(domain) if server.domain.as_ref() != Some(domain) => {
                connection.check_remote_domain(domain).await?;
            }
            _ => connection.check_jetstream(server.jetstream).await?,
        }
        Ok(connection)
    }

    /// The greeting alone cannot tell: an account may lack JetStream on a server that has it, and a
    /// server that lacks it may lead to one that has it.
    async fn check_jetstream(&self, on_this_server: bool) -> Result<(), BackendError> {
        let patience = if on_this_server { JETSTREAM_CHECK } else { self.request_timeout() };
        let Err(error) = self.api_within::<IgnoredAny>("INFO", &(), patience).await else {
            return Ok(());
        };
        let message = match error.code() {
            Some(code::NOT_ENABLED_FOR_ACCOUNT) if on_this_server => {
                "JetStream is not enabled for this NATS account; enable it in the account's settings"
            }
            // A cluster that is electing a leader answers with an error, or not at all.
            Some(code::CLUSTER_UNAVAILABLE) => return Ok(()),
            _ if on_this_server => return Ok(()),
            _ => {
                self.check_connected()?;
                "JetStream is not enabled on this NATS server; start it with --jetstream \
                 --store_dir DIR, and for production set `sync_interval: always`; or, on a leaf \
                 node, name the JetStream domain to use"
            }
        };
        Err(BackendError::new(ErrorKind::Configuration, message).with_source(error))
    }

    /// The greeting says nothing about the servers of another domain, so this asks them.
    async fn check_remote_domain(&self, domain: &str) -> Result<(), BackendError> {
        #[derive(Deserialize)]
        struct Account {
            api: Api,
        }
        #[derive(Deserialize)]
        struct Api {
            #[serde(default)]
            level: u32,
        }

        match self.api::<Account>("INFO", &()).await {
            Ok(account) if account.api.level >= OLDEST_API_LEVEL => Ok(()),
            Ok(_) => Err(too_old(&format!("the NATS server of the JetStream domain {domain}"))),
            // A cluster that is electing a leader answers with an error, or not at all.
            Err(error) if error.code() == Some(code::CLUSTER_UNAVAILABLE) => Ok(()),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Ok(()),
            Err(error) => {
                let message = format!(
                    "the JetStream domain {domain} does not answer; check its name, that this \
                     server is linked to it, and that the account has JetStream there"
                );
                Err(BackendError::new(ErrorKind::Unavailable, message).with_source(error))
            }
        }
    }

    /// The subject of a JetStream API request: `$JS.API.<suffix>`, or the same in the domain.
    #[doc(hidden)]
    pub fn api_subject(&self, suffix: &str) -> String {
        match &self.0.domain {
            None => ["$JS.API.", suffix].concat(),
            Some(domain) => ["$JS.", domain, ".API.", suffix].concat(),
        }
    }

    /// The client. A clone of it works only as long as a clone of this connection lives.
    pub fn client(&self) -> &Client {
        &self.0.driver.client
    }

    /// async-nats' own JetStream API, for looking at a server from the outside.
    #[doc(hidden)]
    pub fn jetstream(&self) -> jetstream::Context {
        let client = self.client().clone();
        let mut jetstream = match &self.0.domain {
            None => jetstream::new(client),
            Some(domain) => jetstream::with_domain(client, domain),
        };
        jetstream.set_timeout(self.request_timeout());
        jetstream
    }

    /// The size in bytes of the largest message that the server takes, headers included.
    pub fn max_payload(&self) -> usize {
        self.client().max_payload()
    }

    /// How long a request waits for its reply.
    pub fn request_timeout(&self) -> Duration {
        self.0.request_timeout
    }

    /// Makes one round trip to JetStream. Fails as [`Unavailable`](ErrorKind::Unavailable) if it
    /// does not answer.
    pub async fn ping(&self) -> Result<(), BackendError> {
        self.api::<IgnoredAny>("INFO", &()).await.map(drop).map_err(|error| error.of_read())
    }

    /// Runs a back end's background task where the connection does its I/O.
    ///
    /// The task must never block. If it holds a clone of the connection it keeps that open, so its
    /// owner must end it; otherwise it is dropped, at the latest, with the connection's runtime.
    #[doc(hidden)]
    pub fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.0.driver.runtime.spawn(task)
    }

    /// Changes whenever, from now on, core subscriptions may have missed messages: after a
    /// reconnect, and after the client drops a message because its subscriber is too slow.
    ///
    /// For [the caller's own client](Self::from_client), only reconnects can be seen.
    #[doc(hidden)]
    pub fn disruptions(&self) -> watch::Receiver<u64> {
        let mut disruptions = self.0.driver.disruptions.clone();
        disruptions.mark_unchanged();
        disruptions
    }

    pub(crate) fn last_release(&self) -> &LastRelease {
        &self.0.last_release
    }

    /// A disconnected client queues what it is given, and sends it however much later.
    #[doc(hidden)]
    pub fn check_connected(&self) -> Result<(), BackendError> {
        match self.client().connection_state() {
            State::Connected => Ok(()),
            _ => Err(BackendError::new(ErrorKind::Unavailable, "not connected to NATS")),
        }
    }

    /// Sends one request. Any failure but `OutcomeUnknown` means that it reached nobody.
    pub(crate) async fn request(
        &self,
        subject: &Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, BackendError> {
        if subject.len() > MAX_SUBJECT_LEN {
            let len = subject.len();
            let message = format!("a subject is {len} bytes long; the limit is {MAX_SUBJECT_LEN}");
            return Err(BackendError::new(ErrorKind::TooLarge, message));
        }
        self.check_connected()?;
        // The client's own timeout leaves out the wait for room in its queue.
        let request = Request { payload: Some(payload), headers, timeout: Some(None), inbox: None };
        // Key-value subjects do not cross into another domain, unless they have its prefix.
        let to = match &self.0.domain {
            Some(_) if subject.starts_with("$KV.") => self.api_subject(subject).into(),
            _ => subject.clone(),
        };
        let reply = self.client().send_request(to, request);
        match tokio::time::timeout(timeout, reply).await {
            Ok(Ok(reply)) => Ok(reply.payload),
            Ok(Err(error)) => Err(explain(error, subject)),
            Err(_) => Err(BackendError::new(
                ErrorKind::OutcomeUnknown,
                format!("NATS did not answer a request to {subject} within {timeout:?}"),
            )),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("state", &self.client().connection_state())
            .field("request_timeout", &self.request_timeout())
            .finish_non_exhaustive()
    }
}

fn check_version(version: &str) -> Result<(), BackendError> {
    let mut numbers = version.trim_start_matches('v').split(['.', '-']).map(str::parse::<u64>);
    if let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next())
        && (major, minor) >= OLDEST_SERVER
    {
        return Ok(());
    }
    Err(too_old(&format!("NATS server {version}")))
}

fn too_old(server: &str) -> BackendError {
    let (major, minor) = OLDEST_SERVER;
    let message = format!("{server} is too old; upgrade it to {major}.{minor} or later");
    BackendError::new(ErrorKind::Configuration, message)
}

fn explain(error: RequestError, subject: &Subject) -> BackendError {
    let (kind, message) = match error.kind() {
        RequestErrorKind::NoResponders => (
            ErrorKind::Unavailable,
            format!("nothing on NATS answers {subject}: its stream is missing or has no leader"),
        ),
        // The client checks these two before it sends anything.
        RequestErrorKind::MaxPayloadExceeded => (
            ErrorKind::TooLarge,
            format!("a message is too large for the NATS server's max_payload ({error})"),
        ),
        RequestErrorKind::InvalidSubject => {
            (ErrorKind::InvalidRequest, format!("{:?} is not a NATS subject", subject.as_str()))
        }
        RequestErrorKind::TimedOut | RequestErrorKind::Other => {
            (ErrorKind::OutcomeUnknown, format!("a request to {subject} got no answer: {error}"))
        }
    };
    BackendError::new(kind, message).with_source(error)
}
