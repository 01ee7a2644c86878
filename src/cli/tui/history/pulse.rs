//! The few bytes of a snapshot that lanes and charts are drawn from.

use super::Moment;
use super::series::Entry;
use crate::findings::Severity;
use crate::snapshot::{Ms, Pool, Runtime, Seat, Stall};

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

pub struct Pulse {
    pub from: Ms,
    pub at: Ms,
    pub severity: Option<Severity>,
    /// For each runtime, what each of its workers did.
    lanes: Vec<(u64, Vec<Activity>)>,
    /// Percentages, sorted by resource.
    levels: Vec<(Resource, u8)>,
}

pub fn workers_level(runtime: &Runtime) -> u8 {
    let awake: u64 = runtime.busy.iter().map(|&percent| u64::from(percent)).sum();
    percent(awake, runtime.workers() as u64 * 100)
}

pub fn blocking_level(runtime: &Runtime) -> u8 {
    const TOKIOS_DEFAULT: u32 = 512;
    percent(runtime.blocking.busy.into(), runtime.blocking.limit.unwrap_or(TOKIOS_DEFAULT).into())
}

pub fn pool_level(pool: &Pool) -> u8 {
    percent(pool.held, pool.size)
}

fn percent(part: u64, whole: u64) -> u8 {
    (part as f64 * 100.0 / whole.max(1) as f64).round().min(100.0) as u8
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
            levels.push((Resource::Workers(runtime.id), workers_level(runtime)));
            levels.push((Resource::BlockingPool(runtime.id), blocking_level(runtime)));
        }
        levels
            .extend(snapshot.pools.iter().map(|pool| (Resource::Pool(pool.id), pool_level(pool))));
        levels.sort_unstable();
        let from = previous.unwrap_or(moment.at - 1.0).max(moment.at - LONGEST_MS);
        Self { from, at: moment.at, severity: moment.severity(), lanes, levels }
    }

    pub fn workers(&self, runtime: u64) -> &[Activity] {
        self.lanes.iter().find(|(id, _)| *id == runtime).map_or(&[], |(_, workers)| workers)
    }

    pub fn level(&self, of: Resource) -> Option<u8> {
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
        256 + workers * size_of::<Activity>() + self.levels.capacity() * size_of::<(Resource, u8)>()
    }

    /// Keeps the worst of both, so that no stall fades with age.
    fn absorb(&mut self, mut later: Self) {
        for (runtime, workers) in &mut later.lanes {
            let both = workers.iter_mut().zip(self.workers(*runtime));
            both.for_each(|(now, before)| *now = (*now).max(*before));
        }
        for (resource, level) in &mut later.levels {
            *level = (*level).max(self.level(*resource).unwrap_or(0));
        }
        later.severity = self.severity.into_iter().chain(later.severity).min();
        *self = Self { from: self.from, ..later };
    }
}
