//! Keeping what failed tests printed, which otherwise lies thousands of lines up in a log.

use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// A process that has escaped its group may hold the pipe open for ever.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// The failure reports among what is written to one pipe.
pub(crate) struct Recap(Receiver<String>);

impl Recap {
    /// What is written to the pipe goes on to standard output.
    pub(crate) fn start() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let (keep, kept) = mpsc::channel();
        std::thread::spawn(move || {
            relay(BufReader::new(reader), io::stdout(), |line| drop(keep.send(line)))
        });
        Ok((Self(kept), writer))
    }

    /// Waits for the pipe to close.
    pub(crate) fn finish(self) -> String {
        let next = || self.0.recv_timeout(LAST_WORDS).ok();
        // The silence may be a slow reader's, and then the relay holds the lock until it has written.
        let once_written = || {
            drop(io::stdout().lock());
            next()
        };
        std::iter::from_fn(|| next().or_else(once_written)).collect()
    }
}

/// Copies `from` to `to`. After each line `keep` gets it if the test harness printed it about a
/// failure, and an empty string if not.
fn relay(from: impl BufRead, mut to: impl Write, mut keep: impl FnMut(String)) -> io::Result<()> {
    let mut in_report = false;
    for line in from.split(b'\n') {
        let line = format!("{}\n", String::from_utf8_lossy(&line?));
        to.write_all(line.as_bytes())?;
        // The first heads the reports, and the second the list of their names.
        let heading = line == "failures:\n";
        in_report = (in_report != heading) && !line.starts_with("test result: ");
        keep(if in_report && !heading && line != "\n" { line } else { String::new() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_is_passed_on_and_only_the_reports_are_kept() {
        let suite = |name: &str| {
            format!(
                "test {name} ... FAILED\n\nfailures:\n\n---- {name} stdout ----\n\nit panicked\n\n\
                 failures:\n    {name}\n\ntest result: FAILED. 0 passed; 1 failed\n"
            )
        };
        let log = format!("{}test fine ... ok\n{}", suite("a"), suite("b"));
        let (mut passed_on, mut kept) = (Vec::new(), String::new());
        relay(log.as_bytes(), &mut passed_on, |line| kept += &line).unwrap();
        assert_eq!(passed_on, log.as_bytes());
        assert_eq!(kept, "---- a stdout ----\nit panicked\n---- b stdout ----\nit panicked\n");
    }
}
