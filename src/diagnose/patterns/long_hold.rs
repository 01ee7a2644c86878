//! A connection is held far too long, or leaked. The finding is withdrawn if it comes back.

use super::{Diagnosis, ongoing};
use crate::diagnose::View;
use crate::diagnose::wording::{grouped, holder_details};
use crate::findings::text::span;
use crate::findings::{Finding, Kind};
use crate::snapshot::{Holder, Pool};

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    // A bulkhead's turn may rightly last as long as its job does, until someone waits for one.
    let judged = view.snapshot.pools.iter().filter(|pool| !pool.bulkhead || pool.waiting > 0);
    let in_pool = |pool| {
        let old = overdue(pool).filter(|_| !view.is_throttled());
        grouped(old, |holder| &holder.site)
            .into_iter()
            .map(move |holders| long_hold(view, pool, &holders))
    };
    judged.flat_map(in_pool).collect()
}

fn overdue(pool: &Pool) -> impl Iterator<Item = &Holder> {
    pool.holders.iter().filter(|holder| holder.age_ms >= pool.long_hold_ms)
}

fn long_hold(view: &View, pool: &Pool, holders: &[&Holder]) -> Diagnosis {
    let oldest = holders[0];
    let mut evidence = holder_details(holders.iter().copied());
    evidence.extend(
        pool.load
            .as_ref()
            .map(|load| format!("other holds last {} at the median", span(load.hold.p50_ms))),
    );
    let finding = Finding {
        duration_ms: oldest.age_ms,
        summary: format!(
            "{} of the {} in pool {:?} {} not come back within {}",
            holders.len(),
            pool.size,
            pool.name,
            if holders.len() == 1 { "has" } else { "have" },
            span(pool.long_hold_ms)
        ),
        site: Some(oldest.site.clone()),
        label: oldest.label.clone(),
        evidence,
        help: "return the connection before slow work, and look for a place where it is stored or forgotten".into(),
        notes: vec!["if holds this long are meant, raise the limit with PoolTracker::long_hold".into()],
        test: view.test(oldest.runtime),
        id: format!("long_hold/{}", oldest.site.place()),
        ..ongoing(Kind::LongHold)
    };
    Diagnosis::new(finding).about_pool(pool)
}
