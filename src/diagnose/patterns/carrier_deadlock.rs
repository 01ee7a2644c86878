//! An executor's threads are all pinned in a synchronous wait for some other thread.
//!
//! Rust's locks do not record their owner. But a wait without a timeout can be ended only by a
//! thread that runs, so if no thread in the process can run, it is a deadlock.

use super::dispatcher_deadlock::STANDSTILL_MS;
use super::{Diagnosis, Stuck, by_place, ongoing, place_details};
use crate::diagnose::View;
use crate::diagnose::waits::WaitKind;
use crate::diagnose::wording::{all_workers, shortest};
use crate::findings::text::counted;
use crate::findings::{Confidence, Finding, Kind, Link};
use crate::snapshot::{Ms, Runtime, Stall};

const PROVEN_MS: Ms = 150.0;
/// One worker in one long wait is usually just that, so it is given longer.
const LONE_WORKER_MS: Ms = 10_000.0;

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    let in_runtime = |runtime| [of_workers(view, runtime), of_blocking_pool(view, runtime)];
    view.snapshot.runtimes.iter().flat_map(in_runtime).flatten().collect()
}

fn is_pinned(view: &View, stall: &Stall) -> bool {
    stall.wait.as_ref().is_some_and(|wait| wait.is_futex())
        && stall.checkout.is_none()
        && view.is_named(stall)
}

fn of_workers(view: &View, runtime: &Runtime) -> Option<Diagnosis> {
    let stalls = || view.snapshot.stuck_workers(runtime.id);
    if runtime.workers() == 0
        || stalls().filter(|stall| is_pinned(view, stall)).count() != runtime.workers()
    {
        return None;
    }
    let still_ms = shortest(stalls().map(Stall::still_ms));
    let lively = view.snapshot.bystanders.as_ref().map(|others| others.lively);
    let has_timeout = stalls().any(|stall| stall.wait.as_ref().is_some_and(|wait| wait.timed));
    let is_shown = lively == Some(0) && !has_timeout && !view.attached;
    let needed = match runtime.workers() {
        _ if is_shown => PROVEN_MS,
        1 => LONE_WORKER_MS,
        _ => STANDSTILL_MS,
    };
    let groups = (still_ms >= needed).then(|| by_place(view, stalls()))?;
    // These wait for something outside the executor.
    let is_outside = |group: &Vec<Stuck>| {
        use WaitKind::*;
        matches!(
            group[0].place.kind(),
            Some(Checkout | Socket | Dns | Output | Input | Incidental | Shutdown)
        )
    };
    if groups.iter().any(is_outside) {
        return None;
    }

    let stuck = groups.concat();
    let what = stuck[0].place.what();
    let mut evidence = place_details(&groups);
    let objects: Vec<u64> =
        stalls().filter_map(|stall| Some(stall.wait.as_ref()?.object)).collect();
    let is_one_lock = groups.len() == 1 && stuck[0].place.kind() == Some(WaitKind::Lock);
    if objects.len() > 1 && objects.iter().all(|&object| object == objects[0]) {
        let kind = if is_one_lock { "lock" } else { "object" };
        evidence.push(format!("all wait on one {kind}, at address {:#x}", objects[0]));
    } else if objects.len() > 1 && is_one_lock {
        // parking_lot parks each thread on a word of its own, so the addresses say nothing.
        evidence.push("all wait on one lock, going by their stacks".into());
    }
    evidence.push(match lively {
        Some(0) => {
            "no other thread in the process can run, so only a suspended task could end the wait"
                .into()
        }
        Some(others) => {
            format!("{} could still end the wait, but none has", counted(others, "other thread"))
        }
        None => "none of them has run since".into(),
    });
    let help = match stuck[0].place.kind() {
        Some(kind @ (WaitKind::Executor | WaitKind::Channel | WaitKind::Join)) => kind.fix().into(),
        _ => "let tasks wait before they get here: put a Bulkhead in front of the call, of the size that it admits (1 for a lock)".to_owned(),
    };
    let finding = Finding {
        confidence: Confidence::confirmed_if(is_shown),
        duration_ms: still_ms,
        summary: format!(
            "{} pinned, so whichever task holds what they want cannot run",
            all_workers(runtime, "stay")
        ),
        evidence,
        help,
        notes: vec!["more workers only postpone this".into()],
        chain: vec![
            Link::new(counted(stuck.len(), "worker"), "wait in"),
            Link::new(what, "can be ended by"),
            Link::new("a suspended task", "needs one of"),
        ],
        ..ongoing(Kind::CarrierDeadlock)
    };
    Some(Diagnosis::new(finding).in_runtime(runtime).explaining(&stuck))
}

/// Every blocking thread waits for a result, and the jobs that would give one are queued.
fn of_blocking_pool(view: &View, runtime: &Runtime) -> Option<Diagnosis> {
    let (limit, queued) = (runtime.blocking.limit?, runtime.blocking.queued?);
    let jobs = || view.snapshot.jobs(runtime.id);
    if queued < u64::from(limit)
        || (jobs().filter(|job| is_pinned(view, job)).count() as u32) < limit
    {
        return None;
    }
    let still_ms = shortest(jobs().map(Stall::still_ms));
    let groups = (still_ms >= STANDSTILL_MS / 2.0).then(|| by_place(view, jobs()))?;
    let awaits_result = |group: &Vec<Stuck>| {
        matches!(group[0].place.kind(), Some(WaitKind::Executor | WaitKind::Channel))
    };
    if !groups.iter().all(awaits_result) {
        return None;
    }

    let stuck = groups.concat();
    let threads = counted(stuck.len(), "blocking thread");
    let inner = view.snapshot.calls.iter().find(|call| call.queued_by_jobs >= u64::from(limit));
    let mut evidence = place_details(&groups);
    evidence.push(match inner {
        Some(call) => format!(
            "the {} jobs that they spawned at {} are queued behind them",
            call.queued_by_jobs,
            call.site.place()
        ),
        None => format!(
            "{} queued behind them, enough for each to be waiting for one",
            counted(queued, "job")
        ),
    });
    let finding = Finding {
        confidence: Confidence::confirmed_if(inner.is_some()),
        duration_ms: still_ms,
        summary: format!("all {threads} of runtime {:?} wait for work that needs the blocking pool", runtime.name),
        evidence,
        help: "do the inner work in the same job, or run the outer jobs in a Bulkhead, which has threads of its own".into(),
        notes: vec!["tokio::fs and name lookups are blocking jobs too".into()],
        chain: vec![Link::new(threads, "wait for"), Link::new(counted(queued, "queued job"), "need one of")],
        id: "carrier_deadlock/blocking".into(),
        ..ongoing(Kind::CarrierDeadlock)
    };
    Some(Diagnosis::new(finding).in_runtime(runtime).explaining(&stuck))
}
