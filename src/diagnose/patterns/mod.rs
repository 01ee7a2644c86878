//! The patterns: one pure function each, from a snapshot to what it shows.

mod carrier_deadlock;
mod cascade;
mod deadlock_risk;
mod dispatcher_deadlock;
mod driver_starved;
mod long_hold;
mod nested_checkout;
mod pool_saturated;
mod shutdown_blocked;
mod throttled;

use super::View;
use super::site::Place;
use super::wording::{self, details, grouped, longest, place_of};
use crate::findings::text::span;
use crate::findings::{Finding, Kind};
use crate::snapshot::{Pool, Runtime, Stall};

/// Causes come before what they cause.
const PATTERNS: [fn(&View) -> Vec<Diagnosis>; 10] = [
    nested_checkout::find,
    dispatcher_deadlock::find,
    carrier_deadlock::find,
    shutdown_blocked::find,
    cascade::find,
    driver_starved::find,
    deadlock_risk::find,
    pool_saturated::find,
    long_hold::find,
    throttled::find,
];

pub(super) struct Diagnosis {
    pub finding: Finding,
    /// The id of the finding that this one is a symptom of.
    pub cause: Option<String>,
    /// The stalls that it explains.
    pub stalls: Vec<u64>,
    /// The pools that it is about.
    pools: Vec<u32>,
}

impl Diagnosis {
    fn new(finding: Finding) -> Self {
        Self { finding, cause: None, stalls: Vec::new(), pools: Vec::new() }
    }

    fn in_runtime(mut self, runtime: &Runtime) -> Self {
        self.finding.id += &format!("/runtime {}", runtime.id);
        self.finding.runtime = Some(runtime.name.clone());
        self.finding.test = runtime.test;
        self
    }

    fn about_pool(mut self, pool: &Pool) -> Self {
        self.finding.id += &format!("/pool {}", pool.id);
        self.finding.pool = Some(pool.name.clone());
        self.pools.push(pool.id);
        self
    }

    /// The site, stack and label are those of the first of `stuck`, unless it has a site already.
    fn explaining(mut self, stuck: &[Stuck]) -> Self {
        self.stalls = stuck.iter().map(|stuck| stuck.stall.id).collect();
        self.finding.threads = wording::stuck_threads(stuck.iter().map(|stuck| stuck.stall));
        if let Some(Stuck { stall, place }) = stuck.first() {
            let known = self.finding.site.as_ref().map(|site| place.complete(site));
            self.finding.site = known.or_else(|| place.site.clone());
            self.finding.stack = place.frames().to_vec();
            self.finding.label = stall.label.clone();
        }
        self
    }
}

/// A finding that is going on. The pattern fills in the rest.
fn ongoing(kind: Kind) -> Finding {
    Finding { kind, ongoing: true, count: 1, id: kind.as_str().into(), ..Finding::default() }
}

/// A stalled thread, and where it is now.
#[derive(Clone)]
struct Stuck<'a> {
    stall: &'a Stall,
    place: Place,
}

impl Stuck<'_> {
    /// Lower is older. A job's id is exact where it is known; when it was first seen is not.
    fn seniority(&self) -> (Option<u64>, u64) {
        (self.stall.task, (self.stall.started_ms / 100.0) as u64)
    }
}

/// Grouped by what they are in, the largest group first and the oldest first within each.
fn by_place<'a>(view: &View, stalls: impl Iterator<Item = &'a Stall>) -> Vec<Vec<Stuck<'a>>> {
    let mut stalls: Vec<&Stall> = stalls.collect();
    stalls.sort_by(|one, two| one.started_ms.total_cmp(&two.started_ms).then(one.id.cmp(&two.id)));
    // Threads with one stack are in one place, which is then worked out once.
    let alike = grouped(stalls, |stall| {
        (
            stall.wait.as_ref().map(|wait| (wait.stack, &wait.syscall)).ok_or(stall.id),
            &stall.wrapped_at,
        )
    });
    let stuck = alike.into_iter().flat_map(|stalls| {
        let place = view.place_now(stalls[0]);
        stalls.into_iter().map(move |stall| Stuck { stall, place: place.clone() })
    });
    grouped(stuck, |stuck| (stuck.place.site.clone(), stuck.place.known))
}

/// `7 in a mutex at src/cache.rs:20, oldest 4.2 s`, for each group.
fn place_details(groups: &[Vec<Stuck>]) -> Vec<String> {
    details(groups, |group| {
        let (what, site) = (group[0].place.what(), place_of(group[0].place.site.as_ref()));
        let oldest = span(longest(group.iter().map(|stuck| stuck.stall.duration_ms())));
        format!("{} in {what} at {site}, oldest {oldest}", group.len())
    })
}

/// Everything that the snapshot shows, with one leading finding for each cause.
pub(super) fn diagnose(view: &View) -> Vec<Diagnosis> {
    let mut found: Vec<Diagnosis> = Vec::new();
    for mut next in PATTERNS.iter().flat_map(|pattern| pattern(view)) {
        let same_test =
            |lead: &&Diagnosis| lead.cause.is_none() && lead.finding.test == next.finding.test;
        let mut leads = found.iter().filter(same_test);
        if leads.clone().any(|lead| next.stalls.first().is_some_and(|id| lead.stalls.contains(id)))
        {
            continue;
        }
        let explains_pool = |lead: &&Diagnosis| {
            !lead.finding.chain.is_empty()
                && next.pools.iter().any(|pool| lead.pools.contains(pool))
        };
        next.cause = leads.find(explains_pool).map(|lead| lead.finding.id.clone());
        found.push(next);
    }
    found
}
