//! A tracked pool: who holds it, who waits, and how hard it works.

use serde::{Deserialize, Serialize};

use super::{Frame, Ms, Percentiles, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pool {
    pub id: u32,
    pub name: String,
    pub size: u64,
    /// A `Bulkhead`, where waiting is healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub bulkhead: bool,
    pub long_hold_ms: Ms,
    pub held: u64,
    pub waiting: u64,
    pub checkouts: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cancellations: u64,
    /// For how long nothing has been taken or returned.
    pub quiet_ms: Ms,
    /// For how long there have been waiters without a break.
    #[serde(skip_serializing_if = "is_default")]
    pub queue_ms: Ms,
    /// Oldest first. Shorter than `held` only for very large pools.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// What has been seen of each checkout site since watching began.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<PoolUse>,
}

impl Pool {
    pub fn is_exhausted(&self) -> bool {
        self.held >= self.size
    }

    pub fn all_holders_known(&self) -> bool {
        self.holders.len() as u64 >= self.held
    }

    /// Whether what `holder`'s site takes has been seen to end up with someone else, so that the
    /// holder on record may not be the real one.
    pub fn may_have_passed_on(&self, holder: &Holder) -> bool {
        self.uses.iter().any(|seen| seen.passed_on && seen.site == holder.site)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Holder {
    /// Its checkout.
    pub site: Frame,
    /// The name of the future that the checkout was made in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub age_ms: Ms,
    pub state: HolderState,
    /// The task or job that last used it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    /// The thread on which it was last used.
    pub thread: u32,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub thread_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<u64>,
    /// Where the same task waits, asynchronously, for more of this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wants_more_at: Option<Frame>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HolderState {
    /// A task at an `.await`: it needs a worker to go on.
    Suspended,
    /// A task that a worker is polling.
    Running,
    /// A blocking job.
    Job,
    /// A blocking job took it and has ended, so it was handed to someone else.
    HandedBack,
    /// A thread that is no part of an executor.
    #[default]
    Thread,
}

/// The pool's arithmetic over the last few seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Load {
    pub span_ms: Ms,
    pub arrivals_per_s: f64,
    pub wait: Percentiles,
    pub hold: Percentiles,
}

impl Load {
    /// The utilization near which queues start to grow.
    pub const KNEE: f64 = 0.75;

    /// The most checkouts a second that `size` connections can serve.
    pub fn capacity_per_s(&self, size: u64) -> f64 {
        size as f64 * 1000.0 / self.hold.mean_ms.max(1e-6)
    }

    pub fn utilization(&self, size: u64) -> f64 {
        self.arrivals_per_s / self.capacity_per_s(size.max(1))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PoolUse {
    pub site: Frame,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<u64>,
    /// Checkouts that were timed.
    pub timed: u64,
    /// Their holds, summed.
    pub held_ms: Ms,
    pub longest_wait_ms: Ms,
    pub longest_hold_ms: Ms,
    /// It checks out with no bulkhead or tracked semaphore in front of the pool.
    #[serde(skip_serializing_if = "is_default")]
    pub ungated: bool,
    /// It does so synchronously, on a worker.
    #[serde(skip_serializing_if = "is_default")]
    pub blocks_worker: bool,
    /// What it took was held across an await, and needed a worker to be returned.
    #[serde(skip_serializing_if = "is_default")]
    pub spans_await: bool,
    /// What it took was returned by another task or thread than the one that last used it.
    #[serde(skip_serializing_if = "is_default")]
    pub passed_on: bool,
    /// While holding what this site took, the holder checked out synchronously there too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nests: Option<Frame>,
}
