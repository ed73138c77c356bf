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
    // Random, since PostgreSQL would compress a repeated letter to next to nothing.
    let padding = std::iter::repeat_with(fastrand::alphanumeric).take(PADDING).collect();
    let job = Job { label, padding, ..Job::default() };
    let order = Order { job, priority: Priority::High, ..Order::default() };
    recorder.submit(observer.runtime.client(), &order).await
}

/// Uses up what room is left, until an answer `shows` that storage is full.
pub(super) fn submit_until(
    observer: &Observer,
    recorder: &Recorder,
    shows: fn(&Answer) -> bool,
) -> Result<()> {
    observer.wait_for("full storage to refuse a task", async || {
        let answers = join_all((0..AT_ONCE).map(|_| submit(observer, recorder))).await;
        ensure!(answers.iter().any(shows), "the last answer was {:?}", answers[0]);
        Ok(())
    })
}

pub(crate) fn found_no_room(answer: &Answer) -> bool {
    matches!(answer, Answer::Refused(why) if why.contains(" full") || why.contains("No space left"))
}
