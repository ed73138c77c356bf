//! A worker process for the tests that kill, freeze or crash one: `test_worker URL NAMESPACE`.
//!
//! It prints a line as it becomes ready and as each step happens, and exits when its stdin closes.

use std::time::Duration;

use taskplane::{Context, Json, Runtime, TaskError};
use tokio::io::AsyncReadExt;

/// Sleeps for the payload's milliseconds in the first attempt only, then emits and returns the
/// number of the attempt.
async fn nap(millis: Json, cx: Context) -> Result<Json, TaskError> {
    println!("started");
    if cx.attempt() == 1 {
        tokio::time::sleep(Duration::from_millis(millis.decode()?)).await;
    }
    if cx.emit(&cx.attempt()).await.is_err() {
        println!("refused");
    }
    Ok(Json::encode(&cx.attempt())?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, url, namespace] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: test_worker URL NAMESPACE");
    };
    let runtime = Runtime::builder().namespace(namespace).connect(url).await?;
    let worker = runtime
        .worker()
        .register_json("nap", nap)
        .register_json("abort", |_, _| async { std::process::abort() })
        .lease(Duration::from_secs(1))
        .cancel_grace(Duration::from_secs(60))
        .start()
        .await?;
    println!("ready");
    Ok(worker.run_until(tokio::io::stdin().read_u8()).await?)
}
