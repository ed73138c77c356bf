//! Single messages, read from a stream's leader.

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use taskplane_core::{BackendError, ErrorKind, Timestamp};

use crate::Connection;
use crate::api::code;

/// A message in a stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// The subject on which it is stored.
    pub subject: String,
    /// Its place in the stream.
    pub sequence: u64,
    /// When it was stored, by the server's clock.
    pub time: Timestamp,
    /// Its headers, less any line that is not a valid header.
    pub headers: HeaderMap,
    /// Its body.
    pub payload: Bytes,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Query<'a> {
    Last { last_by_subj: &'a str },
    At { seq: u64 },
    Next { seq: u64, next_by_subj: &'a str },
}

#[derive(Deserialize)]
struct Reply {
    message: Encoded,
}

#[derive(Deserialize)]
struct Encoded {
    subject: String,
    seq: u64,
    time: Timestamp,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

/// These reads go to the stream's leader, because a follower may not have seen an acknowledged
/// write. One that gets no answer, or finds no such stream, fails as
/// [`Unavailable`](ErrorKind::Unavailable): `None` always means that the leader looked.
impl Connection {
    /// The latest message on `subject`, which may have wildcards.
    #[doc(hidden)]
    pub async fn last_message(
        &self,
        stream: &str,
        subject: &str,
    ) -> Result<Option<Message>, BackendError> {
        self.read(stream, Query::Last { last_by_subj: subject }).await
    }

    /// The message with this sequence.
    #[doc(hidden)]
    pub async fn message_at(
        &self,
        stream: &str,
        sequence: u64,
    ) -> Result<Option<Message>, BackendError> {
        if sequence == 0 {
            return Ok(None);
        }
        self.read(stream, Query::At { seq: sequence }).await
    }

    /// The first message that matches `filter`, at or after the sequence `from`.
    #[doc(hidden)]
    pub async fn next_message(
        &self,
        stream: &str,
        from: u64,
        filter: &str,
    ) -> Result<Option<Message>, BackendError> {
        self.read(stream, Query::Next { seq: from, next_by_subj: filter }).await
    }

    async fn read(&self, stream: &str, query: Query<'_>) -> Result<Option<Message>, BackendError> {
        match self.api::<Reply>(&["STREAM.MSG.GET.", stream].concat(), &query).await {
            Ok(reply) => reply.message.decode().map(Some).map_err(|error| {
                let message = format!("a message of the stream {stream} does not decode: {error}");
                BackendError::new(ErrorKind::Corrupt, message).with_source(error)
            }),
            Err(error) if error.code() == Some(code::NO_MESSAGE) => Ok(None),
            Err(error) => Err(error.of_read()),
        }
    }
}

impl Encoded {
    fn decode(self) -> Result<Message, base64::DecodeError> {
        Ok(Message {
            subject: self.subject,
            sequence: self.seq,
            time: self.time,
            headers: parse_headers(&STANDARD.decode(self.hdrs)?),
            payload: STANDARD.decode(self.data)?.into(),
        })
    }
}

fn parse_headers(block: &[u8]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    // The first line is the protocol's version.
    for line in String::from_utf8_lossy(block).lines().skip(1) {
        if let Some((name, value)) = line.split_once(':')
            && let Ok(name) = name.parse::<HeaderName>()
            && let Ok(value) = value.trim().parse::<HeaderValue>()
        {
            headers.append(name, value);
        }
    }
    headers
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_header_is_read_whatever_bytes_come_before_it(noise in any::<Vec<u8>>()) {
            let block = [b"NATS/1.0\r\n", &noise[..], b"\r\nFound-At: 12:30\r\n\r\n"].concat();
            let headers = parse_headers(&block);
            prop_assert_eq!(headers.get_last("Found-At").map(HeaderValue::as_str), Some("12:30"));
        }
    }
}
