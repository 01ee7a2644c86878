//! A pool runs past its knee, or waiters pile up.

use super::{Diagnosis, ongoing};
use crate::diagnose::View;
use crate::diagnose::wording::{grouped, holder_details};
use crate::findings::text::span;
use crate::findings::{Finding, Kind};
use crate::snapshot::{Load, Ms, Pool};

const SUSTAINED_MS: Ms = 1000.0;
/// Queueing costs about a hold. Below this, waits are brief however busy the pool is.
const MATERIAL_MS: Ms = 10.0;

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    let judged = view.snapshot.pools.iter().filter(|pool| !pool.bulkhead && !view.is_throttled());
    judged.filter_map(|pool| saturation(view, pool)).collect()
}

fn saturation(view: &View, pool: &Pool) -> Option<Diagnosis> {
    let is_material = |load: &&Load| load.hold.p50_ms.max(load.wait.p50_ms / 5.0) >= MATERIAL_MS;
    let past_knee = pool.load.as_ref().filter(is_material).filter(|load| {
        load.span_ms >= SUSTAINED_MS
            && load.hold.count / 2 >= pool.size
            && load.utilization(pool.size) >= Load::KNEE
            // Behind a bulkhead, a full pool is the point: the queue is where it does no harm.
            && (pool.uses.is_empty() || pool.uses.iter().any(|seen| seen.ungated))
            // One user of a lock keeps it busy without anyone waiting.
            && (pool.size > 1 || pool.waiting > 0)
    });
    let is_piling_up = pool.is_exhausted()
        && pool.waiting >= pool.size.max(2)
        && pool.queue_ms >= SUSTAINED_MS
        && pool
            .load
            .as_ref()
            .is_none_or(|load| is_material(&load) || pool.quiet_ms >= SUSTAINED_MS);
    if past_knee.is_none() && !is_piling_up {
        return None;
    }

    let Pool { name, size, waiting, .. } = pool;
    let mut evidence = Vec::new();
    let summary = match past_knee {
        Some(load) => format!(
            "pool {name:?} runs at {:.0}% of its capacity, and queues grow from 75%",
            load.utilization(*size) * 100.0
        ),
        None => format!("pool {name:?} is empty, and {waiting} checkouts are waiting"),
    };
    if let Some(load) = &pool.load {
        let (hold, capacity) = (span(load.hold.mean_ms), load.capacity_per_s(*size));
        evidence.push(format!(
            "{size} held {hold} each serve at most {capacity:.0} a second; {:.0} arrive",
            load.arrivals_per_s
        ));
        evidence.push(format!(
            "{waiting} wait now; waits are {} at the median and {} at p99",
            span(load.wait.p50_ms),
            span(load.wait.p99_ms)
        ));
    }
    evidence.extend(holder_details(&pool.holders));

    // The site is whoever keeps the connections, not whoever waits for them.
    let by_site = grouped(&pool.holders, |holder| &holder.site);
    let by_label = grouped(by_site.first().into_iter().flatten(), |holder| &holder.label);
    let most = by_label.first().map(|group| group[0]);
    let holding = most.map(|holder| (&holder.site, holder.runtime));
    let by_time = pool.uses.iter().max_by(|one, two| one.held_ms.total_cmp(&two.held_ms));
    let blamed = holding.or(by_time.map(|seen| (&seen.site, seen.runtime)));
    let enough =
        past_knee.map(|load| (*size as f64 * load.utilization(*size) / Load::KNEE).floor() + 1.0);
    let grow =
        enough.map_or_else(|| "grow the pool".into(), |size| format!("grow the pool to {size:.0}"));
    let finding = Finding {
        duration_ms: pool.queue_ms.max(past_knee.map_or(0.0, |load| load.span_ms)),
        summary,
        site: blamed.map(|(site, _)| site.clone()),
        label: most.and_then(|holder| holder.label.clone()),
        evidence,
        help: format!(
            "hold connections for less time, or {grow} if what is behind it can take that"
        ),
        test: view.test(blamed.and_then(|(_, runtime)| runtime)),
        ..ongoing(Kind::PoolSaturated)
    };
    Some(Diagnosis::new(finding).about_pool(pool))
}
