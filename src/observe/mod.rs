//! The watchdog: looks at the watched runtimes every few milliseconds, and makes snapshots.
//!
//! It uses nothing that a stuck thread can hold: no runtime, no output and no logger. An idle
//! worker costs it one atomic load a tick. It makes system calls only about workers that are awake.

pub(crate) mod account;
mod bystanders;
mod calls;
mod census;
mod driver;
pub(crate) mod episode;
pub(crate) mod eyes;
mod holders;
pub(crate) mod host;
mod jobs;
mod lane;
mod moved;
mod pools;
mod runtime;
pub(crate) mod stack_table;

use std::time::Duration;

pub(crate) use runtime::RuntimeSpec;

use crate::instrument::shared::{self, Attention, Sight};
use crate::os;
use crate::snapshot::{Ms, Snapshot, ms, rounded};
use census::Census;
use eyes::Eyes;
use runtime::WatchedRuntime;
use stack_table::{RawStack, StackTable};

/// How often blocking pools and tracked pools are looked at, and the pace of a live view.
const SURVEY_MS: Ms = 100.0;
/// The pace of snapshots while nothing happens and nobody looks.
const CALM_MS: Ms = 1000.0;

/// A snapshot, and the stacks that it is the first to mention.
pub(crate) struct Observed {
    pub snapshot: Snapshot,
    pub stacks: Vec<RawStack>,
}

pub(crate) struct Watchdog {
    eyes: Eyes,
    census: Census,
    stacks: StackTable,
    runtimes: Vec<WatchedRuntime>,
    pools: pools::Pools,
    calls: calls::Calls,
    host: host::HostClock,
    bystanders: bystanders::Cache,
    runtimes_ever: usize,
    surveyed_at: Ms,
    published_at: Ms,
    /// The least time between two snapshots, which grows with their size.
    spacing: Ms,
    was_eventful: bool,
}

impl Watchdog {
    pub fn new(sight: Sight, notices: Vec<String>) -> Self {
        let mut eyes = Eyes::new(sight.process);
        notices.into_iter().for_each(|notice| eyes.notice(notice));
        Self {
            eyes,
            census: Census::new(sight),
            stacks: StackTable::default(),
            runtimes: Vec::new(),
            pools: pools::Pools::new(ms(shared::now())),
            calls: calls::Calls::default(),
            host: host::HostClock::new(sight.process),
            bystanders: bystanders::Cache::default(),
            runtimes_ever: 0,
            surveyed_at: Ms::MIN,
            published_at: Ms::MIN,
            spacing: 0.0,
            was_eventful: false,
        }
    }

    /// Watching a runtime again only tightens what was asked before.
    pub fn watch(&mut self, spec: RuntimeSpec) {
        match self.runtimes.iter_mut().find(|runtime| runtime.id() == spec.id()) {
            Some(runtime) => runtime.tighten(spec),
            None => {
                self.runtimes_ever += 1;
                self.runtimes.push(WatchedRuntime::new(spec, self.runtimes_ever, &self.census));
            }
        }
        self.surveyed_at = Ms::MIN;
        self.set_attention();
        if self.eyes.thorough {
            os::ask_for_priority();
            self.eyes.get_ready();
        }
    }

    /// The runtime is in one more snapshot, with its stalls as they stand.
    pub fn unwatch(&mut self, id: u64) {
        self.runtimes
            .iter_mut()
            .filter(|runtime| runtime.id() == id)
            .for_each(WatchedRuntime::leave);
    }

    fn set_attention(&mut self) {
        let each = self.runtimes.iter().map(|runtime| runtime.attention());
        let attention = each.fold(Attention::None, |most, one| if one > most { one } else { most });
        self.eyes.thorough = attention == Attention::Thorough;
        shared::set_attention(attention);
    }

    /// One tick. Returns how long to sleep before the next.
    pub fn tick(&mut self) -> Duration {
        let is_precise =
            self.eyes.thorough || self.runtimes.iter().any(WatchedRuntime::has_suspects);
        let now = self.host.wake(is_precise);
        self.eyes.begin_tick(now, self.host.lost());
        let mut sleep = CALM_MS / 2.0;
        for runtime in &mut self.runtimes {
            sleep = sleep.min(runtime.tick(now, &mut self.eyes, &mut self.census));
        }
        self.eyes.end_tick();
        let sleep = Duration::from_secs_f64(sleep / 1000.0);
        self.host.will_sleep(sleep);
        sleep
    }

    /// A snapshot, if one is due. `viewed` says that someone is looking at the process live.
    pub fn snapshot_if_due(&mut self, viewed: bool) -> Option<Observed> {
        let now = self.host.woke_at();
        let has_news = self.runtimes.iter().any(WatchedRuntime::has_news);
        if has_news && now - self.published_at >= self.spacing {
            return Some(self.snapshot(viewed));
        }
        let is_quiet =
            !viewed && !self.was_eventful && self.runtimes.iter().all(|one| one.is_dozing(now));
        if now - self.surveyed_at < if is_quiet { CALM_MS / 3.0 } else { SURVEY_MS } {
            return None;
        }
        let eventful = self.survey(now, viewed);
        let due = eventful || self.was_eventful || viewed || now - self.published_at >= CALM_MS;
        due.then(|| self.assemble(now, eventful))
    }

    pub fn snapshot(&mut self, viewed: bool) -> Observed {
        let now = ms(shared::now());
        let eventful = self.survey(now, viewed);
        self.assemble(now, eventful)
    }

    /// Looks at what changes too slowly to need every tick. Returns whether anything is amiss.
    fn survey(&mut self, now: Ms, viewed: bool) -> bool {
        self.surveyed_at = now;
        self.eyes.begin_tick(now, self.host.lost());
        self.census.refresh(now, &self.runtimes);
        let mut eventful = self.pools.survey(now);
        for runtime in &mut self.runtimes {
            eventful |= runtime.survey(now, viewed, &mut self.eyes, &self.census);
        }
        self.eyes.end_tick();
        eventful
    }

    fn assemble(&mut self, now: Ms, eventful: bool) -> Observed {
        let Self { eyes, census, stacks, runtimes, .. } = self;
        let mut snapshot = Snapshot {
            at_ms: rounded(now),
            pools: self.pools.snapshot(now, census, runtimes, eyes.process()),
            calls: self.calls.changed(),
            host: self.host.snapshot(now),
            notices: eyes.notices.clone(),
            skipped: eyes.skipped,
            ..Snapshot::default()
        };
        for runtime in runtimes.iter_mut() {
            runtime.add_to(&mut snapshot, &mut |frames| stacks.id_of(frames));
        }
        snapshot.bystanders = self.bystanders.if_needed(&snapshot, runtimes, census, eyes, stacks);
        runtimes.retain(|runtime| !runtime.is_over());
        let stacks = stacks.take_new(|address| eyes.locate(address));

        self.published_at = now;
        self.was_eventful = eventful;
        let is_judged = self.eyes.thorough;
        self.spacing = if is_judged { 0.0 } else { 10.0 } + snapshot.stalls.len() as Ms / 2.0;
        self.set_attention();
        Observed { snapshot, stacks }
    }
}
