//! The whole diagnosis of one or more processes: the document that `dump --json` prints.

use serde::{Deserialize, Serialize};

use super::{Finding, Kind};
use crate::snapshot::{CallStats, Frame, Percentiles, TestScope, is_default};

/// Findings, and the figures behind them. Its `Display` is the text that `dump` prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The version of this document's shape, which is 1. Fields may be added within a version.
    pub format: u32,
    /// One for each cause, most urgent first.
    pub findings: Vec<Finding>,
    /// The budgets that were broken, where any were applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub violations: Vec<Violation>,
    /// The processes that were watched.
    pub processes: Vec<ProcessInfo>,
    /// Their runtimes, as last seen.
    pub runtimes: Vec<RuntimeStats>,
    /// Their tracked pools and bulkheads, as last seen.
    pub pools: Vec<PoolStats>,
    /// Stalls added up by site and caller, most time first.
    pub sites: Vec<SiteStats>,
    /// The totals of `blocking` and `spawn_blocking` calls, most time first.
    pub calls: Vec<CallStats>,
    /// What could not be observed, and how to change that.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

impl Report {
    pub(crate) const FORMAT: u32 = 1;

    /// The first finding of this kind, looking among the symptoms too.
    pub fn find(&self, kind: Kind) -> Option<&Finding> {
        self.all_findings().find(|finding| finding.kind == kind)
    }

    pub(crate) fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().flat_map(Finding::with_symptoms)
    }

    /// Takes in the report of another process.
    pub(crate) fn merge(&mut self, other: Self) {
        self.format = Self::FORMAT;
        self.findings.extend(other.findings);
        self.processes.extend(other.processes);
        self.runtimes.extend(other.runtimes);
        self.pools.extend(other.pools);
        self.sites.extend(other.sites);
        self.calls.extend(other.calls);
        for notice in other.notices {
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
    }

    pub(crate) fn sort(&mut self) {
        sort_findings(&mut self.findings);
        self.sites.sort_by(|one, two| two.total_ms().total_cmp(&one.total_ms()));
        self.calls.sort_by(|one, two| two.total_ms.total_cmp(&one.total_ms));
    }

    /// Keeps what belongs to the tests, or to no test, that `wanted` accepts.
    pub(crate) fn retain(&mut self, wanted: impl Fn(Option<TestScope>) -> bool) {
        self.findings.retain(|finding| wanted(finding.test));
        self.sites.retain(|site| wanted(site.test));
        self.runtimes.retain(|runtime| wanted(runtime.test));
        self.pools.retain_mut(|pool| {
            let was_used = !pool.sites.is_empty();
            pool.sites.retain(|site| wanted(site.test));
            if was_used { !pool.sites.is_empty() } else { wanted(None) }
        });
    }
}

pub(super) fn sort_findings(findings: &mut [Finding]) {
    let urgency = |finding: &Finding| (!finding.ongoing, finding.severity(), finding.kind);
    findings.sort_by(|one, two| {
        (urgency(one).cmp(&urgency(two)))
            .then(two.duration_ms.total_cmp(&one.duration_ms))
            .then_with(|| one.id.cmp(&two.id))
    });
    findings.iter_mut().for_each(|finding| sort_findings(&mut finding.symptoms));
}

/// A watched process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ProcessInfo {
    /// Its id.
    pub pid: u32,
    /// The path of its executable.
    pub program: String,
    /// For how long it had been watched.
    pub watched_ms: f64,
    /// Whether it was looked at from outside, with no blockwatch in it.
    pub attached: bool,
}

/// A runtime at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RuntimeStats {
    /// Its name.
    pub name: String,
    /// Its workers.
    pub workers: usize,
    /// Those that are past the threshold in one poll.
    pub stuck_workers: usize,
    /// The share of the time that the workers are awake, from 0 to 1, polls in progress included.
    pub busy: f64,
    /// Tasks alive.
    pub tasks: u64,
    /// Tasks in the global queue. It rises when the workers cannot keep up.
    pub queued_tasks: u64,
    /// Threads of the blocking pool that run a job.
    pub blocking_busy: u32,
    /// `max_blocking_threads`, where it can be seen.
    pub blocking_limit: Option<u32>,
    /// Jobs that wait for one of those threads, where that can be seen.
    pub blocking_queued: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) test: Option<TestScope>,
}

/// A tracked pool or a bulkhead. Its rates and percentiles are of the last 2 to 3 seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PoolStats {
    /// Its name.
    pub name: String,
    /// The most that it gives out at once.
    pub size: u64,
    /// Whether it is a `Bulkhead`.
    pub bulkhead: bool,
    /// Taken and not yet returned.
    pub held: u64,
    /// Checkouts in progress.
    pub waiting: u64,
    /// Checkouts that have succeeded.
    pub checkouts: u64,
    /// Checkouts that returned an error or panicked.
    pub failures: u64,
    /// Checkouts that were dropped midway, as when a client disconnects.
    pub cancellations: u64,
    /// Checkouts begun each second.
    pub arrivals_per_s: f64,
    /// Size / mean hold: the most checkouts that it can serve each second.
    pub capacity_per_s: Option<f64>,
    /// Arrivals / capacity. Queues start to grow near 0.75.
    pub utilization: Option<f64>,
    /// How many more arrivals a second would bring it to 0.75. Negative past that.
    pub headroom_per_s: Option<f64>,
    /// Time from asking to getting.
    pub wait: Percentiles,
    /// Time from getting to returning.
    pub hold: Percentiles,
    /// Its checkout sites, since watching began.
    pub sites: Vec<PoolSite>,
}

/// One place where a pool is checked out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PoolSite {
    /// The checkout.
    pub site: Frame,
    /// The longest wait there that was timed.
    pub longest_wait_ms: f64,
    /// The longest hold of what it took.
    pub longest_hold_ms: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) test: Option<TestScope>,
}

/// The stalls of one kind, at one site, by one path of calls. Those in progress are included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SiteStats {
    /// `BlockedWorker` or `BusyWorker`.
    pub kind: Kind,
    /// Where they stalled.
    pub site: Option<Frame>,
    /// The next function of the user's own up the stack.
    pub caller: Option<Frame>,
    /// The name of the enclosing `blocking` call or named future.
    pub label: Option<String>,
    /// How many there were, and how long they took.
    pub durations: Percentiles,
    /// Their time asleep, summed.
    pub slept_ms: f64,
    /// Their time computing, summed.
    pub computed_ms: f64,
    /// The longest poll that any one was all of, or the largest part of.
    pub longest_poll_ms: f64,
    /// The longest that such a poll slept.
    pub longest_sleep_ms: f64,
    /// The longest that such a poll computed.
    pub longest_computing_ms: f64,
    /// The [id](Finding::id) of the finding that they are part of.
    pub finding: String,
    /// The process that they are in.
    pub pid: u32,
    /// The stack of the longest.
    #[serde(skip)]
    pub(crate) stack: Option<std::sync::Arc<crate::snapshot::Stack>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) test: Option<TestScope>,
}

impl SiteStats {
    /// Their time, summed.
    pub fn total_ms(&self) -> f64 {
        self.slept_ms + self.computed_ms
    }

    pub(crate) fn frames(&self) -> &[Frame] {
        self.stack.as_ref().map_or(&[], |stack| &stack.frames)
    }
}

/// A reason for a test or `blockwatch run` to fail.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Violation {
    /// The budget's name, such as `max_block`; or the kind of a finding that no budget allows.
    pub rule: String,
    /// What broke it, in one sentence.
    pub message: String,
    /// The line to look at.
    pub site: Option<Frame>,
    /// The [id](Finding::id) of the finding that shows it, if there is one.
    pub finding: Option<String>,
    /// The process that it is in.
    pub pid: u32,
}
