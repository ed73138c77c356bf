//! `MemoryStorage`: a channel, which keeps nothing once a job has run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use apalis::prelude::{MemorySink, MemoryStorage, Task, TaskSink, WorkerBuilder};
use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_util::lock::Mutex;
use futures_util::{SinkExt, StreamExt, stream};
use taskplane_benches::load::{Job, Progress};

use super::{handle, pushes, time};

pub(crate) async fn run(count: usize) -> Result<Duration> {
    let (sender, receiver) = unbounded();
    let mut source = MemoryStorage::new_with(sink(sender.clone()), stream::pending().boxed());
    let backend = MemoryStorage::new_with(sink(sender), receiver.boxed());

    let progress = Progress::expecting(count);
    let worker = WorkerBuilder::new("bench").backend(backend).data(progress.clone()).build(handle);
    let producer = async move {
        for jobs in pushes(count) {
            source.push_bulk(jobs).await?;
            // A push never waits, and a worker that it woke would be stuck behind it on this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    };
    time(tokio::spawn(worker.run()), producer, &progress, async || Ok(true)).await
}

/// Producer and worker each get their own, because clones of one panic when two threads use them.
fn sink(sender: UnboundedSender<Task<Job>>) -> MemorySink<Job> {
    MemorySink::new(Arc::new(Mutex::new(Box::new(sender.sink_err_into()))))
}
