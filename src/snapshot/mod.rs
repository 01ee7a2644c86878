//! What the watchdog saw at one moment, as plain data.
//!
//! Everything downstream (diagnosis, the socket, recordings, the TUI) works from these types
//! alone, so it cannot tell a live process from a replay or an outside attach.

mod durations;
mod pool;
mod stack;
mod stall;

use serde::{Deserialize, Serialize};

pub(crate) use durations::Durations;
pub use durations::Percentiles;
pub(crate) use pool::{Holder, HolderState, Load, Pool, PoolUse};
pub use stack::{Frame, Origin};
pub(crate) use stack::{Stack, StackId};
pub(crate) use stall::{Checkout, Sample, Seat, Stall, Wait, Wrappers};

/// Milliseconds. A float, so that no number in a damaged recording can overflow a sum.
pub(crate) type Ms = f64;

/// Rounds to microseconds, which keeps the stream short.
pub(crate) fn ms(duration: std::time::Duration) -> Ms {
    duration.as_micros() as f64 / 1000.0
}

pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Snapshot {
    /// Time since watching began.
    pub at_ms: Ms,
    pub runtimes: Vec<Runtime>,
    /// Stalls that go on, those that ended since the last snapshot, and running blocking jobs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stalls: Vec<Stall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Pool>,
    /// Totals of the wrapped calls that ran since the last snapshot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<CallStats>,
    /// The process's other threads. Taken only while an executor is wholly stuck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bystanders: Option<Bystanders>,
    #[serde(skip_serializing_if = "is_default")]
    pub host: Host,
    /// What could not be observed, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// Looks at threads that were put off, so far, to keep the watchdog cheap.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: u64,
}

impl Snapshot {
    pub fn runtime(&self, id: u64) -> Option<&Runtime> {
        self.runtimes.iter().find(|runtime| runtime.id == id)
    }

    pub fn pool(&self, id: u32) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.id == id)
    }

    pub fn ongoing(&self) -> impl Iterator<Item = &Stall> {
        self.stalls.iter().filter(|stall| !stall.ended)
    }

    pub fn stuck_workers(&self, runtime: u64) -> impl Iterator<Item = &Stall> {
        self.ongoing()
            .filter(move |stall| stall.runtime == runtime && matches!(stall.seat, Seat::Worker(_)))
    }

    pub fn jobs(&self, runtime: u64) -> impl Iterator<Item = &Stall> {
        self.ongoing().filter(move |stall| stall.runtime == runtime && stall.seat == Seat::Job)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Runtime {
    pub id: u64,
    pub name: String,
    pub threshold_ms: Ms,
    /// Set if a test owns the runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<TestScope>,
    /// For each worker, the percentage of the time since the last snapshot that it was awake,
    /// the poll in progress included.
    pub busy: Vec<u8>,
    /// Workers that are awake now.
    pub active: u32,
    /// Tasks alive.
    pub tasks: u64,
    /// Tasks waiting in the global queue.
    #[serde(skip_serializing_if = "is_default")]
    pub queued: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub blocking: BlockingPool,
    /// Set while a worker is stuck and the idle ones do not poll timers or I/O.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpolled_driver: Option<UnpolledDriver>,
    /// How long ago the runtime began to shut down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown_ms: Option<Ms>,
}

/// Marks what belongs to one test, so that tests in one process keep out of each other's reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TestScope {
    pub runtime: u64,
    /// The test asked for its report and expects findings, so no budget applies to them.
    pub expects_findings: bool,
}

impl Runtime {
    pub fn workers(&self) -> usize {
        self.busy.len()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BlockingPool {
    /// Threads running a job.
    #[serde(skip_serializing_if = "is_default")]
    pub busy: u32,
    /// `max_blocking_threads`, where it can be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// Jobs waiting for a thread, where that can be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued: Option<u64>,
    /// For how long, without a break, every thread has been in use and jobs have been queued.
    #[serde(skip_serializing_if = "is_default")]
    pub backed_up_ms: Ms,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct UnpolledDriver {
    pub unpolled_ms: Ms,
    /// For how long I/O events have been ready and not collected.
    pub events_waiting_ms: Ms,
}

/// Threads outside the watched executors, which might end a wait or be waiting themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Bystanders {
    /// Those that run, or will wake by themselves.
    pub lively: u32,
    /// The stacks of the waiting ones, while a runtime shuts down.
    pub stacks: Vec<StackId>,
}

/// Time that the machine took from the process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Host {
    /// The share of the last second that was lost to a CPU quota, from 0 to 1.
    pub quota_share: f64,
    /// The share of the last second for which the whole process was stopped.
    pub stopped_share: f64,
    /// The share of the last second lost in long waits for a CPU.
    pub crowded_share: f64,
    /// Time lost in those three ways since the last snapshot.
    pub lost_ms: Ms,
}

/// Totals of one call to [`blocking`](crate::blocking) or
/// [`spawn_blocking`](crate::spawn_blocking).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CallStats {
    /// Where the call is written.
    pub site: Frame,
    /// The label given to `blocking`; `None` for `spawn_blocking`.
    pub label: Option<String>,
    /// Calls that have ended.
    pub count: u64,
    /// Their running time, summed.
    pub total_ms: f64,
    /// The longest of them.
    pub longest_ms: f64,
    /// Jobs that wait for a thread of the blocking pool now.
    pub queued: u64,
    /// How many of those were spawned by another blocking job.
    pub queued_by_jobs: u64,
    /// The longest time that a job waited for a thread.
    pub longest_queue_ms: f64,
}
