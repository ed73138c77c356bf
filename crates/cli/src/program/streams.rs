//! A program's stdout as its result and its stderr as events, both in bounded memory.

use std::io;
use std::time::Duration;

use taskplane::{CancellationToken, Context, Error, Json, TaskError};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::broadcast::{self, error::RecvError};

/// Well above the limit on a result, which counts no white space between tokens.
const LONGEST_STDOUT: usize = 4 << 20;
const LONGEST_LINE: usize = 16 << 10;
/// How much of the last line goes into the message of a failure.
const LAST_WORDS: usize = 512;
/// For this many lines a program waits for the store. After them it may outrun it.
const PACED_LINES: usize = 1_000;
/// How many lines wait for the store then.
const BACKLOG: usize = 512;

pub(super) async fn read_result(
    stdout: impl AsyncRead + Unpin,
    ended: &CancellationToken,
) -> Result<Json, TaskError> {
    let (mut pipe, mut bytes) = (Pipe::new(stdout, ended), Vec::new());
    while pipe.read(&mut bytes).await? {
        if bytes.len() > LONGEST_STDOUT {
            return Err(TaskError::permanent(format!(
                "the result is too large: the program wrote over {} MiB to stdout, and was killed",
                LONGEST_STDOUT >> 20
            )));
        }
    }
    let text = String::from_utf8_lossy(&bytes);
    if matches!(text, std::borrow::Cow::Owned(_)) {
        tracing::warn!("the program's stdout is not UTF-8; its result has U+FFFD for the rest");
    }
    let text = text.trim_start_matches('\u{feff}');
    Ok(Json::parse(text).or_else(|_| Json::encode(without_line_end(text)))?)
}

fn without_line_end(text: &str) -> &str {
    let text = text.strip_suffix('\n').unwrap_or(text);
    text.strip_suffix('\r').unwrap_or(text)
}

/// Emits each line, and answers the start of the last one that is not blank.
pub(super) async fn emit_lines(
    stderr: impl AsyncRead + Unpin,
    ended: &CancellationToken,
    cx: &Context,
) -> Result<String, TaskError> {
    let mut lines = Lines::new(Pipe::new(stderr, ended));
    for _ in 0..PACED_LINES {
        let Some(line) = lines.next().await? else { return Ok(lines.last_words) };
        emit(cx, &line).await;
    }
    let (backlog, waiting) = broadcast::channel(BACKLOG);
    let read = async move {
        while let Some(line) = lines.next().await? {
            // The receiver outlives this loop.
            let _ = backlog.send(line);
        }
        Ok(lines.last_words)
    };
    tokio::join!(biased; emit_latest(waiting, cx), read).1
}

async fn emit_latest(mut waiting: broadcast::Receiver<String>, cx: &Context) {
    let mut skipped = 0;
    loop {
        match waiting.recv().await {
            Ok(line) => {
                if let lines @ 1.. = std::mem::take(&mut skipped) {
                    emit(cx, &format!("[taskplane skipped {lines} lines of stderr]")).await;
                }
                emit(cx, &line).await;
            }
            Err(RecvError::Lagged(lines)) => skipped += lines,
            Err(RecvError::Closed) => return,
        }
    }
}

/// A line that is a JSON object is emitted as one, and any other as a string.
async fn emit(cx: &Context, line: &str) {
    let emitted = match line.starts_with('{').then(|| Json::parse(line)) {
        Some(Ok(object)) => cx.emit(&object).await,
        _ => cx.emit(line).await,
    };
    match emitted {
        // A program that is being stopped is still read from, so that it does not block.
        Ok(()) | Err(Error::Superseded) => {}
        Err(error) => tracing::warn!(%error, "a line of the program's stderr is lost"),
    }
}

/// A pipe that ends soon after its program does, even if some process keeps it open.
struct Pipe<'a, R> {
    reader: R,
    ended: &'a CancellationToken,
    /// How much more is read once the program has ended: more than a pipe can hold.
    allowance: usize,
}

impl<'a, R: AsyncRead + Unpin> Pipe<'a, R> {
    fn new(reader: R, ended: &'a CancellationToken) -> Self {
        Self { reader, ended, allowance: 2 << 20 }
    }

    /// Adds some bytes to `buffer`, or answers `false` at the end.
    async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<bool> {
        let silence = async {
            self.ended.cancelled().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        buffer.reserve(8 << 10);
        let read = tokio::select! {
            biased;
            read = self.reader.read_buf(buffer) => read?,
            () = silence => 0,
        };
        if self.ended.is_cancelled() {
            self.allowance = self.allowance.saturating_sub(read);
        }
        Ok(read > 0 && self.allowance > 0)
    }
}

/// Lines of text. One that is too long is cut, and the rest of it dropped.
struct Lines<'a, R> {
    pipe: Pipe<'a, R>,
    buffer: Vec<u8>,
    /// Where the bytes of `buffer` that are not yet in a line begin.
    start: usize,
    in_dropped_rest: bool,
    at_end: bool,
    last_words: String,
}

impl<'a, R: AsyncRead + Unpin> Lines<'a, R> {
    fn new(pipe: Pipe<'a, R>) -> Self {
        let (buffer, last_words) = Default::default();
        Self { pipe, buffer, start: 0, in_dropped_rest: false, at_end: false, last_words }
    }

    async fn next(&mut self) -> io::Result<Option<String>> {
        loop {
            let rest = &self.buffer[self.start..];
            let newline = rest.iter().position(|&byte| byte == b'\n');
            if newline.is_none() && rest.len() <= LONGEST_LINE && !self.at_end {
                self.buffer.drain(..std::mem::take(&mut self.start));
                self.at_end = !self.pipe.read(&mut self.buffer).await?;
                continue;
            }
            if rest.is_empty() {
                return Ok(None);
            }
            let line = &rest[..newline.unwrap_or(rest.len())];
            self.start += line.len() + usize::from(newline.is_some());
            if std::mem::replace(&mut self.in_dropped_rest, newline.is_none()) {
                continue;
            }
            let text = String::from_utf8_lossy(&line[..line.len().min(LONGEST_LINE)]);
            let text = without_line_end(&text);
            if !text.trim().is_empty() {
                text[..text.floor_char_boundary(LAST_WORDS)].clone_into(&mut self.last_words);
            }
            return Ok(Some(text.to_owned() + if line.len() > LONGEST_LINE { "…" } else { "" }));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_long_line_is_cut_and_the_next_one_is_whole() {
        let (ended, long) = (CancellationToken::new(), "x".repeat(LONGEST_LINE));
        let text = format!("a\r\n\n{long}\n{}\nb\n \nc", long.repeat(50));
        let (mut lines, mut read) = (Lines::new(Pipe::new(text.as_bytes(), &ended)), Vec::new());
        while let Some(line) = lines.next().await.unwrap() {
            read.push(line);
        }
        assert_eq!(read, ["a", "", &long, &format!("{long}…"), "b", " ", "c"]);
        assert!(lines.buffer.capacity() <= 8 * LONGEST_LINE);
    }

    #[tokio::test]
    async fn a_pipe_that_is_held_open_ends_after_its_program() {
        let (ended, (mut held_open, stdout)) = (CancellationToken::new(), tokio::io::duplex(64));
        held_open.write_all(b"done\n").await.unwrap();
        ended.cancel();
        assert_eq!(read_result(stdout, &ended).await.unwrap().as_str(), r#""done""#);
    }
}
