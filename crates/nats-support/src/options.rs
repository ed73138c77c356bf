//! Where the server is, and how to prove who we are.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{ConnectError, ConnectErrorKind, ServerAddr};
use percent_encoding::percent_decode_str;
use taskplane_core::{BackendError, ErrorKind};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that misses two pings in a row is given up for another.
const PING_INTERVAL: Duration = Duration::from_secs(3);

/// How to reach NATS. Nothing is checked until [`Connection::connect`](crate::Connection::connect).
///
/// Neither `Debug` nor any error shows a password or a token.
///
/// ```
/// use std::time::Duration;
/// use taskplane_nats_support::ConnectOptions;
///
/// let options = ConnectOptions::new("tls://a.internal:4222,tls://b.internal:4222")
///     .credentials_file("worker.creds")
///     .tls_roots("ca.pem")
///     .request_timeout(Duration::from_secs(2));
/// ```
#[derive(Clone)]
#[must_use]
pub struct ConnectOptions {
    url: String,
    credentials: Option<Credentials>,
    tls_roots: Vec<PathBuf>,
    client_certificate: Option<(PathBuf, PathBuf)>,
    require_tls: bool,
    connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
}

#[derive(Clone, PartialEq)]
enum Credentials {
    File(PathBuf),
    Token(String),
    Password { user: String, password: String },
}

impl ConnectOptions {
    /// Options for one URL, or several separated by commas.
    ///
    /// A URL is `[nats:// | tls://][user:password@ | token@]host[:port]`. Credentials in it are
    /// percent-encoded and serve for all the servers; those set by a method take their place.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            credentials: None,
            tls_roots: Vec::new(),
            client_certificate: None,
            require_tls: false,
            connect_timeout: DEFAULT_TIMEOUT,
            request_timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Signs in with a `.creds` file, which holds a user's JWT and seed. It is read once, so a
    /// renewed JWT takes a new connection.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials = Some(Credentials::File(path.into()));
        self
    }

    /// Signs in with a token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.credentials = Some(Credentials::Token(token.into()));
        self
    }

    /// Signs in with a user name and a password.
    pub fn user_and_password(
        mut self,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        self.credentials =
            Some(Credentials::Password { user: user.into(), password: password.into() });
        self
    }

    /// Trusts the authorities in this PEM file instead of the system's, and requires TLS.
    pub fn tls_roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls_roots.push(path.into());
        self
    }

    /// Presents this PEM certificate to the server, and requires TLS.
    pub fn tls_client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.client_certificate = Some((certificate.into(), key.into()));
        self
    }

    /// Refuses a server that does not offer TLS, as a `tls://` URL does.
    pub fn require_tls(mut self, required: bool) -> Self {
        self.require_tls = required;
        self
    }

    /// How long to try each server. The default is 5 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How long to wait for the reply to a request. The default is 5 seconds.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// Connects, on the current runtime, with these options added to `client`.
    pub(crate) async fn connect(
        &self,
        client: async_nats::ConnectOptions,
    ) -> Result<async_nats::Client, BackendError> {
        if self.connect_timeout.is_zero() || self.request_timeout.is_zero() {
            return Err(misconfigured("the NATS connect and request timeouts must not be zero"));
        }
        let (servers, in_url) = parse_urls(&self.url)?;
        let client = match self.credentials.clone().or(in_url) {
            None => client,
            Some(Credentials::Token(token)) => client.token(token),
            Some(Credentials::Password { user, password }) => {
                client.user_and_password(user, password)
            }
            // The parser's own error is left out, as it could quote the file.
            Some(Credentials::File(path)) => {
                client.credentials(&read("credentials file", &path)?).map_err(|_| {
                    misconfigured(format!(
                        "the NATS credentials file {} does not hold a user JWT and a seed",
                        path.display()
                    ))
                })?
            }
        };
        self.add_tls(client)?
            .name("taskplane")
            .connection_timeout(self.connect_timeout)
            .request_timeout(Some(self.request_timeout))
            .ping_interval(PING_INTERVAL)
            .max_reconnects(None)
            .reconnect_delay_callback(reconnect_delay)
            .connect(&servers[..])
            .await
            .map_err(|error| explain(error, &list(&servers)))
    }

    fn add_tls(
        &self,
        mut client: async_nats::ConnectOptions,
    ) -> Result<async_nats::ConnectOptions, BackendError> {
        // The client reads the files at each connect, and its errors do not say which was wrong.
        for path in &self.tls_roots {
            check_pem("TLS roots file", path)?;
            client = client.add_root_certificates(path.clone());
        }
        if let Some((certificate, key)) = &self.client_certificate {
            check_pem("TLS client certificate", certificate)?;
            check_pem("TLS client key", key)?;
            client = client.add_client_certificate(certificate.clone(), key.clone());
        }
        Ok(if self.require_tls { client.require_tls(true) } else { client })
    }
}

impl<T: AsRef<str>> From<T> for ConnectOptions {
    fn from(url: T) -> Self {
        Self::new(url.as_ref())
    }
}

impl fmt::Debug for ConnectOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (servers, in_url) = match parse_urls(&self.url) {
            Ok((servers, in_url)) => (list(&servers), in_url),
            Err(_) => ("(invalid)".to_owned(), None),
        };
        let credentials = self.credentials.as_ref().or(in_url.as_ref()).map(|kind| match kind {
            Credentials::File(_) => "file",
            Credentials::Token(_) => "token",
            Credentials::Password { .. } => "user and password",
        });
        f.debug_struct("ConnectOptions")
            .field("servers", &servers)
            .field("credentials", &credentials)
            .field("tls_roots", &self.tls_roots)
            .field("client_certificate", &self.client_certificate)
            .field("require_tls", &self.require_tls)
            .field("connect_timeout", &self.connect_timeout)
            .field("request_timeout", &self.request_timeout)
            .finish()
    }
}

/// Splits a list of URLs into addresses without credentials, and the credentials.
///
/// Errors never quote the text: in a URL that does not parse, any part may be a secret.
fn parse_urls(urls: &str) -> Result<(Vec<ServerAddr>, Option<Credentials>), BackendError> {
    let mut servers = Vec::new();
    let mut found: Option<Credentials> = None;
    for url in urls.split(',').map(str::trim) {
        let (server, credentials) = parse_url(url).map_err(|reason| {
            misconfigured(format!(
                "invalid NATS URL: {reason}; write nats://host:4222 or \
                 nats://user:password@host:4222, with the credentials percent-encoded"
            ))
        })?;
        // A comma in a password makes its first half look like a server.
        if credentials.is_some() && !servers.is_empty() && credentials != found {
            return Err(misconfigured(
                "invalid NATS URL: credentials belong in the first URL of a list, and must be the \
                 same wherever they are repeated; write a comma in them as %2C",
            ));
        }
        found = found.or(credentials);
        servers.push(server);
    }
    Ok((servers, found))
}

fn parse_url(url: &str) -> Result<(ServerAddr, Option<Credentials>), &'static str> {
    if url.is_empty() {
        return Err("it is empty");
    }
    let server: ServerAddr = url.parse().map_err(|_| "its scheme, host or port is wrong")?;
    if server.is_websocket() {
        return Err("for WebSockets, pass a client of your own");
    }
    if server.host().is_empty() {
        return Err("it has no host");
    }
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let credentials = match (server.username().map(decode), server.password().map(decode)) {
        (None, None) => None,
        (Some(token), None) => Some(Credentials::Token(token)),
        (user, Some(password)) => {
            Some(Credentials::Password { user: user.unwrap_or_default(), password })
        }
    };
    let mut url = server.into_inner();
    if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
        return Err("something follows the host and port");
    }
    url.set_password(None).and(url.set_username("")).map_err(|()| "it has no host")?;
    Ok((ServerAddr::from_url(url).map_err(|_| "its scheme is wrong")?, credentials))
}

fn list(servers: &[ServerAddr]) -> String {
    servers.iter().map(ServerAddr::as_url_str).collect::<Vec<_>>().join(",")
}

/// No delay at first, then up to half a second, spread so that a fleet does not return as one.
fn reconnect_delay(attempt: usize) -> Duration {
    let most = (attempt.saturating_sub(1).min(10) * 50) as u64;
    Duration::from_millis(fastrand::u64(most / 2..=most))
}

fn read(what: &str, path: &Path) -> Result<String, BackendError> {
    std::fs::read_to_string(path).map_err(|error| {
        misconfigured(format!("cannot read the NATS {what} {}: {error}", path.display()))
            .with_source(error)
    })
}

fn check_pem(what: &str, path: &Path) -> Result<(), BackendError> {
    if read(what, path)?.contains("-----BEGIN ") {
        return Ok(());
    }
    Err(misconfigured(format!("the NATS {what} {} is not in PEM format", path.display())))
}

fn misconfigured(message: impl Into<String>) -> BackendError {
    BackendError::new(ErrorKind::Configuration, message)
}

fn explain(error: ConnectError, servers: &str) -> BackendError {
    use ConnectErrorKind as Kind;
    let (kind, message) = match error.kind() {
        Kind::AuthorizationViolation | Kind::Authentication => (
            ErrorKind::Unauthorized,
            format!("NATS at {servers} refused the credentials, or wants some and got none"),
        ),
        _ if is_tls_failure(&error) => (
            ErrorKind::Configuration,
            format!(
                "cannot set up TLS with NATS at {servers} ({error}); check that the server offers \
                 TLS, and the roots and client certificate"
            ),
        ),
        Kind::ServerParse | Kind::Configuration => {
            (ErrorKind::Configuration, format!("cannot connect to NATS at {servers}: {error}"))
        }
        _ => (
            ErrorKind::Unavailable,
            format!("cannot reach NATS at {servers} ({error}); check the URL and that it runs"),
        ),
    };
    BackendError::new(kind, message).with_source(error)
}

/// The client reports a failed handshake as an I/O error that wraps the TLS library's.
fn is_tls_failure(error: &ConnectError) -> bool {
    let inner = std::error::Error::source(error)
        .and_then(|source| source.downcast_ref::<std::io::Error>())
        .and_then(std::io::Error::get_ref);
    error.kind() == ConnectErrorKind::Tls
        || inner.is_some_and(|inner| inner.is::<async_nats::rustls::Error>())
}

#[cfg(test)]
mod properties {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_address_and_its_credentials_round_trip(
            scheme in "nats|tls",
            host in r"[a-z]{1,8}(\.[a-z]{1,8})?|127\.0\.0\.1|\[::1\]",
            port in 1u16..,
            user in r"\PC{1,8}",
            password in prop::option::of(r"\PC{1,8}"),
        ) {
            let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
            let (written, expected) = match &password {
                None => (encode(&user), Credentials::Token(user.clone())),
                Some(password) => (
                    format!("{}:{}", encode(&user), encode(password)),
                    Credentials::Password { user: user.clone(), password: password.clone() },
                ),
            };
            let (server, found) = parse_url(&format!("{scheme}://{written}@{host}:{port}")).unwrap();
            prop_assert_eq!(server.as_url_str(), format!("{scheme}://{host}:{port}"));
            prop_assert!(found == Some(expected));
        }

        #[test]
        fn any_text_is_refused_or_gives_addresses_without_credentials(
            noise: String,
            near in r"((nats|tls|ws):/{0,3})?([a%é:]{0,4}@)?[a1.:/?#,\[\] ]{0,6}",
        ) {
            for (servers, _) in [noise, near].iter().filter_map(|text| parse_urls(text).ok()) {
                for server in servers {
                    prop_assert_eq!((server.username(), server.password()), (None, None));
                }
            }
        }
    }
}
