//! Reading many tasks: pages, counts, and the walk over the unfinished.

use futures_util::{Stream, StreamExt, stream};
use taskplane_core::store::{ListTasks, Page, Scan, Scanned, TaskFilter};
use taskplane_core::{BackendError, ErrorKind, InvalidValue, Json, TaskState};

use crate::JetStreamTaskStore;
use crate::format::Envelope;
use crate::head::Record;
use crate::index::is_indexed;
use crate::stream::{Message, State};
use crate::windows::Windows;

/// A page ends early, with a token, once it has read this many windows or bytes, or has asked the
/// leader about this many candidates in vain.
const MAX_WINDOWS: usize = 24;
const MAX_PAGE_BYTES: usize = 32 * 1024 * 1024;
const MAX_MISSES: usize = 256;

/// How many messages a forward walk asks for when it expects to pass over most.
const STRIDE: usize = 4096;
const CONCURRENT_CHECKS: usize = 16;

impl JetStreamTaskStore {
    pub(crate) async fn list_page(&self, request: &ListTasks) -> Result<Page, BackendError> {
        let limit = request.limit(self.config.max_page_size);
        let resume = request.page_token.as_deref().map(parse_token).transpose()?;
        let search = self.search(&request.filter).await?;
        let top = resume.unwrap_or(u64::MAX).min(search.state.last);
        let mut windows = Windows::new(search.state.first..=top, limit + 1);
        let (mut tasks, mut read, mut bytes, mut misses) = (Vec::new(), 0, 0, 0);

        while let Some((window, size)) = windows.current() {
            // A page always gets past its first window, or the next one would begin where it did.
            if (read >= MAX_WINDOWS || bytes >= MAX_PAGE_BYTES) && *window.end() < top {
                return Ok(Page::new(tasks, Some(token(*window.end()))));
            }
            let batch = self.stream.range(&search.state, &search.subjects, window, size).await?;
            (read, bytes) = (read + 1, bytes + batch.bytes);
            if !batch.complete {
                windows.too_wide(batch.position);
                continue;
            }
            windows.covered(batch.messages.len());
            let mut found = std::pin::pin!(search.check(batch.messages.into_iter().rev()));
            while let Some((sequence, record)) = found.next().await {
                match record? {
                    Some(_) if tasks.len() == limit => {
                        return Ok(Page::new(tasks, Some(token(sequence))));
                    }
                    Some(Record { task, .. }) => {
                        bytes += task.payload().size() + task.result().map_or(0, Json::size);
                        tasks.push(task);
                    }
                    None => misses += 1,
                }
                if bytes >= MAX_PAGE_BYTES || misses >= MAX_MISSES {
                    return Ok(Page::new(tasks, Some(token(sequence - 1))));
                }
            }
        }
        Ok(Page::new(tasks, None))
    }

    pub(crate) async fn count_tasks(&self, filter: &TaskFilter) -> Result<u64, BackendError> {
        let mut by_subject = TaskFilter::default();
        (by_subject.name, by_subject.principal) = (filter.name.clone(), filter.principal.clone());
        if *filter == by_subject {
            return self.stream.count_subjects(&self.subjects.records(filter)).await;
        }
        let search = self.search(filter).await?;
        let (mut position, mut count) = (0, 0);
        while position < search.state.last {
            let rest = position + 1..=search.state.last;
            let batch = self.stream.range(&search.state, &search.subjects, rest, STRIDE).await?;
            position = batch.position;
            let mut found = std::pin::pin!(search.check(batch.messages.into_iter()));
            while let Some((_, record)) = found.next().await {
                count += u64::from(record?.is_some());
            }
        }
        Ok(count)
    }

    pub(crate) async fn scan(&self, request: &Scan) -> Result<Scanned, BackendError> {
        let state = self.stream.state().await?;
        // Not just up to `state.last`: a record that is rewritten meanwhile moves past that.
        let (end, limit) = (request.until, request.limit.max(1));
        let subjects = self.subjects.records(&request.filter);
        let (mut tasks, mut position) = (Vec::new(), request.after.min(state.last));
        let mut done = position >= end.min(state.last);
        // The first request fills the step if all are unfinished, the second if few are.
        for size in [limit.min(STRIDE), STRIDE] {
            if done || tasks.len() > limit / 2 {
                break;
            }
            let batch = self.stream.range(&state, &subjects, position + 1..=end, size).await?;
            for message in &batch.messages {
                let record = decode_if(message, |state| !state.is_terminal());
                let Some(record) = record.filter(|record| request.filter.matches(&record.task))
                else {
                    continue;
                };
                if tasks.len() == limit {
                    return Ok(Scanned::new(tasks, message.sequence - 1, false));
                }
                tasks.push(record.into());
            }
            // That no more follow may be a deposed leader's word, so the next walk looks again.
            let unproven = state.replicated && batch.complete && batch.position < end;
            let last = batch.messages.last().map_or(position, |message| message.sequence);
            (position, done) = (if unproven { last } else { batch.position }, batch.complete);
        }
        Ok(Scanned::new(tasks, position, done))
    }

    async fn search<'a>(&'a self, filter: &'a TaskFilter) -> Result<Search<'a>, BackendError> {
        let index = filter.state.filter(|&state| is_indexed(state));
        let subjects = match index {
            Some(state) => self.subjects.index(state, filter),
            None => self.subjects.records(filter),
        };
        let state = self.stream.state().await?;
        Ok(Search { store: self, filter, subjects, by_index: index.is_some(), state })
    }
}

/// Where to look for the tasks that a filter matches.
struct Search<'a> {
    store: &'a JetStreamTaskStore,
    filter: &'a TaskFilter,
    subjects: String,
    by_index: bool,
    state: State,
}

/// A message that may stand for a matching task.
enum Candidate {
    Entry(Message),
    Record(Record),
}

impl Search<'_> {
    /// Each candidate's sequence, with its record if the leader bears it out.
    fn check(
        &self,
        messages: impl Iterator<Item = Message> + Send,
    ) -> impl Stream<Item = (u64, Result<Option<Record>, BackendError>)> + Send {
        let candidates = messages.filter_map(|message| self.candidate(message));
        stream::iter(candidates)
            .map(move |(sequence, candidate)| async move { (sequence, self.confirm(candidate).await) })
            .buffered(CONCURRENT_CHECKS)
    }

    fn candidate(&self, message: Message) -> Option<(u64, Candidate)> {
        if self.by_index {
            return Some((message.sequence, Candidate::Entry(message)));
        }
        let record =
            decode_if(&message, |state| self.filter.state.is_none_or(|only| only == state))?;
        self.filter.matches(&record.task).then_some((message.sequence, Candidate::Record(record)))
    }

    async fn confirm(&self, candidate: Candidate) -> Result<Option<Record>, BackendError> {
        match candidate {
            Candidate::Entry(entry) => match self.store.look_up(&entry).await {
                Ok(record) => Ok(record.filter(|record| self.filter.matches(&record.task))),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NewerFormat) =>
                {
                    pass_over(&entry, &error);
                    Ok(None)
                }
                Err(error) => Err(error),
            },
            // A follower may still hold a record that has been replaced or deleted.
            Candidate::Record(record) if self.state.replicated => {
                Ok(self.store.stream.at(record.revision).await?.map(|_| record))
            }
            Candidate::Record(record) => Ok(Some(record)),
        }
    }
}

/// The record in `message`, if it is in a `wanted` state and can be read.
fn decode_if(message: &Message, wanted: impl Fn(TaskState) -> bool) -> Option<Record> {
    let record = Envelope::decode(&message.body).and_then(|decoded| {
        let decoded = decoded.filter(|(envelope, _)| wanted(envelope.state));
        decoded.map(|(envelope, task)| Record::open(message.sequence, envelope, &task)).transpose()
    });
    record.inspect_err(|error| pass_over(message, error)).ok()?
}

fn pass_over(message: &Message, error: &BackendError) {
    tracing::warn!(subject = message.subject, %error, "passing over a task that cannot be read");
}

const TOKEN_PREFIX: &str = "js1-";

/// A token is the newest sequence that the next page may hold.
fn token(sequence: u64) -> String {
    format!("{TOKEN_PREFIX}{sequence:016x}")
}

fn parse_token(text: &str) -> Result<u64, InvalidValue> {
    text.strip_prefix(TOKEN_PREFIX)
        .and_then(|digits| u64::from_str_radix(digits, 16).ok())
        .filter(|&sequence| token(sequence) == text)
        .ok_or_else(|| InvalidValue::new("page token", "it did not come from this store's list"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_page_token_round_trips(sequence in any::<u64>()) {
            prop_assert_eq!(parse_token(&token(sequence)), Ok(sequence));
        }

        #[test]
        fn any_other_text_is_no_page_token(text in "(js1-)?([+0-9a-fA-F]{15,17}|.*)") {
            let digits = text.strip_prefix("js1-").unwrap_or_default();
            let valid = digits.len() == 16 && digits.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
            prop_assert_eq!(parse_token(&text).is_ok(), valid);
        }
    }
}
