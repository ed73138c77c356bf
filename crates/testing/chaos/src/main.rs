//! Real processes on a durable back end, under faults or for a long time.
//!
//! Run it as `cargo xtask chaos` or `cargo xtask soak`, which find a way to launch any server that it
//! needs, and remove whatever an interrupted run leaves behind. The binary starts copies of itself as
//! its clients. All that differs between back ends is in [`target`].

mod chaos;
mod client;
mod client_faults;
mod disk;
mod fleet;
mod journal;
mod observer;
mod plan;
mod recording;
mod recovery;
mod schedule;
mod series;
mod soak;
mod target;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Arguments {
    /// An empty folder for histories and logs.
    #[arg(long, hide = true)]
    folder: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Injects faults under load, waits for the work to finish, and checks the history.
    Chaos(chaos::Options),
    /// Runs a light load with short lifetimes, and checks that nothing keeps growing or is left behind.
    Soak(soak::Options),
    #[command(hide = true)]
    Client(client::Options),
}

fn main() -> ExitCode {
    let Arguments { folder, command } = Arguments::parse();
    let outcome = match command {
        Command::Chaos(options) => chaos::run(&folder, &options),
        Command::Soak(options) => soak::run(&folder, &options),
        Command::Client(options) => client::run(&folder, &options),
    };
    outcome
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
