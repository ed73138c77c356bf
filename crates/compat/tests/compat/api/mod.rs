//! Programs keep working. Types are spelled out, so that a changed signature does not build.

mod admission;
mod in_memory;
mod jetstream;
mod out_of_tree;
mod runtime;
mod tools;
mod vocabulary;

use std::time::Duration;

pub(crate) use admission::manager_config;
use serde::{Deserialize, Serialize};
use taskplane::{Context, Task, TaskError};

const SECOND: Duration = Duration::from_secs(1);

/// A task with only what the trait requires.
#[derive(Serialize, Deserialize)]
struct Double(u32);

impl Task for Double {
    const NAME: &'static str = "math.double";
    type Output = u32;
}

async fn double(task: Double, cx: Context) -> Result<u32, TaskError> {
    send(cx.emit("doubling")).await?;
    Ok(task.0 * 2)
}

/// Passes on a future or a stream that may move between threads.
fn send<T: Send>(value: T) -> T {
    value
}

const fn shareable<T: Send + Sync + std::fmt::Debug + 'static>() {}

const fn cloneable<T: Clone + Send + Sync + std::fmt::Debug + 'static>() {}

const fn comparable<T: Clone + Eq + Send + Sync + std::fmt::Debug + 'static>() {}

const fn error<T: std::error::Error + Clone + Send + Sync + 'static>() {}
