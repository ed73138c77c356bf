//! Measures taskplane beside other crates. `docs/BENCHMARKS.md` describes the method.

mod backend;
mod child;
mod footprint;
mod options;
mod ours;
mod report;
mod rounds;
mod rows;
mod servers;
mod sqlite;
mod theirs;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use options::{Options, Role, Side};
use report::{Figures, Report};
use rows::Row;

/// A row begins no further round after this long.
const LONGEST_ROW: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if let Some(role) = options.child {
        return match role {
            Role::FillStore => child::answer(footprint::fill_store(options)),
            Role::DrainBacklog => child::answer(footprint::drain_backlog(options)),
            Role::Idle => child::answer(footprint::idle(options)),
            Role::ReportStarts => child::answer(sqlite::report_starts(options)),
        };
    }
    let rows = select(&options.rows)?;
    if options.list {
        rows.iter().for_each(|row| println!("{:<30}{}", row.name, row.work));
        return Ok(());
    }
    let needs_redis =
        |row: &&Row| row.theirs.is_some_and(|(name, _)| name.to_lowercase().contains("redis"));
    if options.only != Some(Side::Ours) && rows.iter().any(needs_redis) {
        servers::Redis::check_installed()?;
    }
    let mut report = Report::default();
    for row in rows {
        let figures = measure(row, options);
        report.add(row, figures.inspect_err(|error| eprintln!("{}: {error:#}", row.name)).ok());
    }
    print!("{report}");
    let failures = report.failures();
    ensure!(failures.is_empty(), "missed or failed: {}", failures.join(", "));
    Ok(())
}

fn select(filters: &[String]) -> Result<Vec<&'static Row>> {
    for filter in filters {
        let is_known = rows::all().any(|row| row.name.contains(filter));
        ensure!(is_known, "no row has {filter:?} in its name; --list shows them");
    }
    let is_wanted = |row: &&Row| filters.iter().any(|filter| row.name.contains(filter));
    Ok(rows::all().filter(|row| filters.is_empty() || is_wanted(row)).collect())
}

/// The sides take turns, so that a slow spell of the machine falls on both.
fn measure(row: &Row, options: &Options) -> Result<Figures> {
    let mut figures = Figures::default();
    let mut sides = Vec::new();
    if options.only != Some(Side::Theirs) {
        sides.push(("ours", (row.ours)(options)?, &mut figures.ours));
    }
    if let Some((name, prepare)) = row.theirs.filter(|_| options.only != Some(Side::Ours)) {
        sides.push((name, prepare(options)?, &mut figures.theirs));
    }
    let began = Instant::now();
    for number in (1..=options.rounds.get()).take_while(|_| began.elapsed() < LONGEST_ROW) {
        for (name, round, figures) in &mut sides {
            let figure = round().context(*name)?;
            eprintln!("{}, round {number}, {name}: {}", row.name, row.unit.show(figure));
            figures.push(figure);
        }
    }
    Ok(figures)
}
