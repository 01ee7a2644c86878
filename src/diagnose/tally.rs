//! Stalls added up by site and caller, in bounded memory.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::site::Place;
use super::waits::WaitKind;
use super::{Stacks, View, parts};
use crate::findings::Kind;
use crate::snapshot::{Durations, Frame, Ms, Origin, Pool, Seat, Stack, Stall, TestScope};

const MAX_TALLIES: usize = 12_000;
/// A wait that is the machine's doing is blamed on a line only if it is this long.
const INCIDENTAL_MS: Ms = 1000.0;

/// A stall, with what was true around it and is gone by the next snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sighted {
    pub stall: Stall,
    pub runtime: String,
    pub workers: usize,
    pub threshold_ms: Ms,
    pub test: Option<TestScope>,
    pub throttled: bool,
    pub driver_unpolled: bool,
    /// The pool whose checkout it was in.
    pub pool: Option<Pool>,
    /// The id of the finding that explains it.
    pub cause: Option<String>,
}

impl Sighted {
    /// `None` for a blocking job, which is meant to block.
    pub fn new(view: &View, stall: &Stall) -> Option<Self> {
        let runtime = view.snapshot.runtime(stall.runtime).filter(|_| stall.seat != Seat::Job)?;
        let pool = stall.checkout.as_ref().and_then(|checkout| view.snapshot.pool(checkout.pool));
        let brief = |pool: &Pool| {
            let Pool { id, name, size, held, holders, .. } = pool;
            let holders = holders.iter().take(16).cloned().collect();
            Pool {
                id: *id,
                name: name.clone(),
                size: *size,
                held: *held,
                holders,
                ..Pool::default()
            }
        };
        Some(Self {
            stall: stall.clone(),
            runtime: runtime.name.clone(),
            workers: runtime.workers(),
            threshold_ms: runtime.threshold_ms,
            test: runtime.test,
            throttled: view.is_throttled(),
            driver_unpolled: runtime.unpolled_driver.is_some(),
            pool: pool.map(brief),
            cause: None,
        })
    }

    /// A thread can wait long for a lock just because the host has paused the lock's holder.
    fn is_hosts_doing(&self, place: &Place) -> bool {
        let waits_for_thread = place.syscall.as_deref() == Some("futex");
        self.stall.duration_ms() < INCIDENTAL_MS
            && !self.stall.is_busy()
            && (place.kind() == Some(WaitKind::Incidental) || (self.throttled && waits_for_thread))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Key {
    /// The id of the finding that the tally is part of.
    pub finding: String,
    pub caller: Option<Frame>,
    /// A hash of the user's functions on the stack, so that a rule for any of them can be applied.
    pub path: u32,
    pub cause: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tally {
    pub durations: Durations,
    pub slept_ms: Ms,
    pub computed_ms: Ms,
    /// These three are of whole polls, of which this site took the largest part or all.
    pub longest_poll_ms: Ms,
    pub longest_sleep_ms: Ms,
    pub longest_computing_ms: Ms,
    /// When the latest began.
    pub started_ms: Ms,
    /// The longest, or one that goes on.
    pub example: Sighted,
    pub site: Option<Frame>,
    pub syscall: Option<String>,
    pub stack: Option<Arc<Stack>>,
    /// The stalls that go on. Only a tally made for one report has any.
    #[serde(skip)]
    pub ongoing: Vec<Stall>,
}

impl Tally {
    pub fn kind(&self) -> Kind {
        if self.example.stall.is_busy() { Kind::BusyWorker } else { Kind::BlockedWorker }
    }

    pub fn total_ms(&self) -> Ms {
        self.slept_ms + self.computed_ms
    }

    /// What goes on matters more than what is over, and then the longer matters more.
    pub fn outranks(one: &Stall, other: &Stall) -> bool {
        (!one.ended, one.duration_ms()) > (!other.ended, other.duration_ms())
    }

    fn add(&mut self, sighted: Sighted, (slept, computed): (Ms, Ms), place: Place, is_first: bool) {
        let stall = &sighted.stall;
        self.durations.add(stall.duration_ms());
        self.slept_ms += stall.slept_ms;
        self.computed_ms += stall.computed_ms;
        self.longest_poll_ms = self.longest_poll_ms.max(slept + computed);
        self.longest_sleep_ms = self.longest_sleep_ms.max(slept);
        self.longest_computing_ms = self.longest_computing_ms.max(computed);
        self.started_ms = self.started_ms.max(stall.started_ms);
        if !stall.ended {
            self.ongoing.push(stall.clone());
        }
        if is_first || Self::outranks(stall, &self.example.stall) {
            (self.site, self.syscall, self.stack) = (place.site, place.syscall, place.stack);
            self.example = sighted;
            self.example.stall.samples = Vec::new();
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Key, Tally)>", into = "Vec<(Key, Tally)>")]
pub(super) struct Tallies {
    pub by_key: BTreeMap<Key, Tally>,
    pub has_evicted: bool,
}

impl Tallies {
    /// Counts the stall, starting from what `earlier` has for its key. Returns the ids of
    /// its findings.
    pub fn add(
        &mut self,
        mut sighted: Sighted,
        stacks: &Stacks,
        earlier: Option<&Self>,
    ) -> Vec<String> {
        let whole = std::mem::take(&mut sighted.stall);
        let mut poll = Some((whole.slept_ms, whole.computed_ms));
        let mut add = |stall: Stall| {
            let poll = poll.take().unwrap_or((stall.slept_ms, stall.computed_ms));
            let is_checkout =
                whole.checkout.as_ref().map(|checkout| &checkout.site) == stall.wrapped_at.as_ref();
            let pool = sighted.pool.clone().filter(|_| is_checkout);
            self.add_part(Sighted { stall, pool, ..sighted.clone() }, poll, stacks, earlier)
        };
        parts::split(&whole, sighted.threshold_ms, stacks)
            .into_iter()
            .filter_map(&mut add)
            .collect()
    }

    fn add_part(
        &mut self,
        sighted: Sighted,
        poll: (Ms, Ms),
        stacks: &Stacks,
        earlier: Option<&Self>,
    ) -> Option<String> {
        let place = Place::of_most_time(&sighted.stall, stacks);
        if sighted.is_hosts_doing(&place) {
            return None;
        }
        let key = Key {
            finding: finding_id(&sighted, &place),
            caller: place.caller.clone(),
            path: call_path(&place),
            cause: sighted.cause.clone(),
        };
        let finding = key.finding.clone();
        match self.by_key.get_mut(&key) {
            Some(tally) => tally.add(sighted, poll, place, false),
            None => {
                let known = earlier.and_then(|earlier| earlier.by_key.get(&key));
                let mut tally = known.cloned().unwrap_or_default();
                tally.add(sighted, poll, place, known.is_none());
                self.make_room();
                self.by_key.insert(key, tally);
            }
        }
        Some(finding)
    }

    /// These tallies, and those of `earlier` that they do not replace.
    pub fn over<'a>(
        &'a self,
        earlier: impl Iterator<Item = (&'a Key, &'a Tally)>,
    ) -> impl Iterator<Item = (&'a Key, &'a Tally)> {
        self.by_key.iter().chain(earlier.filter(|(key, _)| !self.by_key.contains_key(key)))
    }

    pub fn of_finding<'a>(&'a self, id: &'a str) -> impl Iterator<Item = (&'a Key, &'a Tally)> {
        let first = Key { finding: id.into(), ..Key::default() };
        self.by_key.range(first..).take_while(move |(key, _)| key.finding == id)
    }

    /// Drops the tenth that took the least time.
    fn make_room(&mut self) {
        if self.by_key.len() >= MAX_TALLIES {
            let mut totals: Vec<Ms> = self.by_key.values().map(Tally::total_ms).collect();
            let cut = *totals.select_nth_unstable_by(MAX_TALLIES / 10, Ms::total_cmp).1;
            let light = self.by_key.extract_if(.., |_, tally| tally.total_ms() <= cut);
            light.take(MAX_TALLIES / 10).for_each(drop);
            self.has_evicted = true;
        }
    }
}

fn call_path(place: &Place) -> u32 {
    let mut hasher = DefaultHasher::new();
    let users = place.frames().iter().filter(|frame| frame.origin == Origin::User);
    users.for_each(|frame| frame.function.hash(&mut hasher));
    hasher.finish() as u32
}

fn finding_id(sighted: &Sighted, place: &Place) -> String {
    let stall = &sighted.stall;
    let mut id = match &place.site {
        // The hot line of one loop differs from sample to sample.
        Some(Frame { function: Some(function), file, .. }) if stall.is_busy() => {
            format!("busy_worker/{}/{function}", file.as_deref().unwrap_or(""))
        }
        site => {
            let kind = if stall.is_busy() { Kind::BusyWorker } else { Kind::BlockedWorker };
            format!("{}/{}", kind.as_str(), site.as_ref().map(Frame::place).unwrap_or_default())
        }
    };
    id.extend(stall.label.iter().flat_map(|label| ["/", label]));
    id.extend(sighted.test.map(|test| format!("/test {}", test.runtime)));
    id
}

impl From<Vec<(Key, Tally)>> for Tallies {
    fn from(list: Vec<(Key, Tally)>) -> Self {
        Self { by_key: list.into_iter().collect(), has_evicted: false }
    }
}

impl From<Tallies> for Vec<(Key, Tally)> {
    fn from(tallies: Tallies) -> Self {
        tallies.by_key.into_iter().collect()
    }
}
