//! The trait that makes a Rust type a kind of work.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use taskplane_core::{InvalidValue, Json, RetryPolicy};

/// A kind of work. The value is the handler's argument, and travels as JSON.
///
/// A producer needs this type but not its handler, so it can live in a crate that both share.
///
/// ```
/// use std::time::Duration;
/// use taskplane::{RetryPolicy, Task};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct SendMail { to: String }
///
/// impl Task for SendMail {
///     const NAME: &'static str = "mail.send";
///     const RETRY: RetryPolicy = RetryPolicy::attempts(10);
///     const TIMEOUT: Option<Duration> = Some(Duration::from_secs(30));
///     type Output = ();
/// }
/// ```
pub trait Task: Serialize + DeserializeOwned + Send + 'static {
    /// The name of this kind of work and of its queue. See [`TaskName`](crate::TaskName).
    const NAME: &'static str;

    /// How often it is tried, unless a submit says otherwise.
    const RETRY: RetryPolicy = RetryPolicy::DEFAULT;

    /// How long one attempt may run, unless a submit says otherwise.
    const TIMEOUT: Option<Duration> = None;

    /// What its handler returns.
    type Output: Serialize + DeserializeOwned + Send + 'static;
}

/// Decodes `json`, and on failure names the field at fault.
pub(crate) fn decode<T: DeserializeOwned>(
    what: &'static str,
    json: &Json,
) -> Result<T, InvalidValue> {
    // Tracking the path costs time, so only a second reading does it.
    json.decode().or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.as_str()))
            .map_err(|error| InvalidValue::new(what, describe(&error)))
    })
}

/// serde quotes the value that it did not expect, and users' data stays out of errors and logs.
fn describe(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let (path, message) = (error.path(), error.inner().to_string());
    match message.rsplit_once(", expected ") {
        Some((_, expected)) => format!("at `{path}`: expected {expected}"),
        None if message.starts_with("missing field") => format!("at `{path}`: {message}"),
        None => format!("at `{path}`: its type refuses the value"),
    }
}

pub(crate) fn check_timeout(timeout: Option<Duration>) -> Result<(), InvalidValue> {
    match timeout {
        Some(Duration::ZERO) => Err(InvalidValue::new("timeout", "it must be longer than zero")),
        _ => Ok(()),
    }
}
