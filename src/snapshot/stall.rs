//! One thread that stayed in one poll, or one blocking job.

use serde::{Deserialize, Serialize};

use super::{Frame, Ms, StackId, is_default};

/// What a thread is to its runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Seat {
    /// The worker of this index.
    Worker(u32),
    /// The thread that polls a test's body on a multi-thread runtime.
    Body,
    /// A thread of the blocking pool, where blocking is meant to happen.
    #[default]
    Job,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stall {
    pub id: u64,
    pub runtime: u64,
    pub seat: Seat,
    pub thread: u32,
    pub thread_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    pub started_ms: Ms,
    pub slept_ms: Ms,
    #[serde(skip_serializing_if = "is_default")]
    pub computed_ms: Ms,
    #[serde(skip_serializing_if = "is_default")]
    pub ended: bool,
    /// Nothing shows that this is one poll, or how its time was spent.
    #[serde(skip_serializing_if = "is_default")]
    pub inferred: bool,
    /// Its time is measured, but that it is all of one poll is judged from outside the process.
    #[serde(skip_serializing_if = "is_default")]
    pub unproven: bool,
    /// The name of the `blocking` call or, failing that, of the future that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Where the innermost wrapper is written: a site for when there is no stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrapped_at: Option<Frame>,
    /// The tracked checkout that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Checkout>,
    /// What it sleeps in now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// A task is in this worker's LIFO slot, where no other worker can take it.
    #[serde(skip_serializing_if = "is_default")]
    pub strands_task: bool,
    /// Where its time went.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
}

impl Stall {
    /// The time that the code itself took: what the host took is left out.
    pub fn duration_ms(&self) -> Ms {
        self.slept_ms + self.computed_ms
    }

    pub fn is_busy(&self) -> bool {
        self.computed_ms > self.slept_ms
    }

    /// For how long the thread has not run at all.
    pub fn still_ms(&self) -> Ms {
        self.wait.as_ref().map_or(0.0, |wait| wait.still_ms)
    }

    pub fn stack_ids(&self) -> impl Iterator<Item = StackId> {
        let now = self.wait.as_ref().and_then(|wait| wait.stack);
        self.samples.iter().filter_map(|sample| sample.stack).chain(now)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Checkout {
    pub pool: u32,
    pub site: Frame,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Wait {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syscall: Option<String>,
    /// The call's first argument: a futex's address, or a descriptor.
    pub object: u64,
    /// The wait has a timeout.
    #[serde(skip_serializing_if = "is_default")]
    pub timed: bool,
    pub still_ms: Ms,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<StackId>,
}

impl Wait {
    /// Whether the thread waits for another thread, as opposed to a clock or a descriptor.
    pub fn is_futex(&self) -> bool {
        self.syscall.as_deref() == Some("futex")
    }
}

/// As the fields of the same names in [`Stall`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Wrappers {
    pub label: Option<String>,
    pub wrapped_at: Option<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<StackId>,
    /// The system call that the thread slept in; `None` if it was computing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syscall: Option<String>,
    /// The wrappers that the thread was in, where they are not the stall's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrappers: Option<Box<Wrappers>>,
    /// The part of the stall that this sample stands for.
    pub weight_ms: Ms,
}
