//! `taskplane submit --batch`: check every line, and only then submit them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::IsTerminal;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use taskplane::admission::Denial;
use taskplane::{Error, IdempotencyKey, Json, Runtime, Submit, TaskId};

use super::submit::Template;
use crate::batch_file::{BatchFile, Line};
use crate::exit::{Exit, describe};
use crate::output::{Output, count, note};
use crate::signals::StopSignals;

/// How many submits are in flight at once.
const WINDOW: usize = 128;
/// How many bad lines are named before the rest are only counted.
const NAMED: u64 = 10;

pub(super) struct Batch<'a> {
    pub(super) runtime: Runtime,
    pub(super) template: &'a Template,
    pub(super) key_field: Option<&'a str>,
}

#[derive(Serialize)]
struct Accepted {
    line: u64,
    id: TaskId,
    replay: bool,
}

#[derive(Default)]
struct Tally {
    new: u64,
    replays: u64,
    conflicts: u64,
    failures: u64,
    unprinted: u64,
    last_line: u64,
}

impl Batch<'_> {
    pub(super) async fn run(self, mut file: BatchFile, out: &Output) -> Result<()> {
        let total = self.check(&mut file).context("nothing was submitted")?;
        let bar = progress_bar(total);
        let tally = self.submit(&mut file, &bar, out).await;
        bar.finish_and_clear();
        let Tally { new, replays, conflicts, failures, unprinted, last_line } = tally?;

        note!("submitted {}; {replays} already submitted", count(new, "task"));
        let unsent = total.saturating_sub(new + replays + conflicts + failures);
        let again = match self.key_field {
            Some(_) => "it is safe to run the batch again",
            None => "without --key-field, running the whole batch again repeats tasks",
        };
        if unsent > 0 {
            bail!("stopped after line {last_line}, with {} to go; {again}", count(unsent, "line"));
        } else if failures > 0 {
            bail!("{} failed; {again}", count(failures, "line"));
        } else if unprinted > 0 {
            bail!("every line was submitted, but {} could not be printed", count(unprinted, "id"));
        } else if conflicts > 0 {
            let lines = count(conflicts, "line");
            bail!(Exit::Conflict(format!("{lines} reused a key with another name or payload")));
        }
        Ok(())
    }

    /// Names the bad lines, or answers how many good ones there are.
    fn check(&self, file: &mut BatchFile) -> Result<u64> {
        let (mut good, mut bad) = (0, 0);
        for line in file.lines()? {
            match self.prepare(&line?) {
                Ok(_) => good += 1,
                Err(error) => {
                    bad += 1;
                    if bad <= NAMED {
                        note!("{}", describe(&error));
                    }
                }
            }
        }
        if bad > 0 {
            bail!("found {}; a batch has one JSON payload on each line", count(bad, "bad line"));
        }
        Ok(good)
    }

    fn prepare(&self, line: &Line) -> Result<Submit<Json>> {
        let prepare = || {
            // The parser sees one line, so its own count of lines would only confuse.
            let payload = Json::parse(&line.text).map_err(|invalid| {
                anyhow::Error::msg(invalid.to_string().replace(" at line 1 column", " at column"))
            })?;
            let key = self.key_field.map(|field| key_of(&payload, field)).transpose()?;
            let submit = self.template.prepare(&self.runtime, payload, key.as_ref());
            submit.validate()?;
            anyhow::Ok(submit)
        };
        prepare().with_context(|| format!("line {}", line.number))
    }

    /// Submits until the end, a signal, or a fault that the next line would meet too. What is in
    /// flight then is still waited for, so every accepted task is printed.
    async fn submit(&self, file: &mut BatchFile, bar: &ProgressBar, out: &Output) -> Result<Tally> {
        let mut signals = StopSignals::listen()?;
        let stopping = Cell::new(false);
        let submits = file.lines()?.take_while(|_| !stopping.get()).map(|line| async {
            let line = line?;
            let submit = self.prepare(&line).context("the file changed after it was checked")?;
            anyhow::Ok((line.number, send(submit, &stopping).await))
        });
        let mut outcomes = stream::iter(submits).buffered(WINDOW);
        let mut tally = Tally::default();
        let shares_terminal = std::io::stdout().is_terminal();
        loop {
            let outcome = tokio::select! {
                biased;
                () = signals.next() => match stopping.replace(true) {
                    true => bail!("stopped with submits in flight, which may have been accepted"),
                    false => continue,
                },
                outcome = outcomes.next() => outcome,
            };
            let Some((line, outcome)) = outcome.transpose()? else { return Ok(tally) };
            bar.inc(1);
            tally.count(line, &outcome);
            match outcome {
                Ok((id, replay)) => {
                    let print = || out.either(&Accepted { line, id, replay }, id);
                    if let Err(error) = if shares_terminal { bar.suspend(print) } else { print() } {
                        stopping.set(true);
                        tally.unprinted += 1;
                        bar.suspend(|| note!("line {line} is task {id}: {}", describe(&error)));
                    }
                }
                Err(error) => {
                    stopping.set(stopping.get() || !concerns_one_line(&error));
                    bar.suspend(|| note!("line {line}: {}", describe(&error.into())));
                }
            }
        }
    }
}

impl Tally {
    fn count(&mut self, line: u64, outcome: &Result<(TaskId, bool), Error>) {
        self.last_line = line;
        *match outcome {
            Ok((_, false)) => &mut self.new,
            Ok((_, true)) => &mut self.replays,
            Err(Error::Conflict { .. }) => &mut self.conflicts,
            Err(_) => &mut self.failures,
        } += 1;
    }
}

/// Submits at the pace that the principal's rate allows. Answers the id, and whether it is a replay.
async fn send(submit: Submit<Json>, stopping: &Cell<bool>) -> Result<(TaskId, bool), Error> {
    loop {
        match submit.clone().await {
            Ok(handle) => return Ok((handle.id(), handle.is_replay())),
            // An earlier run's task has finished and expired, and its key is still held.
            Err(Error::Gone(id)) => return Ok((id, true)),
            Err(Error::Denied(Denial::RateLimited { retry_after, .. })) if !stopping.get() => {
                tokio::time::sleep(retry_after.min(std::time::Duration::from_secs(1))).await;
            }
            Err(error) => return Err(error),
        }
    }
}

fn concerns_one_line(error: &Error) -> bool {
    matches!(error, Error::Conflict { .. } | Error::Denied(Denial::TooLarge { .. }))
}

/// The field's text if it is a string, and its digits as written if it is a number.
fn key_of(payload: &Json, field: &str) -> Result<IdempotencyKey> {
    let fields: BTreeMap<String, Json> =
        payload.decode().ok().context("--key-field needs each payload to be an object")?;
    let value = fields.get(field).with_context(|| format!("it has no field {field:?}"))?;
    Ok(match value.as_str().as_bytes() {
        [b'"', ..] => value.decode::<String>()?.parse()?,
        [b'-' | b'0'..=b'9', ..] => value.as_str().parse()?,
        _ => bail!("its field {field:?} is neither a string nor a number"),
    })
}

/// It draws only if stderr is a terminal.
fn progress_bar(total: u64) -> ProgressBar {
    let template = "{wide_bar} {human_pos}/{human_len}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    ProgressBar::new(total).with_style(style)
}
