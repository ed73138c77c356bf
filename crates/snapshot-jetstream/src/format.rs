//! A principal's record as it is stored. The key holds the principal, and the revision the generation.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use taskplane_core::{BackendError, ErrorKind, InvalidValue, Principal};
use taskplane_snapshot_plane::{Grant, KeyHash, PrincipalRecord, RateLimit};

const FORMAT: u64 = 1;

/// Fields of a later release, kept so that a rewrite does not drop them.
type Unknown = Map<String, Value>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stored {
    v: u64,
    revoked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked_through: Option<u64>,
    names: Vec<String>,
    operator: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<StoredRate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_payload_bytes: Option<u64>,
    keys: Vec<StoredKey>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct StoredRate {
    count: u32,
    period_ms: u64,
    burst: u32,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct StoredKey {
    id: String,
    sha256: String,
    #[serde(flatten)]
    unknown: Unknown,
}

/// Reads a key's value. `None` if it is empty, which is how a bucket marks a deleted key.
pub(crate) fn decode(
    principal: &Principal,
    generation: u64,
    value: &[u8],
) -> Result<Option<(PrincipalRecord, Stored)>, BackendError> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u64,
    }

    if value.is_empty() {
        return Ok(None);
    }
    // A newer format may have changed any other field, so the version is read by itself.
    let Versioned { v } = serde_json::from_slice(value).map_err(|e| corrupt(principal, e))?;
    if v > FORMAT {
        let message = format!(
            "the record of principal `{principal}` has format {v}, and this release reads up to \
             format {FORMAT}; upgrade taskplane"
        );
        return Err(BackendError::new(ErrorKind::NewerFormat, message));
    }
    let stored: Stored = serde_json::from_slice(value).map_err(|e| corrupt(principal, e))?;
    let grant = stored.grant().map_err(|e| corrupt(principal, e))?;
    let mut record = PrincipalRecord::new(principal.clone(), generation, grant);
    record.revoked = stored.revoked;
    record.revoked_through = stored.revoked_through;
    Ok(Some((record, stored)))
}

/// Writes `record`, keeping the unknown fields of the value that it replaces.
pub(crate) fn encode(record: &PrincipalRecord, replaced: Stored) -> Bytes {
    let grant = &record.grant;
    let key = |key: &KeyHash| {
        let old = replaced.keys.iter().find(|old| old.id == key.id());
        let unknown = old.map(|old| old.unknown.clone()).unwrap_or_default();
        StoredKey { id: key.id().to_owned(), sha256: key.sha256_hex(), unknown }
    };
    let stored = Stored {
        v: FORMAT,
        revoked: record.revoked,
        revoked_through: record.revoked_through,
        names: grant.names.iter().map(ToString::to_string).collect(),
        operator: grant.operator,
        keys: grant.keys.iter().map(key).collect(),
        rate: grant.rate.map(|rate| StoredRate {
            count: rate.count(),
            period_ms: rate.period().as_millis().try_into().unwrap_or(u64::MAX),
            burst: rate.burst(),
            unknown: replaced.rate.map(|old| old.unknown).unwrap_or_default(),
        }),
        max_payload_bytes: grant.max_payload_bytes.map(|limit| limit as u64),
        unknown: replaced.unknown,
    };
    serde_json::to_vec(&stored).expect("strings, numbers and maps of them encode").into()
}

impl Stored {
    fn grant(&self) -> Result<Grant, InvalidValue> {
        let mut grant = Grant::new().with_operator(self.operator);
        for name in &self.names {
            grant.names.push(name.parse()?);
        }
        for key in &self.keys {
            grant.keys.push(KeyHash::new(&key.id, &key.sha256)?);
        }
        if let Some(StoredRate { count, period_ms, burst, .. }) = self.rate {
            let rate = RateLimit::new(count, Duration::from_millis(period_ms))?;
            grant.rate = Some(rate.with_burst(burst)?);
        }
        grant.max_payload_bytes =
            self.max_payload_bytes.map(|limit| limit.try_into().unwrap_or(usize::MAX));
        Ok(grant)
    }
}

fn corrupt(principal: &Principal, cause: impl Error + Send + Sync + 'static) -> BackendError {
    let message = format!(
        "the record of principal `{principal}` does not decode: {cause}; forget the principal and \
         grant it again"
    );
    BackendError::new(ErrorKind::Corrupt, message).with_source(cause)
}

#[cfg(test)]
mod tests;
