//! A pool's arithmetic, and its worst waits and holds for as long as it has been watched.

use super::View;
use crate::findings::{PoolSite, PoolStats};
use crate::snapshot::{Frame, Load, Ms, Pool, TestScope, rounded};

const MAX_SITES: usize = 256;
/// A hold in progress is timed by the wall clock, so it counts only once that cannot matter.
const UNRETURNED_MS: Ms = 1000.0;

pub(super) fn update(stats: &mut PoolStats, view: &View, pool: &Pool) {
    let load = pool.load.as_ref();
    let capacity = load.map(|load| load.capacity_per_s(pool.size));
    let arrivals = load.map_or(0.0, |load| load.arrivals_per_s);
    *stats = PoolStats {
        name: if stats.name == pool.name {
            std::mem::take(&mut stats.name)
        } else {
            pool.name.clone()
        },
        size: pool.size,
        bulkhead: pool.bulkhead,
        held: pool.held,
        waiting: pool.waiting,
        checkouts: pool.checkouts,
        failures: pool.failures,
        cancellations: pool.cancellations,
        arrivals_per_s: arrivals,
        capacity_per_s: capacity.map(rounded),
        utilization: load.map(|load| rounded(load.utilization(pool.size))),
        headroom_per_s: capacity.map(|capacity| rounded(capacity * Load::KNEE - arrivals)),
        wait: load.map(|load| load.wait.clone()).unwrap_or_default(),
        hold: load.map(|load| load.hold.clone()).unwrap_or_default(),
        sites: std::mem::take(&mut stats.sites),
    };
    // What a runtime did was noted while it was there, when it was known whose test it is.
    let is_present =
        |runtime: Option<u64>| runtime.is_none_or(|id| view.snapshot.runtime(id).is_some());
    for seen in pool.uses.iter().filter(|seen| is_present(seen.runtime)) {
        note(
            &mut stats.sites,
            &seen.site,
            view.test(seen.runtime),
            seen.longest_wait_ms,
            seen.longest_hold_ms,
        );
    }
    for holder in pool.holders.iter().filter(|holder| holder.age_ms >= UNRETURNED_MS) {
        note(&mut stats.sites, &holder.site, view.test(holder.runtime), 0.0, holder.age_ms);
    }
}

fn note(sites: &mut Vec<PoolSite>, site: &Frame, test: Option<TestScope>, wait: Ms, hold: Ms) {
    match sites.iter_mut().find(|known| (&known.site, known.test) == (site, test)) {
        Some(known) => {
            known.longest_wait_ms = known.longest_wait_ms.max(wait);
            known.longest_hold_ms = known.longest_hold_ms.max(hold);
        }
        None => {
            if sites.len() >= MAX_SITES {
                sites.remove(0);
            }
            sites.push(PoolSite {
                site: site.clone(),
                longest_wait_ms: wait,
                longest_hold_ms: hold,
                test,
            });
        }
    }
}
