//! The stored form of the runtime's control records.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use taskplane_core::store::{Commit, PutControl};
use taskplane_core::{BackendError, ErrorKind, FORMAT_VERSION, TaskStore};

/// A control record as it was read: a JSON object of the format version `v` and one `value`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Control<T> {
    v: u32,
    pub(crate) value: T,
    /// Fields of a later release, to be written back as they are.
    #[serde(flatten)]
    unknown: Map<String, Value>,
    /// `None` while there is no such record.
    #[serde(skip)]
    pub(crate) revision: Option<u64>,
}

impl<T: Default + Serialize + DeserializeOwned> Control<T> {
    /// The record `name`, which holds the default value if it has never been written.
    pub(crate) async fn read(store: &dyn TaskStore, name: &str) -> Result<Self, BackendError> {
        Ok(match store.get_control(name).await? {
            Some(stored) => {
                Self { revision: Some(stored.revision), ..Self::decode(name, &stored.value)? }
            }
            None => {
                Self { v: FORMAT_VERSION, value: T::default(), unknown: Map::new(), revision: None }
            }
        })
    }

    /// Writes the record if nobody has since it was read.
    pub(crate) async fn write(
        &self,
        store: &dyn TaskStore,
        name: &str,
    ) -> Result<Commit<u64>, BackendError> {
        let bytes = serde_json::to_vec(self).expect("control records have only string keys");
        store.put_control(PutControl::new(name, bytes, self.revision)).await
    }

    /// Reads, changes and writes the record until the write wins, or `change` answers `false` for
    /// "nothing to do".
    pub(crate) async fn update(
        store: &dyn TaskStore,
        name: &str,
        change: impl Fn(&mut T) -> bool,
    ) -> Result<(), BackendError> {
        loop {
            let mut control = Self::read(store, name).await?;
            if !change(&mut control.value) || control.write(store, name).await?.applied().is_some()
            {
                return Ok(());
            }
        }
    }

    fn decode(name: &str, bytes: &[u8]) -> Result<Self, BackendError> {
        let corrupt = |error: serde_json::Error| {
            BackendError::new(ErrorKind::Corrupt, format!("control record {name:?} is corrupt"))
                .with_source(error)
        };
        let object: Value = serde_json::from_slice(bytes).map_err(corrupt)?;
        match object.get("v").and_then(Value::as_u64) {
            Some(v) if v > u64::from(FORMAT_VERSION) => Err(BackendError::new(
                ErrorKind::NewerFormat,
                format!(
                    "control record {name:?} has format version {v}, and this release reads up \
                     to {FORMAT_VERSION}; upgrade taskplane"
                ),
            )),
            _ => serde_json::from_value(object).map_err(corrupt),
        }
    }
}
