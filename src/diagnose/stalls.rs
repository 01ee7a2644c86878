//! `blocked_worker` and `busy_worker`: the finding for all the stalls at one site.

use super::site::Place;
use super::tally::{Key, Tally};
use super::waits::{self, WaitKind};
use super::wording::{self, bulkhead_for, grouped};
use crate::findings::text::{counted, span};
use crate::findings::{Caller, Confidence, Finding, Kind, SiteStats};
use crate::snapshot::{Durations, Ms, Seat, Stall, rounded};

const MAX_CALLERS: usize = 8;
/// A wait for another thread that has lasted this long may never end.
const HUNG_MS: Ms = 1000.0;

pub(super) fn site_stats(key: &Key, tally: &Tally) -> SiteStats {
    SiteStats {
        kind: tally.kind(),
        site: tally.site.clone(),
        caller: key.caller.clone(),
        label: tally.example.stall.label.clone(),
        durations: tally.durations.percentiles(),
        slept_ms: rounded(tally.slept_ms),
        computed_ms: rounded(tally.computed_ms),
        longest_poll_ms: rounded(tally.longest_poll_ms),
        longest_sleep_ms: tally.longest_sleep_ms,
        longest_computing_ms: tally.longest_computing_ms,
        finding: key.finding.clone(),
        stack: tally.stack.clone(),
        test: tally.example.test,
        pid: 0,
    }
}

/// `tallies` are those of one finding, one for each caller. There is at least one.
pub(super) fn finding(tallies: &[(&Key, &Tally)]) -> Finding {
    let outranks = |best: &(&Key, &Tally), next: &(&Key, &Tally)| {
        Tally::outranks(&next.1.example.stall, &best.1.example.stall)
    };
    let (key, worst) = *tallies
        .iter()
        .fold(&tallies[0], |best, next| if outranks(best, next) { next } else { best });
    let (example, stall) = (&worst.example, &worst.example.stall);
    let frames = worst.stack.as_ref().map_or(&[][..], |stack| &stack.frames);
    let known = worst
        .syscall
        .as_deref()
        .and_then(|syscall| waits::recognize(worst.stack.as_deref(), Some(syscall)));
    let place = Place {
        stack: worst.stack.clone(),
        syscall: worst.syscall.clone(),
        known,
        ..Place::default()
    };
    let mut durations = Durations::default();
    tallies.iter().for_each(|(_, tally)| durations.merge(&tally.durations));
    let durations = durations.percentiles();
    let ongoing: Vec<&Stall> = tallies.iter().flat_map(|(_, tally)| &tally.ongoing).collect();

    let mut finding = Finding {
        kind: worst.kind(),
        confidence: Confidence::confirmed_if(
            !stall.unproven && (!stall.inferred || stall.wrapped_at.is_some()),
        ),
        ongoing: !ongoing.is_empty(),
        duration_ms: rounded(stall.duration_ms()),
        count: durations.count,
        summary: summary(worst, &place, &ongoing),
        site: worst.site.clone(),
        id: key.finding.clone(),
        started_ms: wording::longest(tallies.iter().map(|(_, tally)| tally.started_ms)),
        runtime: Some(example.runtime.clone()),
        pool: example.pool.as_ref().map(|pool| pool.name.clone()),
        label: stall.label.clone(),
        threads: match ongoing.is_empty() {
            true => vec![wording::stuck_thread(
                stall,
                worst.syscall.clone().filter(|_| !stall.is_busy()),
            )],
            false => wording::stuck_threads(ongoing.iter().copied()),
        },
        callers: callers(tallies),
        stack: frames.to_vec(),
        test: example.test,
        evidence: vec![thread_line(stall, &place)],
        ..Finding::default()
    };
    if durations.count > 1 {
        let total = span(tallies.iter().map(|(_, tally)| tally.total_ms()).sum());
        let [median, p99, longest] =
            [durations.p50_ms, durations.p99_ms, durations.max_ms].map(span);
        finding.evidence.push(format!(
            "{} times, {total} in all: median {median}, p99 {p99}, longest {longest}",
            durations.count
        ));
    }
    if finding.callers.len() > 1 {
        let line = |from: &Caller| {
            format!("  {} from {}, {} in all", from.count, from.site, span(from.total_ms))
        };
        finding.evidence.extend(finding.callers.iter().take(4).map(line).collect::<Vec<_>>());
    }
    explain(&mut finding, worst, &place);
    finding
}

fn callers(tallies: &[(&Key, &Tally)]) -> Vec<Caller> {
    let caller = |group: Vec<&(&Key, &Tally)>| {
        Some(Caller {
            site: group[0].0.caller.clone()?,
            count: group
                .iter()
                .fold(0, |sum, (_, tally)| sum.saturating_add(tally.durations.percentiles().count)),
            total_ms: rounded(group.iter().map(|(_, tally)| tally.total_ms()).sum()),
        })
    };
    let mut callers: Vec<Caller> =
        grouped(tallies, |(key, _)| &key.caller).into_iter().filter_map(caller).collect();
    callers.sort_by(|one, two| two.total_ms.total_cmp(&one.total_ms));
    callers.truncate(MAX_CALLERS);
    callers
}

fn summary(worst: &Tally, place: &Place, ongoing: &[&Stall]) -> String {
    let (example, stall) = (&worst.example, &worst.example.stall);
    let stuck = ongoing
        .iter()
        .filter(|other| other.runtime == stall.runtime && other.seat != Seat::Body)
        .count();
    let runtime = format!("runtime {:?}", example.runtime);
    let (who, is) = match (stall.seat, stuck) {
        (Seat::Body, _) => ("the test's body".into(), if stall.ended { "was" } else { "is" }),
        (_, 0) => (format!("a worker of {runtime}"), "was"),
        (_, 1) => (format!("1 of {} of {runtime}", counted(example.workers, "worker")), "is"),
        _ => (format!("{stuck} of {} workers of {runtime}", example.workers), "are"),
    };
    let doing = match &example.pool {
        _ if stall.is_busy() => "computing without yielding".into(),
        _ if stall.inferred => "stuck in one poll".into(),
        Some(pool) => format!("asleep in a checkout of pool {:?}", pool.name),
        None => format!("asleep in {}", place.what()),
    };
    let label = stall.label.as_ref().map(|label| format!(", in {label:?}")).unwrap_or_default();
    format!("{who} {is} {doing}{label}")
}

fn thread_line(stall: &Stall, place: &Place) -> String {
    let mut parts = Vec::new();
    if let Seat::Worker(index) = stall.seat {
        parts.push(format!("worker {index}"));
    }
    parts.extend(
        (stall.thread != 0).then(|| format!("thread {:?} ({})", stall.thread_name, stall.thread)),
    );
    parts.extend(stall.task.map(|task| format!("task {task}")));
    let (slept, computed) = (span(stall.slept_ms), span(stall.computed_ms));
    let syscall = place.syscall.as_deref().unwrap_or("a system call");
    let time = match (stall.slept_ms >= 1.0, stall.computed_ms >= 1.0) {
        _ if stall.inferred => format!("no progress for {}", span(stall.duration_ms())),
        (true, true) => format!("{slept} asleep and {computed} on a CPU"),
        _ if stall.is_busy() => format!("{computed} on a CPU"),
        _ => format!("{slept} asleep in {syscall}"),
    };
    format!("{}: {time}", parts.join(", "))
}

/// Adds what the stack and the circumstances say, and the fix that follows from that.
fn explain(finding: &mut Finding, worst: &Tally, place: &Place) {
    let (example, stall) = (&worst.example, &worst.example.stall);
    let around = waits::enclosing(
        place.frames(),
        &[WaitKind::Validation, WaitKind::Executor, WaitKind::Destructor],
    )
    .filter(|around| place.known != Some(around))
    // Drivers are built on executors, and computing code drops things as it goes.
    .filter(|around| match around.kind {
        WaitKind::Executor => place.kind() != Some(WaitKind::Socket),
        _ => !stall.is_busy(),
    });
    finding.evidence.extend(around.map(|around| format!("it is inside {}", around.what)));
    finding.evidence.extend(example.pool.iter().flat_map(wording::pool_state));

    let kind = around.map(|around| around.kind).or(place.kind());
    finding.help = match (kind, &example.pool) {
        (Some(WaitKind::Validation), _) => WaitKind::Validation.fix().into(),
        (_, Some(pool)) => format!("run the checkout and the query in {}.run(..)", bulkhead_for(pool)),
        (Some(kind), None) => kind.fix().into(),
        _ if finding.kind == Kind::BusyWorker => {
            "move the work into spawn_blocking, or call tokio::task::yield_now().await between its pieces".into()
        }
        _ => "move the call into spawn_blocking, or use an async counterpart".into(),
    };

    let is_hung =
        stall.wait.as_ref().is_some_and(|wait| wait.is_futex() && wait.still_ms >= HUNG_MS);
    if stall.strands_task {
        finding.evidence.push(
            "a task that it spawned or woke is stranded on this worker, in the LIFO slot, which no other worker can steal from".into(),
        );
        if place.syscall.as_deref() == Some("futex") {
            finding.notes.push("if this waits for the stranded task, it will wait for ever".into());
        }
    } else if is_hung && kind == Some(WaitKind::Lock) {
        finding.notes.push("if the lock's holder is this same task, such as a future joined with this one, it will wait for ever".into());
    }
    if example.driver_unpolled {
        finding.notes.push("meanwhile no worker polls timers or I/O: this one was doing that, and the others sleep".into());
    }
    if stall.inferred && stall.wrapped_at.is_none() && stall.thread == 0 {
        finding.notes.push("on this system only wrapped code has a line: use blockwatch::named or blockwatch::blocking".into());
    }
}
