//! What a seed holds constant, and what that does to single calls.
//!
//! Each seed leaves some kinds of fault out and makes others common, since a rare interleaving is
//! likelier where little else goes wrong.

use std::time::Duration;

use taskplane::ErrorKind;
use taskplane_testkit::{Call, Fault, Method};

use crate::dice::{a_while, chance, one_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mishap {
    Fail,
    Refuse,
    Vanish,
    LoseReply,
    Delay,
    DelayReply,
    LandLate,
    Duplicate,
}

#[derive(Debug)]
pub(crate) struct Weather {
    mishaps: Vec<Mishap>,
    /// The share of all calls that meet a mishap.
    rate: f64,
    /// Half of the calls of this method meet one.
    sore: Method,
    /// How far a process's clock may be from the broker's.
    pub(crate) skew: Duration,
    /// The share of the fetches of snapshots that fail.
    pub(crate) source_failures: f64,
}

impl Weather {
    pub(crate) fn draw() -> Self {
        use Method::{Ack, AppendEvent, Create, Extend, Get, Lease, Route, Update, Watch};
        use Mishap::*;
        let all = [Fail, Refuse, Vanish, LoseReply, Delay, DelayReply, LandLate, Duplicate];
        let mut mishaps = vec![one_of(&all)];
        mishaps.extend(all.into_iter().filter(|_| chance(0.5)));
        Self {
            mishaps,
            rate: one_of(&[0.0, 0.02, 0.1, 0.3]),
            sore: one_of(&[
                Ack,
                AppendEvent,
                Create,
                Extend,
                Get,
                Lease,
                Route,
                Route,
                Update,
                Watch,
            ]),
            // Two clocks must agree within three maintenance intervals.
            skew: Duration::from_millis(one_of(&[0, 400, 3_000, 14_000])),
            source_failures: one_of(&[0.0, 0.0, 0.9]),
        }
    }

    /// What happens to `call`, and the name to count it under.
    pub(crate) fn fault(&self, call: &Call) -> Option<(Fault, &'static str)> {
        if !chance(if call.method == self.sore { 0.5 } else { self.rate }) {
            return None;
        }
        let takes_room = matches!(call.method, Method::Create | Method::Route);
        Some(match one_of(&self.mishaps) {
            Mishap::Refuse if takes_room => (Fault::Fail(ErrorKind::Full), "refused calls"),
            Mishap::Fail | Mishap::Refuse => (Fault::Fail(ErrorKind::Unavailable), "failed calls"),
            Mishap::Vanish => (Fault::Fail(ErrorKind::OutcomeUnknown), "lost requests"),
            Mishap::LoseReply => (Fault::LoseReply, "lost replies"),
            Mishap::Delay => (Fault::Delay(a_while()), "delayed calls"),
            Mishap::DelayReply => (Fault::DelayReply(a_while()), "delayed replies"),
            Mishap::LandLate => (Fault::LandLate(a_while()), "late-landing calls"),
            Mishap::Duplicate => (Fault::Duplicate, "duplicated calls"),
        })
    }
}
