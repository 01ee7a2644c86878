//! An executor's threads wait in a pool checkout, and the holders need that executor.
//!
//! This follows the wait-for relation, and no timeout. Begin by supposing that every exhausted
//! pool, and every runtime whose workers all wait for one, is stuck. Clear each pool that has a
//! holder who can go on, and each runtime with a worker waiting for a cleared pool, until nothing
//! changes. What is left can never move.

use super::{Diagnosis, Stuck, by_place, ongoing, place_details};
use crate::diagnose::View;
use crate::diagnose::waits::WaitKind;
use crate::diagnose::wording::{all_workers, bulkhead_for, grouped, holder_details, shortest};
use crate::findings::text::counted;
use crate::findings::{Confidence, Finding, Kind, Link};
use crate::snapshot::{Holder, HolderState, Ms, Pool, Runtime, Snapshot, Stall};

/// Long enough for a thread that was woken to have shown it, so that the snapshot is of one state.
const SETTLED_MS: Ms = 20.0;
/// Where part of the cycle cannot be seen, it must also have stood still for this long.
pub(super) const STANDSTILL_MS: Ms = 1000.0;

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    let snapshot = view.snapshot;
    if snapshot.stalls.is_empty() {
        return Vec::new();
    }
    let stuck = stuck_runtimes(snapshot);
    // Runtimes that wait for one pool, as those of actix-web do, share one finding.
    let groups = grouped(stuck.iter().copied(), |runtime| {
        (snapshot.stuck_workers(runtime.id).filter_map(waited_pool).min(), runtime.test)
    });
    let of_workers = groups.iter().filter_map(|runtimes| of_workers(view, runtimes));
    let others = snapshot
        .runtimes
        .iter()
        .flat_map(|runtime| [untracked(view, runtime), of_blocking_pool(view, runtime)]);
    of_workers.chain(others.flatten()).collect()
}

fn waited_pool(stall: &Stall) -> Option<u32> {
    stall.checkout.as_ref().map(|checkout| checkout.pool)
}

fn stuck_runtimes(snapshot: &Snapshot) -> Vec<&Runtime> {
    let is_closed = |pool: &&Pool| {
        pool.is_exhausted() && pool.all_holders_known() && pool.quiet_ms >= SETTLED_MS
    };
    let mut pools: Vec<&Pool> = snapshot.pools.iter().filter(is_closed).collect();
    let mut runtimes: Vec<&Runtime> = snapshot.runtimes.iter().collect();
    loop {
        let before = (pools.len(), runtimes.len());
        let stuck_pools: Vec<u32> = pools.iter().map(|pool| pool.id).collect();
        let waits_forever =
            |stall: &Stall| waited_pool(stall).is_some_and(|pool| stuck_pools.contains(&pool));
        runtimes.retain(|runtime| {
            let waiting = snapshot.stuck_workers(runtime.id).filter(|stall| waits_forever(stall));
            runtime.workers() > 0 && waiting.count() == runtime.workers()
        });
        let is_stuck = |holder: &Holder| match holder.state {
            HolderState::Suspended | HolderState::HandedBack => {
                runtimes.iter().any(|runtime| holder.runtime == Some(runtime.id))
            }
            _ => {
                holder.wants_more_at.is_some()
                    || snapshot
                        .ongoing()
                        .any(|stall| stall.thread == holder.thread && waits_forever(stall))
            }
        };
        pools.retain(|pool| pool.holders.iter().all(is_stuck));
        if (pools.len(), runtimes.len()) == before {
            return runtimes;
        }
    }
}

fn of_workers(view: &View, runtimes: &[&Runtime]) -> Option<Diagnosis> {
    let snapshot = view.snapshot;
    let stalls = runtimes.iter().flat_map(|runtime| snapshot.stuck_workers(runtime.id));
    let groups = by_place(view, stalls);
    let stuck: Vec<Stuck> = groups.concat();
    let checkout = stuck.first()?.stall.checkout.as_ref()?;
    let pool = snapshot.pool(checkout.pool)?;
    let duration_ms = shortest(stuck.iter().map(|stuck| stuck.stall.duration_ms()));
    let is_certain = |holder: &Holder| {
        holder.state != HolderState::HandedBack && !pool.may_have_passed_on(holder)
    };
    let is_shown = pool.holders.iter().all(is_certain);
    if !is_shown && duration_ms.min(pool.quiet_ms) < STANDSTILL_MS {
        return None;
    }

    let (name, workers) = (&pool.name, stuck.len());
    let summary = match runtimes {
        [runtime] => format!("{} for pool {name:?}", all_workers(runtime, "wait")),
        _ => format!("all {workers} workers of {} runtimes wait for pool {name:?}", runtimes.len()),
    };
    let mut evidence = if groups.len() > 1 { place_details(&groups) } else { Vec::new() };
    evidence.push(match pool.held {
        1 => {
            "its only connection is held by a suspended task, which needs a worker to go on".into()
        }
        held => format!(
            "its {held} connections are held by suspended tasks, which need a worker to go on"
        ),
    });
    evidence.extend(holder_details(&pool.holders));
    let finding = Finding {
        confidence: Confidence::confirmed_if(is_shown),
        duration_ms,
        summary,
        site: Some(checkout.site.clone()),
        evidence,
        help: format!(
            "wait for the connection as a task: put {} in front of the pool",
            bulkhead_for(pool)
        ),
        notes: vec![format!(
            "more workers only postpone this; it returns at workers + {} requests at once",
            pool.size
        )],
        chain: cycle(
            &counted(workers, "worker"),
            &format!("pool {name:?}"),
            counted(pool.held, "suspended task"),
        ),
        ..ongoing(Kind::DispatcherDeadlock)
    };
    Some(Diagnosis::new(finding).in_runtime(runtimes[0]).about_pool(pool).explaining(&stuck))
}

fn cycle(threads: &str, pool: &str, holders: String) -> Vec<Link> {
    vec![
        Link::new(threads, "wait for"),
        Link::new(pool, "is held by"),
        Link::new(holders, "need one of"),
    ]
}

/// Nothing tracks the pool, but every worker's stack is in a checkout.
fn untracked(view: &View, runtime: &Runtime) -> Option<Diagnosis> {
    let stalls = || view.snapshot.stuck_workers(runtime.id);
    let still =
        stalls().filter(|stall| stall.checkout.is_none() && stall.still_ms() >= STANDSTILL_MS);
    if runtime.workers() == 0 || still.count() != runtime.workers() {
        return None;
    }
    let groups = by_place(view, stalls());
    // With no other task alive, the holders cannot be tasks.
    let has_other_tasks = view.attached || runtime.tasks > runtime.workers() as u64;
    if !has_other_tasks
        || groups.iter().any(|group| group[0].place.kind() != Some(WaitKind::Checkout))
    {
        return None;
    }
    let stuck = groups.concat();
    let linking = if view.attached { "link blockwatch and " } else { "" };
    let finding = Finding {
        confidence: Confidence::Suspected,
        duration_ms: shortest(stalls().map(Stall::duration_ms)),
        summary: format!("{} for a connection, and none has come back", all_workers(runtime, "wait")),
        evidence: place_details(&groups),
        help: "wait for the connection as a task: put a Bulkhead of the pool's size in front of the pool".into(),
        notes: vec![
            "it is a deadlock if tasks hold the connections across an await; a dead database looks the same".into(),
            format!("to see who holds them, {linking}build the pool with blockwatch::r2d2 or use a PoolTracker"),
        ],
        chain: cycle(&counted(stuck.len(), "worker"), "an r2d2 pool", "suspended tasks, probably".into()),
        ..ongoing(Kind::DispatcherDeadlock)
    };
    Some(Diagnosis::new(finding).in_runtime(runtime).explaining(&stuck))
}

/// Every blocking thread waits in the checkout, and the holders' next jobs are queued behind them.
fn of_blocking_pool(view: &View, runtime: &Runtime) -> Option<Diagnosis> {
    let jobs = || view.snapshot.jobs(runtime.id);
    let pool = view.snapshot.pool(waited_pool(jobs().next()?)?)?;
    let is_between_jobs =
        |holder: &Holder| matches!(holder.state, HolderState::Suspended | HolderState::HandedBack);
    let queued = runtime.blocking.queued?;
    let is_stuck = jobs().filter(|job| waited_pool(job) == Some(pool.id)).count() as u32
        >= runtime.blocking.limit?
        && pool.is_exhausted()
        && pool.holders.iter().all(is_between_jobs)
        && queued >= pool.held
        && pool.quiet_ms.min(runtime.blocking.backed_up_ms) >= STANDSTILL_MS;
    if !is_stuck {
        return None;
    }
    let stuck = by_place(view, jobs()).concat();
    let (threads, name) = (counted(stuck.len(), "blocking thread"), &pool.name);
    let mut evidence = vec![format!(
        "it is held by tasks that are between two blocking jobs, and {} queued behind the waiters",
        if queued == 1 { "1 job is".into() } else { format!("{queued} jobs are") }
    )];
    evidence.extend(holder_details(&pool.holders));
    let finding = Finding {
        // A connection that came out of a blocking job needs another to be used.
        confidence: Confidence::confirmed_if(
            pool.holders.iter().all(|h| h.state == HolderState::HandedBack),
        ),
        duration_ms: pool.quiet_ms.min(runtime.blocking.backed_up_ms),
        summary: format!("all {threads} of runtime {:?} wait for pool {name:?}", runtime.name),
        site: stuck[0].stall.checkout.as_ref().map(|checkout| checkout.site.clone()),
        evidence,
        help: format!(
            "keep each transaction on one thread: run it in {}.run(..)",
            bulkhead_for(pool)
        ),
        notes: vec!["a higher max_blocking_threads only postpones this".into()],
        chain: cycle(&threads, &format!("pool {name:?}"), counted(pool.held, "suspended task")),
        id: "dispatcher_deadlock/blocking".into(),
        ..ongoing(Kind::DispatcherDeadlock)
    };
    Some(Diagnosis::new(finding).in_runtime(runtime).about_pool(pool).explaining(&stuck))
}
