//! One conclusion, with its evidence and its fix.

use serde::{Deserialize, Serialize};

use crate::snapshot::{Frame, TestScope, is_default};

/// What went wrong. The order is that of a report: causes come before their symptoms.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// An executor's threads wait in a pool checkout, and the holders need that executor.
    DispatcherDeadlock,
    /// An executor's threads are all pinned in another synchronous wait.
    CarrierDeadlock,
    /// A holder asks the same pool for more.
    NestedCheckout,
    /// One cause fills the blocking pool, and other work queues.
    BlockingPoolCascade,
    /// One stuck worker leaves timers and I/O unpolled although others idle.
    DriverStarved,
    /// The runtime cannot shut down for a blocking job.
    ShutdownBlocked,
    /// A pool is both checked out synchronously on workers and held across an await.
    DeadlockRisk,
    /// A pool runs past its knee, or waiters pile up.
    PoolSaturated,
    /// A worker sleeps inside task code past the threshold.
    #[default]
    BlockedWorker,
    /// A worker computes past the threshold without yielding.
    BusyWorker,
    /// A connection is held far too long, or leaked.
    LongHold,
    /// The host took the time.
    Throttled,
}

impl Kind {
    /// The name in JSON, such as `blocked_worker`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::DispatcherDeadlock => "dispatcher_deadlock",
            Self::CarrierDeadlock => "carrier_deadlock",
            Self::NestedCheckout => "nested_checkout",
            Self::BlockingPoolCascade => "blocking_pool_cascade",
            Self::DriverStarved => "driver_starved",
            Self::ShutdownBlocked => "shutdown_blocked",
            Self::DeadlockRisk => "deadlock_risk",
            Self::PoolSaturated => "pool_saturated",
            Self::BlockedWorker => "blocked_worker",
            Self::BusyWorker => "busy_worker",
            Self::LongHold => "long_hold",
            Self::Throttled => "throttled",
        }
    }
}

/// How far the evidence goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// The evidence shows it.
    #[default]
    Confirmed,
    /// The evidence fits, and leaves room for another explanation.
    Suspected,
}

impl Confidence {
    /// The name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Confirmed => "confirmed",
            Self::Suspected => "suspected",
        }
    }

    pub(crate) fn confirmed_if(is_shown: bool) -> Self {
        if is_shown { Self::Confirmed } else { Self::Suspected }
    }
}

/// How urgent a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Work has stopped.
    Error,
    /// Work is slowed, or is in danger of stopping.
    Warning,
    /// Nothing in the program is at fault.
    Note,
}

impl Severity {
    /// The word that opens a finding's text.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

/// Something that is wrong with the program. Its `Display` is the text that `dump` prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Finding {
    /// What went wrong.
    pub kind: Kind,
    /// How far the evidence goes.
    pub confidence: Confidence,
    /// Whether it was still going on when last seen.
    pub ongoing: bool,
    /// How long it has lasted; of several times, the longest.
    pub duration_ms: f64,
    /// How many times it has happened.
    pub count: u64,
    /// What happened, in one sentence.
    pub summary: String,
    /// The line to look at.
    pub site: Option<Frame>,
    /// Why blockwatch says so. A line that begins with a space is a detail of the one before.
    pub evidence: Vec<String>,
    /// What to change.
    pub help: String,
    /// What else is worth knowing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The same for as long as this is the same finding, within one process.
    pub id: String,
    /// The process that it is in.
    pub pid: u32,
    /// When it last began, counted from when watching began.
    pub started_ms: f64,
    /// The name of the runtime that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    /// The name of the pool that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The name of the enclosing `blocking` call or named future.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// For `deadlock_risk`: the number of requests at once at which the program hangs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hangs_at: Option<u64>,
    /// The stuck threads, up to 16 of them; or, once it has ended, the one that was stuck longest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<StuckThread>,
    /// The places from which the site was reached, worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<Caller>,
    /// The stack of a stuck thread, innermost frame first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Frame>,
    /// Who waits for whom. If the last link leads anywhere, it is back to the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<Link>,
    /// The findings that this one explains.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub symptoms: Vec<Finding>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) test: Option<TestScope>,
}

impl Finding {
    /// Whether this is a wait that will not end by itself.
    pub fn is_deadlock(&self) -> bool {
        match self.kind {
            Kind::DispatcherDeadlock | Kind::CarrierDeadlock => true,
            Kind::NestedCheckout => self.confidence == Confidence::Confirmed,
            _ => false,
        }
    }

    /// How urgent this is.
    pub fn severity(&self) -> Severity {
        match self.kind {
            Kind::BlockingPoolCascade | Kind::DriverStarved | Kind::ShutdownBlocked => {
                Severity::Error
            }
            Kind::Throttled => Severity::Note,
            _ if self.is_deadlock() => Severity::Error,
            _ => Severity::Warning,
        }
    }

    /// This finding, and then its symptoms at any depth.
    pub(crate) fn with_symptoms(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.symptoms.iter().flat_map(Self::with_symptoms)).collect()
    }
}

/// A thread that a finding is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StuckThread {
    /// The worker's index, unless it is a thread of the blocking pool or a test's own.
    pub worker: Option<u32>,
    /// The kernel's id of the thread.
    pub tid: u32,
    /// The thread's name.
    pub name: String,
    /// The id of the task, as tokio and tokio-console show it.
    pub task: Option<u64>,
    /// The system call that it sleeps in, or `None` if it computes.
    pub syscall: Option<String>,
    /// How long it has been stuck.
    pub duration_ms: f64,
}

/// One of the ways into a finding's site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Caller {
    /// The call.
    pub site: Frame,
    /// The stalls that came this way.
    pub count: u64,
    /// Their time, summed.
    pub total_ms: f64,
}

/// One step of a wait-for cycle or a cascade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Link {
    /// Who or what, such as `8 workers`.
    pub subject: String,
    /// What it is to the next link, such as `wait for`. Empty at the end of an open chain.
    pub relation: String,
}

impl Link {
    pub(crate) fn new(subject: impl Into<String>, relation: &str) -> Self {
        Self { subject: subject.into(), relation: relation.into() }
    }
}
