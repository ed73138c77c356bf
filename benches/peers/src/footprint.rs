//! Resident memory, measured in a copy of this program that does nothing else. Needs Linux.

use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use taskplane::memory::{InMemoryTaskStore, TaskStoreConfig};
use taskplane::{Runtime, TaskFilter, TaskState, TaskStore};
use taskplane_benches::load::threads;

use crate::options::Options;
use crate::servers::Nats;

const BACKLOG: usize = 100_000;
/// The store is filled in small steps, so that neither a backlog nor the handles count.
const STEP: usize = 1_000;
const STEPS: usize = 500;

pub(crate) fn per_finished_task(options: &Options) -> Result<f64> {
    ask_child(options, "")
}

pub(crate) async fn worker_peak(options: &Options) -> Result<f64> {
    let nats = Nats::single(options)?;
    let runtime = Runtime::connect(nats.url()).await?;
    let batch = options.batch(options.scaled(BACKLOG));
    let handles = batch.submit(&runtime).await?;
    let peak = ask_child(options, &nats.url())?;
    batch.check(&handles).await?;
    Ok(peak)
}

fn ask_child(options: &Options, url: &str) -> Result<f64> {
    let output = Command::new(std::env::current_exe()?)
        .args(["--child", url, "--scale", &options.scale.to_string()])
        .args(["--concurrency", &options.concurrency.to_string()])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the measured process failed");
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

/// Prints a number of bytes.
pub(crate) fn be_child(options: &Options, url: &str) -> Result<()> {
    let bytes = match url {
        "" => threads()?.block_on(fill_store(options))?,
        url => threads()?.block_on(drain_backlog(options, url))?,
    };
    println!("{bytes}");
    Ok(())
}

async fn fill_store(options: &Options) -> Result<f64> {
    let config = TaskStoreConfig::default().with_max_capacity(None);
    let store = Arc::new(InMemoryTaskStore::with_config(config));
    let runtime = Runtime::builder().store(store.clone()).build().await?;
    // The first step pays for the threads and the code.
    options.batch(STEP).run(&runtime).await?;
    let (steps, before) = (options.scaled(STEPS), status("VmRSS:")?);
    for _ in 0..steps {
        options.batch(STEP).run(&runtime).await?;
    }
    let growth = status("VmRSS:")? - before;
    let held = store.count(&TaskFilter::default().with_state(TaskState::Completed)).await?;
    ensure!(held == ((steps + 1) * STEP) as u64, "the store holds only {held} tasks");
    Ok(growth / (steps * STEP) as f64)
}

async fn drain_backlog(options: &Options, url: &str) -> Result<f64> {
    let runtime = Runtime::connect(url).await?;
    options.batch(options.scaled(BACKLOG)).work(&runtime).await?.committed().await?;
    status("VmHWM:")
}

/// One of the kernel's figures on this process, in bytes.
fn status(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this row needs Linux")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.with_context(|| format!("the kernel gives no {field}"))?.trim().parse::<f64>()? * 1024.0)
}
