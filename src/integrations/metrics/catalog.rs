//! The metrics, and how each is read from a report.

use std::time::Duration;

use super::series::Shape::{Counter, Max, Sum};
use super::series::{Labels, Metric, Sample};
use crate::findings::{Confidence, Finding, Kind, PoolStats, Report, RuntimeStats, SiteStats};
use crate::snapshot::{Frame, Percentiles};

/// A metric, and its value for one subject, where that is known.
type Column<T> = (Metric, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const RUNTIME: &[Column<RuntimeStats>] = &[
    (Metric("blockwatch_workers", Sum, "Worker threads."),
        |runtime| Some(runtime.workers as f64)),
    (Metric("blockwatch_workers_stuck", Sum, "Workers that are past the threshold in one poll."),
        |runtime| Some(runtime.stuck_workers as f64)),
    (Metric("blockwatch_workers_busy_ratio", Max, "The share of the time that the workers are awake."),
        |runtime| Some(runtime.busy)),
    (Metric("blockwatch_tasks", Sum, "Tasks alive."),
        |runtime| Some(runtime.tasks as f64)),
    (Metric("blockwatch_tasks_queued", Sum, "Tasks in the global queue."),
        |runtime| Some(runtime.queued_tasks as f64)),
    (Metric("blockwatch_blocking_threads_busy", Sum, "Threads of the blocking pool that run a job."),
        |runtime| Some(runtime.blocking_busy.into())),
    (Metric("blockwatch_blocking_threads_limit", Sum, "The runtime's max_blocking_threads."),
        |runtime| runtime.blocking_limit.map(f64::from)),
    (Metric("blockwatch_blocking_jobs_queued", Sum, "Jobs that wait for a blocking thread."),
        |runtime| runtime.blocking_queued.map(|jobs| jobs as f64)),
];

#[rustfmt::skip]
const POOL: &[Column<PoolStats>] = &[
    (Metric("blockwatch_pool_size", Sum, "The most that the pool gives out at once."),
        |pool| Some(pool.size as f64)),
    (Metric("blockwatch_pool_held", Sum, "Taken and not yet returned."),
        |pool| Some(pool.held as f64)),
    (Metric("blockwatch_pool_waiting", Sum, "Checkouts in progress."),
        |pool| Some(pool.waiting as f64)),
    (Metric("blockwatch_pool_utilization_ratio", Max, "Arrivals over capacity. Queues grow from 0.75."),
        |pool| pool.utilization),
    (Metric("blockwatch_pool_checkouts_total", Counter, "Checkouts that succeeded."),
        |pool| Some(pool.checkouts as f64)),
    (Metric("blockwatch_pool_failures_total", Counter, "Checkouts that failed."),
        |pool| Some(pool.failures as f64)),
    (Metric("blockwatch_pool_cancellations_total", Counter, "Checkouts that were dropped midway."),
        |pool| Some(pool.cancellations as f64)),
];

const WAIT: Metric = Metric("blockwatch_pool_wait_seconds", Max, "Time from asking to getting.");
const HOLD: Metric = Metric("blockwatch_pool_hold_seconds", Max, "Time from getting to returning.");

#[rustfmt::skip]
const STALLS: &[Column<SiteStats>] = &[
    (Metric("blockwatch_stalls_total", Counter, "Polls that slept or computed past the threshold."),
        |site| Some(site.durations.count as f64)),
    (Metric("blockwatch_stalled_milliseconds_total", Counter, "The time that those polls took."),
        |site| Some(site.total_ms())),
];

const FINDINGS: Metric = Metric("blockwatch_findings", Sum, "Leading findings that are going on.");
const DURATION: Metric =
    Metric("blockwatch_finding_duration_seconds", Max, "How long a finding has been going on.");
const DEADLOCK: Metric =
    Metric("blockwatch_deadlock_duration_seconds", Max, "How long a deadlock has been going on.");
const UPDATED: Metric =
    Metric("blockwatch_updated_timestamp_seconds", Max, "When these metrics were last updated.");

/// `now` is counted from the Unix epoch.
pub(super) fn samples(report: &Report, now: Duration) -> Vec<Sample> {
    let mut samples =
        vec![Sample { metric: UPDATED, labels: Vec::new(), value: now.as_secs_f64() }];
    for runtime in &report.runtimes {
        samples.extend(row(RUNTIME, runtime, vec![("runtime", runtime.name.clone())]));
    }
    for pool in &report.pools {
        let kind = if pool.bulkhead { "bulkhead" } else { "pool" };
        let labels = vec![("pool", pool.name.clone()), ("type", kind.into())];
        samples.extend(percentiles(WAIT, &pool.wait, &labels));
        samples.extend(percentiles(HOLD, &pool.hold, &labels));
        samples.extend(row(POOL, pool, labels));
    }
    for site in &report.sites {
        samples.extend(row(STALLS, site, place(site.kind, &site.site, &site.label)));
    }
    samples.extend(report.findings.iter().filter(|finding| finding.ongoing).flat_map(of_finding));
    samples
}

fn row<T>(columns: &[Column<T>], subject: &T, labels: Labels) -> impl Iterator<Item = Sample> {
    columns.iter().filter_map(move |&(metric, read)| {
        Some(Sample { metric, value: read(subject)?, labels: labels.clone() })
    })
}

fn percentiles(metric: Metric, times: &Percentiles, labels: &Labels) -> [Sample; 2] {
    [("50", times.p50_ms), ("99", times.p99_ms)].map(|(percentile, ms)| {
        let labels = labels.iter().cloned().chain([("percentile", percentile.into())]).collect();
        Sample { metric, labels, value: ms / 1000.0 }
    })
}

fn place(kind: Kind, site: &Option<Frame>, label: &Option<String>) -> Labels {
    vec![
        ("kind", kind.as_str().into()),
        ("site", site.as_ref().map(Frame::place).unwrap_or_default()),
        ("label", label.clone().unwrap_or_default()),
    ]
}

fn confidence(confidence: Confidence) -> (&'static str, String) {
    ("confidence", confidence.as_str().into())
}

fn of_finding(finding: &Finding) -> Vec<Sample> {
    let labels = vec![("kind", finding.kind.as_str().into()), confidence(finding.confidence)];
    let mut samples = vec![Sample { metric: FINDINGS, labels, value: 1.0 }];
    // Stalls have counters. Deadlocks have a metric to themselves, so nothing crowds their line out.
    if !matches!(finding.kind, Kind::BlockedWorker | Kind::BusyWorker) {
        let mut labels = place(finding.kind, &finding.site, &finding.label);
        labels.push(confidence(finding.confidence));
        let metric = if finding.is_deadlock() { DEADLOCK } else { DURATION };
        samples.push(Sample { metric, labels, value: finding.duration_ms / 1000.0 });
    }
    samples
}
