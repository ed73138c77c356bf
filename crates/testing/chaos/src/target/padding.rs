//! The supervisor's own tasks, whose only purpose is to take up room.

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use taskplane::Priority;
use taskplane_history::{Answer, Job, Order, Recorder};

use crate::observer::Observer;
use crate::plan::PADDING;

/// How many are submitted together.
pub(super) const AT_ONCE: usize = 16;

pub(super) async fn submit(observer: &Observer, recorder: &Recorder) -> Answer {
    // Above the labels of every producer.
    let label = fastrand::u64(1 << 62..);
    let job = Job { label, padding: "x".repeat(PADDING), ..Job::default() };
    let order = Order { job, priority: Priority::High, ..Order::default() };
    recorder.submit(observer.runtime.client(), &order).await
}

/// Uses up what room is left, so that a fault of full storage cannot pass unfelt.
pub(super) fn submit_until_refused(observer: &Observer, recorder: &Recorder) -> Result<()> {
    observer.wait_for("full storage to refuse a task", async || {
        let answers = join_all((0..AT_ONCE).map(|_| submit(observer, recorder))).await;
        ensure!(answers.iter().any(|it| it.task().is_none()), "it accepts every one");
        Ok(())
    })
}
