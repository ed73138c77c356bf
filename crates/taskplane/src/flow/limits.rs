//! The definitions of a namespace's limits, which are one control record.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use taskplane_core::store::ItemKey;
use taskplane_core::{InvalidValue, TaskName, TaskRecord};

use crate::items::Digest;

/// The control record that holds the [`Limits`].
pub(crate) const LIMITS: &str = "limits";

/// The group of items that holds the state of each busy key.
pub(super) const KEYS: &str = "limit-keys";

pub(crate) const MAX_LIMITS: usize = 64;
const MAX_NAME_BYTES: usize = 64;
const MAX_PATTERNS: usize = 64;
/// The places of one key have to fit in one item.
pub(super) const MAX_RUNNING: u32 = 4_096;
/// The longest that a rate may take to earn its burst.
const MAX_PERIOD: Duration = Duration::from_hours(366 * 24);

/// What a limit counts by. The narrowest sorts first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Per {
    /// Each [limit key](crate::Submit::limit_key) of each principal has the whole limit. A
    /// principal's tasks without a key share one.
    Key,
    /// Each principal has the whole limit.
    Principal,
    /// All tasks share the limit.
    #[default]
    All,
}

impl Per {
    /// The name in lower case, as `Display`, `FromStr` and serde have it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Principal => "principal",
            Self::All => "all",
        }
    }
}

impl fmt::Display for Per {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Per {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let found =
            [Self::All, Self::Principal, Self::Key].into_iter().find(|it| it.as_str() == text);
        found.ok_or_else(|| {
            InvalidValue::new("per", format!("{text:?} is none of all, principal, key"))
        })
    }
}

/// How often tasks may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// So many start in each period, evenly spaced.
    pub starts: u32,
    /// The period, in whole milliseconds.
    #[serde(rename = "period_ms", with = "millis")]
    pub period: Duration,
    /// So many may start at once after a quiet time.
    pub burst: u32,
}

impl Rate {
    /// The time between two starts, rounded up.
    pub(super) fn interval(self) -> Duration {
        (self.period + Duration::from_nanos(self.starts.saturating_sub(1).into()))
            / self.starts.max(1)
    }

    fn check(self) -> Result<(), &'static str> {
        if self.starts == 0 || self.burst == 0 {
            Err("a rate or a burst of 0 would never admit a task; pause the queue instead")
        } else if self.period.is_zero() || !self.period.subsec_nanos().is_multiple_of(1_000_000) {
            Err("the period of its rate must be 1 ms or more, in whole milliseconds")
        } else if self.period > MAX_PERIOD
            || self.interval().saturating_mul(self.burst) > MAX_PERIOD
        {
            Err("its period, and the time that it takes to earn a burst, may be 366 days at most")
        } else {
            Ok(())
        }
    }
}

mod millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(time.as_millis().try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_millis)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limit {
    /// Task names, and starts of names that end in `*`.
    pub(crate) tasks: Vec<String>,
    pub(crate) per: Per,
    pub(crate) running: Option<u32>,
    pub(crate) rate: Option<Rate>,
}

impl Limit {
    pub(super) fn covers(&self, name: &TaskName) -> bool {
        self.tasks.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.as_str().starts_with(start),
            None => name.as_str() == pattern,
        })
    }

    pub(crate) fn check(&self) -> Result<(), InvalidValue> {
        self.tasks.iter().try_for_each(|pattern| check_pattern(pattern))?;
        let refuse = |reason: &str| Err(InvalidValue::new("limit", reason));
        match (self.tasks.len(), self.running) {
            (0, _) => refuse("it covers no task; name at least one"),
            (count, _) if count > MAX_PATTERNS => refuse(&format!(
                "it names {count} tasks, and the most is {MAX_PATTERNS}; use a pattern such as `mail.*`"
            )),
            (_, Some(0)) => refuse("0 running would never admit a task; pause the queue instead"),
            (_, Some(running)) if running > MAX_RUNNING => {
                refuse(&format!("it lets {running} run, and the most is {MAX_RUNNING}"))
            }
            (_, None) if self.rate.is_none() => {
                refuse("it limits nothing; say how many may be running, or give it a rate")
            }
            _ => self.rate.map_or(Ok(()), Rate::check).or_else(refuse),
        }
    }
}

fn check_pattern(pattern: &str) -> Result<(), InvalidValue> {
    let is_valid = match pattern.strip_suffix('*') {
        Some(start) => {
            [start, &format!("{start}x")].iter().any(|it| it.parse::<TaskName>().is_ok())
        }
        None => pattern.parse::<TaskName>().is_ok(),
    };
    let reason =
        || format!("{pattern:?} is neither a task name nor the start of one followed by `*`");
    if is_valid { Ok(()) } else { Err(InvalidValue::new("limit", reason())) }
}

pub(crate) fn check_name(name: &str) -> Result<(), InvalidValue> {
    if name.len() <= MAX_NAME_BYTES && ItemKey::new(KEYS, name).check().is_ok() {
        return Ok(());
    }
    let reason = format!("{name:?} is not 1 to {MAX_NAME_BYTES} bytes of A-Z a-z 0-9 _ -");
    Err(InvalidValue::new("limit name", reason))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Limits {
    /// Rises with each change. It is 0 in a namespace that has never had a limit.
    pub(crate) version: u64,
    pub(crate) by_name: BTreeMap<String, Limit>,
}

/// One key of one limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// Of the principal and the limit key, as far as they count. It is first because it is quick to compare.
    digest: Digest,
    pub(super) per: Per,
    pub(crate) limit: SmolStr,
}

impl Key {
    pub(super) fn item(&self) -> ItemKey {
        ItemKey::new(KEYS, self.digest.name(&[&self.limit, self.per.as_str()]))
    }

    pub(super) fn of_item(name: &str) -> Option<Self> {
        let (rest, digest) = name.rsplit_once('-')?;
        let (limit, per) = rest.rsplit_once('-')?;
        Some(Self { per: per.parse().ok()?, limit: limit.into(), digest: Digest::parse(digest)? })
    }
}

impl Limits {
    pub(crate) fn covers(&self, name: &TaskName) -> bool {
        self.by_name.values().any(|limit| limit.covers(name))
    }

    /// The keys that the task counts under, in the order in which it asks for places: the narrowest first.
    pub(crate) fn keys_of(&self, task: &TaskRecord) -> Vec<Key> {
        let parts = [task.principal().as_str(), task.limit_key().unwrap_or_default()];
        let key = |(name, limit): (&String, &Limit)| {
            let digest = Digest::of(match limit.per {
                Per::Key => &parts,
                Per::Principal => &parts[..1],
                Per::All => &[],
            });
            Key { per: limit.per, limit: name.into(), digest }
        };
        let covering = self.by_name.iter().filter(|(_, limit)| limit.covers(task.name()));
        let mut keys = Vec::from_iter(covering.map(key));
        keys.sort_by_key(|key| key.per);
        keys
    }

    /// `None` if the limit has been removed, or counts by something else now.
    pub(crate) fn of(&self, key: &Key) -> Option<&Limit> {
        self.by_name.get(&*key.limit).filter(|limit| limit.per == key.per)
    }
}
