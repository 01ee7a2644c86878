//! The few bytes of a snapshot that lanes and charts are drawn from.

use super::Moment;
use super::series::Entry;
use crate::findings::Severity;
use crate::snapshot::{Load, Ms, Pool, Runtime, Seat, Snapshot, Stall};

/// A watched process speaks every second. Of a longer silence nothing is known.
const LONGEST_MS: Ms = 1500.0;

/// What a worker did, the worse the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Idle,
    /// Awake for this percentage of the time.
    Running(u8),
    Busy,
    Blocked,
}

impl Activity {
    pub fn awake(percent: u8) -> Self {
        if percent == 0 { Self::Idle } else { Self::Running(percent.min(100)) }
    }

    pub fn of(stall: &Stall) -> Self {
        if stall.is_busy() { Self::Busy } else { Self::Blocked }
    }
}

/// Something that can be full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Workers(u64),
    BlockingPool(u64),
    Pool(u32),
}

#[derive(Clone)]
pub struct Pulse {
    pub from: Ms,
    pub at: Ms,
    pub severity: Option<Severity>,
    /// For each runtime, what each of its workers did.
    lanes: Vec<(u64, Vec<Activity>)>,
    /// Sorted by resource.
    levels: Vec<(Resource, Level)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strain {
    Calm,
    High,
    /// It is full, and work waits for it.
    Overrun,
}

/// How full a resource is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub strain: Strain,
    pub percent: u8,
}

impl Level {
    pub fn new(share: f64, is_waited_for: bool) -> Self {
        let percent = (share * 100.0).round().min(100.0) as u8;
        let strain = match percent {
            100 if is_waited_for => Strain::Overrun,
            _ if share >= Load::KNEE => Strain::High,
            _ => Strain::Calm,
        };
        Self { strain, percent }
    }

    pub fn of_workers(runtime: &Runtime, snapshot: &Snapshot) -> Self {
        let awake: f64 = runtime.busy.iter().map(|&percent| f64::from(percent) / 100.0).sum();
        let is_behind = runtime.queued > 0 || snapshot.stuck_workers(runtime.id).next().is_some();
        Self::new(awake / runtime.workers().max(1) as f64, is_behind)
    }

    pub fn of_blocking_pool(Runtime { blocking, .. }: &Runtime) -> Self {
        const TOKIOS_DEFAULT: u32 = 512;
        let limit = blocking.limit.unwrap_or(TOKIOS_DEFAULT).max(1);
        Self::new(f64::from(blocking.busy) / f64::from(limit), blocking.queued > Some(0))
    }

    /// A pool that nobody waits for is well however full it is, and so is any bulkhead.
    pub fn of_pool(pool: &Pool) -> Self {
        let level = Self::new(pool.held as f64 / pool.size.max(1) as f64, true);
        if pool.waiting == 0 || pool.bulkhead {
            Self { strain: Strain::Calm, ..level }
        } else {
            level
        }
    }
}

impl Pulse {
    pub fn of(moment: &Moment, previous: Option<Ms>) -> Self {
        let snapshot = &moment.snapshot;
        let (mut lanes, mut levels) = (Vec::new(), Vec::new());
        for runtime in &snapshot.runtimes {
            let mut workers: Vec<_> = runtime.busy.iter().copied().map(Activity::awake).collect();
            for stall in snapshot.stalls.iter().filter(|stall| stall.runtime == runtime.id) {
                if let Seat::Worker(index) = stall.seat
                    && let Some(activity) = workers.get_mut(index as usize)
                {
                    *activity = Activity::of(stall).max(*activity);
                }
            }
            lanes.push((runtime.id, workers));
            levels.push((Resource::Workers(runtime.id), Level::of_workers(runtime, snapshot)));
            levels.push((Resource::BlockingPool(runtime.id), Level::of_blocking_pool(runtime)));
        }
        levels.extend(
            snapshot.pools.iter().map(|pool| (Resource::Pool(pool.id), Level::of_pool(pool))),
        );
        levels.sort_unstable();
        let from = previous.unwrap_or(moment.at - 1.0).max(moment.at - LONGEST_MS);
        Self { from, at: moment.at, severity: moment.severity(), lanes, levels }
    }

    pub fn workers(&self, runtime: u64) -> &[Activity] {
        self.lanes.iter().find(|(id, _)| *id == runtime).map_or(&[], |(_, workers)| workers)
    }

    pub fn level(&self, of: Resource) -> Option<Level> {
        let index = self.levels.binary_search_by_key(&of, |(resource, _)| *resource).ok()?;
        Some(self.levels[index].1)
    }
}

impl Entry for Pulse {
    fn at(&self) -> Ms {
        self.at
    }

    fn bytes(&self) -> usize {
        let workers: usize = self.lanes.iter().map(|(_, workers)| workers.len()).sum();
        256 + workers * size_of::<Activity>()
            + self.levels.capacity() * size_of::<(Resource, Level)>()
    }

    /// Keeps the worst of both, so that no stall fades with age.
    fn absorb(&mut self, mut later: Self) {
        for (runtime, workers) in &mut later.lanes {
            let both = workers.iter_mut().zip(self.workers(*runtime));
            both.for_each(|(now, before)| *now = (*now).max(*before));
        }
        for (resource, level) in &mut later.levels {
            *level = (*level).max(self.level(*resource).unwrap_or(*level));
        }
        later.severity = self.severity.into_iter().chain(later.severity).min();
        *self = Self { from: self.from, ..later };
    }
}
