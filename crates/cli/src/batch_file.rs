//! Reading text as people really save it: UTF-8 or UTF-16, with any line ending.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Far above any payload, even one padded with white space and saved as UTF-16.
const LONGEST_TEXT: usize = 8 << 20;

const BOM: char = '\u{feff}';

/// A file of lines that can be read more than once, in constant memory.
#[derive(Debug)]
pub(crate) struct BatchFile(File);

impl BatchFile {
    /// Opens `path`, or stdin for `-`. What cannot be read twice is copied to a temporary file.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let is_stdin = path == Path::new("-");
            let mut file = match is_stdin {
                true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
                false => File::open(path)?,
            };
            if !is_stdin && file.metadata()?.is_file() {
                return anyhow::Ok(file);
            }
            let mut spool = tempfile::tempfile().context("cannot make a copy in $TMPDIR")?;
            io::copy(&mut file, &mut spool)?;
            Ok(spool)
        };
        open().map(Self).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The lines that are not blank, from the first.
    pub(crate) fn lines(&mut self) -> Result<impl Iterator<Item = Result<Line>>> {
        self.0.rewind()?;
        let mut reader = BufReader::new(&self.0);
        let encoding = Encoding::detect(reader.fill_buf()?)?;
        let mut lines = Lines { bytes: reader.bytes(), encoding, number: 0, after_cr: false };
        Ok(std::iter::from_fn(move || lines.next().transpose()))
    }
}

/// All of `input` as one text.
pub(crate) fn read_text(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    input.take(LONGEST_TEXT as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= LONGEST_TEXT, "it is longer than {} MiB", LONGEST_TEXT >> 20);
    Encoding::detect(&bytes)?.decode(&bytes)
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Line {
    /// As an editor counts, from 1.
    pub(crate) number: u64,
    pub(crate) text: String,
}

struct Lines<R> {
    bytes: io::Bytes<R>,
    encoding: Encoding,
    number: u64,
    after_cr: bool,
}

impl<R: BufRead> Lines<R> {
    fn next(&mut self) -> Result<Option<Line>> {
        loop {
            self.number += 1;
            let number = self.number;
            match self.read_line().with_context(|| format!("line {number}"))? {
                Some(text) if text.trim().is_empty() => {}
                text => return Ok(text.map(|text| Line { number, text })),
            }
        }
    }

    fn read_line(&mut self) -> Result<Option<String>> {
        let (mut line, width) = (Vec::new(), self.encoding.unit_bytes());
        while let Some(byte) = self.bytes.next().transpose()? {
            line.push(byte);
            ensure!(line.len() <= LONGEST_TEXT, "it is longer than {} MiB", LONGEST_TEXT >> 20);
            if !line.len().is_multiple_of(width) {
                continue;
            }
            let start = line.len() - width;
            let unit = u8::try_from(self.encoding.unit(&line[start..]));
            let after_cr = std::mem::replace(&mut self.after_cr, unit == Ok(b'\r'));
            match unit {
                Ok(b'\n') if after_cr => line.clear(),
                Ok(b'\n' | b'\r') => return self.encoding.decode(&line[..start]).map(Some),
                _ => {}
            }
        }
        (!line.is_empty()).then(|| self.encoding.decode(&line)).transpose()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// JSON starts with an ASCII character, so its zero byte gives away UTF-16 without a mark.
    fn detect(start: &[u8]) -> Result<Self> {
        Ok(match start {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => {
                bail!("the text is UTF-32 or binary; save it as UTF-8")
            }
            [0xff, 0xfe, ..] | [_, 0, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] | [0, _, ..] => Self::Utf16Be,
            _ => Self::Utf8,
        })
    }

    fn unit_bytes(self) -> usize {
        if self == Self::Utf8 { 1 } else { 2 }
    }

    fn unit(self, bytes: &[u8]) -> u16 {
        match self {
            Self::Utf8 => bytes[0].into(),
            Self::Utf16Le => u16::from_le_bytes([bytes[0], bytes[1]]),
            Self::Utf16Be => u16::from_be_bytes([bytes[0], bytes[1]]),
        }
    }

    /// Any line may start with a byte-order mark, since files get joined with `cat`.
    fn decode(self, bytes: &[u8]) -> Result<String> {
        let text = if self == Self::Utf8 {
            str::from_utf8(bytes).ok().map(str::to_owned)
        } else {
            let units = bytes.chunks_exact(2).map(|pair| self.unit(pair));
            let text: Result<String, _> = char::decode_utf16(units).collect();
            text.ok().filter(|_| bytes.len().is_multiple_of(2))
        };
        let name = if self == Self::Utf8 { "UTF-8" } else { "UTF-16" };
        let text = text.with_context(|| format!("it is not valid {name}; save it as UTF-8"))?;
        Ok(text.trim_start_matches(BOM).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<(u64, String)>, String> {
        let mut file = BatchFile(tempfile::tempfile().unwrap());
        file.0.write_all(bytes).unwrap();
        let lines = file.lines().and_then(|lines| lines.collect::<Result<Vec<_>>>());
        let lines = lines.map_err(|error| format!("{error:#}"))?;
        Ok(lines.into_iter().map(|line| (line.number, line.text)).collect())
    }

    #[test]
    fn every_encoding_and_line_ending_gives_the_same_lines_and_numbers() {
        // In UTF-16, these two letters hold the bytes of a line feed and a carriage return.
        let expected = vec![(1, "\"Ċč🦀\"".to_owned()), (4, "2".to_owned())];
        for mark in ["", "\u{feff}"] {
            for (ending, last) in [("\n", "\n"), ("\r\n", "\r\n"), ("\r", ""), ("\r\n", "")] {
                let text = format!("{mark}\"Ċč🦀\"{ending}{ending} \t{ending}{mark}2{last}");
                let utf16 =
                    |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
                for bytes in
                    [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
                {
                    assert_eq!(read(&bytes).as_ref(), Ok(&expected), "{bytes:?}");
                }
            }
        }
    }

    #[test]
    fn text_that_does_not_decode_is_refused_and_never_replaced() {
        for (bytes, reason) in [
            (&b"1\n\"caf\xe9\"\n"[..], "line 2: it is not valid UTF-8"),
            (b"\xff\xfe1\0\n\0\"\0\0\xd8\"\0", "line 2: it is not valid UTF-16"),
            (b"\xff\xfe1\0\n\x002", "line 2: it is not valid UTF-16"),
            (b"\xff\xfe\0\x001\0\0\0", "the text is UTF-32"),
            (&vec![b'1'; LONGEST_TEXT + 1], "line 1: it is longer than 8 MiB"),
        ] {
            let error = read(bytes).unwrap_err();
            assert!(error.starts_with(reason), "{error}");
        }
    }
}
