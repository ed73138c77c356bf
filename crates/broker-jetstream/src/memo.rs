//! Set-up that runs once, however many callers need it and whichever of them give up.

use std::collections::HashMap;
use std::hash::Hash;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use taskplane_core::{BackendError, ErrorKind};
use tokio::task::JoinHandle;

/// The result of a task, for any number of callers.
pub(crate) type Outcome<V> = Shared<BoxFuture<'static, Result<V, BackendError>>>;

pub(crate) fn share<V: Clone + Send + 'static>(
    task: JoinHandle<Result<V, BackendError>>,
) -> Outcome<V> {
    joined(task).boxed().shared()
}

pub(crate) async fn joined<V>(
    task: JoinHandle<Result<V, BackendError>>,
) -> Result<V, BackendError> {
    task.await.unwrap_or_else(|error| {
        let message = "the task that served the call has ended";
        Err(BackendError::new(ErrorKind::Unavailable, message).with_source(error))
    })
}

/// Remembers what succeeded.
pub(crate) struct Memo<K, V>(Mutex<HashMap<K, Outcome<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Send + 'static> Memo<K, V> {
    pub(crate) async fn get(
        &self,
        key: &K,
        start: impl FnOnce() -> JoinHandle<Result<V, BackendError>>,
    ) -> Result<V, BackendError> {
        let outcome = {
            let mut known = self.0.lock();
            match known.get(key).map(|outcome| (outcome, outcome.peek())) {
                Some((_, Some(Ok(value)))) => return Ok(value.clone()),
                Some((running, None)) => running.clone(),
                Some((_, Some(Err(_)))) | None => {
                    let started = share(start());
                    known.insert(key.clone(), started.clone());
                    started
                }
            }
        };
        outcome.await
    }

    pub(crate) fn forget(&self, key: &K) {
        self.0.lock().remove(key);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}
