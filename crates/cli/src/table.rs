//! Lists: aligned columns for people, or one JSON object per line.

use anyhow::Result;
use serde::Serialize;

use crate::output::{Output, printable};

/// A list that is printed a page at a time. A later page can widen a column, but never narrows one.
pub(crate) struct Table<'a, const N: usize> {
    out: &'a Output,
    /// Until it has been printed.
    header: Option<[&'static str; N]>,
    widths: [usize; N],
}

impl<'a, const N: usize> Table<'a, N> {
    pub(crate) fn new(out: &'a Output, header: [&'static str; N]) -> Self {
        Self { out, header: Some(header), widths: [0; N] }
    }

    pub(crate) fn print<'t, T: Serialize + 't>(
        &mut self,
        page: impl IntoIterator<Item = &'t T>,
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.out.is_json() {
            return page.into_iter().try_for_each(|item| self.out.json(item));
        }
        let escaped = |item| cells(item).map(|cell| printable(&cell).into_owned());
        let mut rows: Vec<_> = page.into_iter().map(escaped).collect();
        if let Some(header) = self.header.take_if(|_| !rows.is_empty()) {
            rows.insert(0, header.map(str::to_owned));
        }
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        rows.iter().try_for_each(|row| {
            let padded = row.iter().zip(self.widths).map(|(cell, to)| pad(cell, to + 2));
            self.out.line(padded.collect::<String>().trim_end())
        })
    }
}

/// A width in `format!` may not pass 65,535, and a cell can.
fn pad(cell: &str, width: usize) -> String {
    cell.to_owned() + &" ".repeat(width - cell.chars().count())
}

/// The start of `text`, for a cell that must leave room for others.
pub(crate) fn shortened(text: &str) -> String {
    const LONGEST: usize = 60;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
