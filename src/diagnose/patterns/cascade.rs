//! One cause fills the blocking pool, and other work queues.
//!
//! A full pool alone is no finding: a batch of jobs that each do their own work is what it is for.

use super::{Diagnosis, Stuck, by_place, ongoing, place_details};
use crate::diagnose::View;
use crate::diagnose::waits::WaitKind;
use crate::diagnose::wording::{bulkhead_for, holder_details, place_of};
use crate::findings::text::{counted, span};
use crate::findings::{Confidence, Finding, Kind, Link};
use crate::snapshot::{Ms, Pool, Runtime};

const BACKED_UP_MS: Ms = 600.0;
/// Jobs that wait for nothing shared are a cause only if they are this slow.
const SLOW_JOB_MS: Ms = 1000.0;

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    let is_backed_up =
        |runtime: &&Runtime| runtime.blocking.backed_up_ms >= BACKED_UP_MS && !view.is_throttled();
    view.snapshot
        .runtimes
        .iter()
        .filter(is_backed_up)
        .filter_map(|runtime| in_runtime(view, runtime))
        .collect()
}

fn in_runtime(view: &View, runtime: &Runtime) -> Option<Diagnosis> {
    let snapshot = view.snapshot;
    let jobs = || snapshot.jobs(runtime.id);
    let groups = jobs().all(|job| view.is_named(job)).then(|| by_place(view, jobs()))?;
    let is_contended = |group: &&Vec<Stuck>| {
        use WaitKind::*;
        group[0].stall.checkout.is_some()
            || matches!(group[0].place.kind(), Some(Checkout | Lock | Condvar | Dns))
    };
    let is_slow = |group: &&Vec<Stuck>| {
        let median = group[group.len() / 2].stall;
        !median.is_busy() && median.duration_ms() >= SLOW_JOB_MS
    };
    let is_large =
        |share| move |group: &&Vec<Stuck>| group.len() * share >= runtime.blocking.busy as usize;
    let cause = (groups.iter().filter(is_large(4)).find(is_contended))
        .or_else(|| groups.iter().filter(is_large(2)).find(is_slow))?;
    // Where every queued job is known, and is one more of the same, no other work suffers.
    let is_same =
        |call: &&crate::snapshot::CallStats| cause[0].stall.wrapped_at.as_ref() == Some(&call.site);
    let same: u64 =
        snapshot.calls.iter().filter(is_same).fold(0, |sum, call| sum.saturating_add(call.queued));
    if !is_contended(&cause) && runtime.blocking.queued.is_some_and(|queued| same >= queued) {
        return None;
    }

    let pool = cause[0].stall.checkout.as_ref().and_then(|checkout| snapshot.pool(checkout.pool));
    let what = pool.map_or_else(
        || cause[0].place.what(),
        |pool| format!("a checkout of pool {:?}", pool.name),
    );
    let mut evidence = place_details(&groups);
    let mut stuck = cause.clone();
    let origin = match pool {
        Some(pool) => Some(slow_pool(pool, &mut evidence)),
        None => lock_holder(cause, &groups).map(|oldest| {
            let (what, site) = (oldest.place.what(), place_of(oldest.place.site.as_ref()));
            evidence.push(format!("the oldest job, in {what} at {site}, probably holds the lock"));
            stuck.push(oldest.clone());
            format!("the oldest job, at {site}")
        }),
    };
    let victims = victims(view, runtime, &mut evidence);

    let threads =
        format!("{} of {}", cause.len(), counted(runtime.blocking.busy, "blocking thread"));
    let mut chain: Vec<Link> =
        origin.into_iter().map(|origin| Link::new(origin, "holds up")).collect();
    chain.extend([Link::new(format!("{threads}, in {what}"), "crowd out"), Link::new(victims, "")]);
    let bulkhead =
        pool.map_or_else(|| "a Bulkhead of the size that they can use".into(), bulkhead_for);
    let finding = Finding {
        confidence: Confidence::confirmed_if(!view.attached),
        duration_ms: runtime.blocking.backed_up_ms,
        summary: format!(
            "{threads} of runtime {:?} are in {what}, and other work queues",
            runtime.name
        ),
        site: cause[0].stall.checkout.as_ref().map(|checkout| checkout.site.clone()),
        evidence,
        help: format!("keep these jobs from taking every thread: run them in {bulkhead}"),
        notes: vec!["a higher max_blocking_threads only makes room for more waiters".into()],
        chain,
        ..ongoing(Kind::BlockingPoolCascade)
    };
    let diagnosis = Diagnosis::new(finding).in_runtime(runtime).explaining(&stuck);
    Some(match pool {
        Some(pool) => diagnosis.about_pool(pool),
        None => diagnosis,
    })
}

fn slow_pool(pool: &Pool, evidence: &mut Vec<String>) -> String {
    let Pool { name, size, held, .. } = pool;
    if *held == 0 {
        evidence.push(format!(
            "pool {name:?} cannot connect: nobody holds any of its {size} connections"
        ));
        return format!("pool {name:?}, which cannot connect");
    }
    evidence.push(match &pool.load {
        Some(load) => format!(
            "pool {name:?} is slow: {size} connections held {} each serve at most {:.0} a second",
            span(load.hold.mean_ms),
            load.capacity_per_s(*size)
        ),
        None => format!("pool {name:?} is slow: {held} of its {size} connections are held, and none has come back"),
    });
    evidence.extend(holder_details(&pool.holders));
    format!("slow pool {name:?}")
}

/// A job that was there before all of those that wait for a lock, and is not waiting itself.
fn lock_holder<'a>(waiters: &[Stuck], groups: &'a [Vec<Stuck<'a>>]) -> Option<&'a Stuck<'a>> {
    let others =
        groups.iter().map(|group| &group[0]).filter(|job| job.place.site != waiters[0].place.site);
    let oldest = others.min_by_key(|job| job.seniority())?;
    let is_lock = waiters[0].place.kind() == Some(WaitKind::Lock);
    (is_lock && oldest.seniority() <= waiters[0].seniority()).then_some(oldest)
}

fn victims(view: &View, runtime: &Runtime, evidence: &mut Vec<String>) -> String {
    let Some(queued) = runtime.blocking.queued else {
        evidence.push(
            "no thread of the blocking pool is idle; its queue cannot be seen from outside".into(),
        );
        return "tokio::fs, DNS and every other blocking job".into();
    };
    let backed_up = span(runtime.blocking.backed_up_ms);
    evidence.push(format!(
        "{} queued, and the queue has not been empty for {backed_up}",
        counted(queued, "job")
    ));
    let known = view.snapshot.calls.iter().filter(|call| call.queued > 0).take(3);
    evidence
        .extend(known.map(|call| format!("  {} spawned at {}", call.queued, call.site.place())));
    format!("{}, and any use of tokio::fs or DNS", counted(queued, "queued job"))
}
