//! Reads the tracked pools: their counts, their load, and what each holder is doing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::census::Census;
use super::runtime::WatchedRuntime;
use crate::instrument::PoolCounts;
use crate::instrument::pool::{self, Holding, NEW_POOLS, Usage};
use crate::os::Tid;
use crate::snapshot::{Durations, Holder, HolderState, Load, Ms, Pool, PoolUse, ms, rounded};

/// Pools past this many are still counted, and not reported.
const MAX_POOLS: usize = 512;
/// The load is that of the last `PERIODS` periods.
const PERIOD_MS: Ms = 1000.0;
const PERIODS: usize = 3;

#[derive(Default)]
pub(super) struct Pools {
    tracked: Vec<Tracked>,
    /// Holds that began before this were not stamped with the time.
    watching_since: Ms,
}

struct Tracked {
    pool: Arc<pool::Pool>,
    counts: PoolCounts,
    active_at: Ms,
    queue_since: Option<Ms>,
    periods: VecDeque<Period>,
    uses: Vec<Usage>,
    /// Nobody but us had the pool when its counts were last read.
    was_dropped: bool,
}

#[derive(Default)]
struct Period {
    began: Ms,
    arrivals_before: u64,
    waits: Durations,
    holds: Durations,
}

impl Pools {
    pub fn restart(&mut self, now: Ms) {
        self.watching_since = now;
    }

    /// Returns whether anyone waits for a pool, or one has gone and is still to be reported.
    pub fn survey(&mut self, now: Ms) -> bool {
        let room = MAX_POOLS - self.tracked.len();
        self.tracked.extend(NEW_POOLS.take().into_iter().take(room).map(|pool| Tracked {
            pool,
            counts: PoolCounts::default(),
            active_at: now,
            queue_since: None,
            periods: VecDeque::new(),
            uses: Vec::new(),
            was_dropped: false,
        }));
        self.tracked.iter_mut().for_each(|tracked| tracked.survey(now));
        let is_queueing = |t: &Tracked| t.counts.waiting > 0 && !t.pool.ledger().bulkhead;
        self.tracked.iter().any(|tracked| is_queueing(tracked) || tracked.is_gone())
    }

    pub fn snapshot(&mut self, now: Ms, census: &Census, runtimes: &[WatchedRuntime]) -> Vec<Pool> {
        if self.tracked.is_empty() {
            return Vec::new();
        }
        let whereabouts = Whereabouts::new(census, runtimes);
        let describe = |tracked: &Tracked| {
            let id = tracked.pool.ledger().id;
            let holder = |holding| whereabouts.holder(id, &holding, now, self.watching_since);
            tracked.snapshot(now, tracked.pool.ledger().holders.list().map(holder).collect())
        };
        let pools = self.tracked.iter().map(describe).collect();
        self.tracked.retain(|tracked| !tracked.is_gone());
        pools
    }
}

impl Tracked {
    fn is_gone(&self) -> bool {
        self.was_dropped && self.counts.held == 0
    }

    fn survey(&mut self, now: Ms) {
        self.was_dropped = Arc::strong_count(&self.pool) == 1;
        let counts = self.pool.counts();
        if (counts.checkouts, counts.held) != (self.counts.checkouts, self.counts.held) {
            self.active_at = now;
        }
        self.counts = counts;
        self.queue_since = (counts.waiting > 0).then(|| self.queue_since.unwrap_or(now));

        if self.periods.back().is_none_or(|period| now - period.began >= PERIOD_MS) {
            if self.periods.len() == PERIODS {
                self.periods.pop_front();
            }
            self.periods.push_back(Period {
                began: now,
                arrivals_before: counts.arrivals(),
                ..Period::default()
            });
        }
        let collected = self.pool.ledger().notes.collect();
        collected.uses.into_iter().for_each(|usage| usage.add_to(&mut self.uses));
        if let Some(period) = self.periods.back_mut() {
            for (wait, hold) in collected.timings {
                period.waits.add(wait.as_secs_f64() * 1000.0);
                period.holds.add(hold.as_secs_f64() * 1000.0);
            }
        }
    }

    fn load(&self, now: Ms) -> Option<Load> {
        let first = self.periods.front()?;
        let (mut waits, mut holds) = (Durations::default(), Durations::default());
        for period in &self.periods {
            waits.merge(&period.waits);
            holds.merge(&period.holds);
        }
        let (span, hold) = (now - first.began, holds.percentiles());
        let arrivals = self.counts.arrivals().saturating_sub(first.arrivals_before);
        (span >= 50.0 && hold.count > 0).then(|| Load {
            span_ms: rounded(span),
            arrivals_per_s: rounded(arrivals as f64 * 1000.0 / span),
            wait: waits.percentiles(),
            hold,
        })
    }

    fn snapshot(&self, now: Ms, mut holders: Vec<Holder>) -> Pool {
        holders.sort_by(|one, two| two.age_ms.total_cmp(&one.age_ms));
        let (ledger, counts) = (self.pool.ledger(), self.counts);
        // Every checkout is stamped with its time, which is finer than the surveys are.
        let newest = holders.last().filter(|_| counts.held >= ledger.size as u64).map(|h| h.age_ms);
        let seen = |usage: &Usage| PoolUse {
            site: usage.site.frame().unwrap_or_default(),
            runtime: usage.runtime,
            timed: usage.holds,
            held_ms: ms(usage.held),
            longest_wait_ms: ms(usage.longest_wait),
            longest_hold_ms: ms(usage.longest_hold),
            ungated: usage.ungated,
            blocks_worker: usage.blocks_worker,
            spans_await: usage.spans_await,
            passed_on: usage.passed_on,
            nests: usage.nests.frame(),
        };
        Pool {
            id: ledger.id,
            name: ledger.name.clone(),
            size: ledger.size as u64,
            bulkhead: ledger.bulkhead,
            long_hold_ms: ms(ledger.long_hold()),
            held: counts.held,
            waiting: counts.waiting,
            checkouts: counts.checkouts,
            failures: counts.failures,
            cancellations: counts.cancellations,
            quiet_ms: newest.unwrap_or(rounded(now - self.active_at)),
            queue_ms: self.queue_since.map_or(0.0, |since| rounded(now - since)),
            holders,
            load: self.load(now),
            uses: self.uses.iter().map(seen).collect(),
        }
    }
}

/// Where each task is at this moment, and which runtime each thread serves.
struct Whereabouts<'a> {
    census: &'a Census,
    polled: Vec<(Option<u64>, Tid)>,
    /// Blocking jobs, and tasks in `block_in_place`.
    jobs: HashMap<u64, Tid>,
    runtime_of: HashMap<Tid, u64>,
}

impl<'a> Whereabouts<'a> {
    fn new(census: &'a Census, runtimes: &[WatchedRuntime]) -> Self {
        let polls = runtimes.iter().flat_map(WatchedRuntime::polls);
        let mut found = Self {
            census,
            polled: polls.filter_map(|seen| Some((seen.poll.task, seen.thread?))).collect(),
            jobs: HashMap::new(),
            runtime_of: census
                .slots()
                .map(|slot| (slot.tid, slot.seat().0))
                .filter(|(_, id)| *id != 0)
                .collect(),
        };
        for (&tid, thread) in &census.threads {
            found.jobs.extend(thread.context.task.map(|task| (task, tid)));
            let serves =
                |runtime: &&WatchedRuntime| runtime.address() == Some(thread.context.runtime);
            found
                .runtime_of
                .extend(runtimes.iter().find(serves).map(|runtime| (tid, runtime.id())));
        }
        for runtime in runtimes {
            found.runtime_of.extend(runtime.worker_threads().map(|tid| (tid, runtime.id())));
        }
        found
    }

    fn holder(&self, pool: u32, holding: &Holding, now: Ms, watching_since: Ms) -> Holder {
        let owner = holding.owner;
        let is_owner = |&&(task, tid): &&(Option<u64>, Tid)| {
            task == owner.task && (task.is_some() || tid == owner.thread)
        };
        let in_job = owner.task.and_then(|task| self.jobs.get(&task));
        let (state, thread) = match (self.polled.iter().find(is_owner), in_job) {
            (Some(&(_, tid)), _) => (HolderState::Running, tid),
            (None, Some(&tid)) => (HolderState::Job, tid),
            _ if owner.on_worker => (HolderState::Suspended, owner.thread),
            _ if owner.task.is_none() => (HolderState::Thread, owner.thread),
            _ if self.census.tokio.is_none() => (HolderState::Job, owner.thread),
            _ => (HolderState::HandedBack, owner.thread),
        };
        let is_on_thread = !matches!(state, HolderState::Suspended | HolderState::HandedBack);
        let checkout =
            self.census.slot(thread).filter(|_| is_on_thread).and_then(|slot| slot.checkout());
        let waits_here = checkout.filter(|(its_pool, _)| *its_pool == pool).map(|(_, site)| site);
        Holder {
            site: holding.site.frame().unwrap_or_default(),
            label: holding.named.get().and_then(|site| site.label.as_deref()).map(Into::into),
            age_ms: rounded((now - ms(holding.since).max(watching_since)).max(0.0)),
            state,
            task: owner.task,
            thread,
            thread_name: (state == HolderState::Thread)
                .then(|| self.census.thread_name(thread))
                .flatten()
                .unwrap_or_default(),
            runtime: self.runtime_of.get(&thread).copied(),
            wants_more_at: waits_here.unwrap_or(holding.wants_more_at).frame(),
        }
    }
}
