//! Reads the tracked pools: their counts, their load and their holders.

use std::collections::VecDeque;
use std::sync::Arc;

use super::census::Census;
use super::holders::Whereabouts;
use super::moved::Moved;
use super::runtime::WatchedRuntime;
use crate::instrument::PoolCounts;
use crate::instrument::pool::{self, NEW_POOLS, Usage};
use crate::os::Process;
use crate::snapshot::{Durations, Holder, Load, Ms, Pool, PoolUse, ms, rounded};

/// Pools past this many are still counted, and not reported.
const MAX_POOLS: usize = 512;
/// The load is that of the last `PERIODS` periods.
const PERIOD_MS: Ms = 1000.0;
const PERIODS: usize = 3;
/// A hold as old as this, that workers wait for, is looked for on the other threads.
const MOVED_AFTER_MS: Ms = 15.0;

pub(super) struct Pools {
    tracked: Vec<Tracked>,
    moved: Moved,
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
    pub fn new(now: Ms) -> Self {
        Self { tracked: Vec::new(), moved: Moved::default(), watching_since: now }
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

    pub fn snapshot(
        &mut self,
        now: Ms,
        census: &Census,
        runtimes: &[WatchedRuntime],
        process: Option<Process>,
    ) -> Vec<Pool> {
        if self.tracked.is_empty() {
            return Vec::new();
        }
        let is_worker = |tid| {
            runtimes.iter().flat_map(WatchedRuntime::worker_threads).any(|worker| worker == tid)
        };
        let awaited: Vec<u32> = runtimes.iter().flat_map(WatchedRuntime::stuck_checkouts).collect();
        let ledgers = self
            .tracked
            .iter()
            .map(|tracked| tracked.pool.ledger())
            .filter(|pool| awaited.contains(&pool.id));
        let of_tasks = ledgers
            .flat_map(|ledger| ledger.holders.list())
            .filter(|holding| holding.owner.on_worker);
        let marks = of_tasks
            .filter(|holding| now - ms(holding.since) >= MOVED_AFTER_MS)
            .map(|holding| holding.mark);
        self.moved.search(now, marks.collect(), process, census, is_worker);

        let whereabouts = Whereabouts::new(census, runtimes, &self.moved);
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
