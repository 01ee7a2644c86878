//! No hang yet, but both halves of a dispatcher deadlock have been seen.
//!
//! With W workers and P connections: P requests take the connections and suspend, and W more
//! block the workers in the checkout.

use super::{Diagnosis, ongoing};
use crate::diagnose::View;
use crate::diagnose::wording::bulkhead_for;
use crate::findings::text::counted;
use crate::findings::{Finding, Kind};
use crate::snapshot::{Pool, Runtime};

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    let in_pool = |pool| {
        let found = view.snapshot.runtimes.iter().filter_map(move |runtime| risk(pool, runtime));
        // A service with a runtime for each core has one fault, not one for each.
        let mut scopes = Vec::new();
        found.filter(move |risk| {
            !scopes.contains(&risk.finding.test) && {
                scopes.push(risk.finding.test);
                true
            }
        })
    };
    view.snapshot.pools.iter().flat_map(in_pool).collect()
}

fn risk(pool: &Pool, runtime: &Runtime) -> Option<Diagnosis> {
    let uses = || pool.uses.iter().filter(|seen| seen.runtime == Some(runtime.id));
    let both = uses().find(|seen| seen.blocks_worker && seen.spans_await);
    let blocks = both.or_else(|| uses().find(|seen| seen.blocks_worker))?;
    let spans = both.or_else(|| uses().find(|seen| seen.spans_await))?;
    let hangs_at = pool.size.saturating_add(runtime.workers() as u64);
    let finding = Finding {
        summary: format!("this hangs at {hangs_at} requests at once"),
        site: Some(blocks.site.clone()),
        evidence: vec![
            format!(
                "pool {:?} is checked out synchronously on a worker, at {}",
                pool.name,
                blocks.site.place()
            ),
            format!("a connection taken at {} was held across an await", spans.site.place()),
            format!(
                "{} can take every connection and suspend, and {} more block the {} of runtime {:?}",
                counted(pool.size, "request"),
                runtime.workers(),
                counted(runtime.workers(), "worker"),
                runtime.name
            ),
        ],
        help: format!(
            "wait for the connection as a task: put {} in front of the pool",
            bulkhead_for(pool)
        ),
        hangs_at: Some(hangs_at),
        ..ongoing(Kind::DeadlockRisk)
    };
    Some(Diagnosis::new(finding).in_runtime(runtime).about_pool(pool))
}
