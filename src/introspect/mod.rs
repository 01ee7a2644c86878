//! Reads what tokio keeps about each thread, from outside that thread.
//!
//! Tokio already notes, in a thread-local, which runtime a thread serves and which task it is
//! polling, and each worker counts its polls. Reading those gives exact poll boundaries with no
//! code on the workers.
//!
//! None of it is public API, so nothing is assumed about where it lies: [`learn`] finds each field
//! by experiment on scratch runtimes, and gives up unless the result predicts every observation.
//! Reads go through the kernel, so even a wrong address could not crash the program.

mod image;
mod learn;

use std::hash::{Hash, Hasher};

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::os::{self, Process, Tid};
use image::Path;

pub(crate) use learn::learn;

/// A process, and where tokio's fields are in it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Introspector {
    process: Process,
    locals: Locals,
    multi_thread: Scheduler,
    current_thread: Scheduler,
    /// From a worker's scheduler context to its index.
    worker_index: Path,
    /// The offset of the LIFO slot in a worker's core.
    lifo_slot: Option<u64>,
}

/// Distances from a thread's [anchor](Process::anchor).
#[derive(Clone, Copy, Debug)]
struct Locals {
    runtime: u64,
    scheduler: u64,
    task: u64,
    polling: u64,
}

#[derive(Clone, Copy, Debug)]
struct Scheduler {
    /// From the scheduler context, through the core, to its poll counter.
    tick: Path,
    /// From the runtime's handle to the blocking pool's queue depth and thread cap.
    blocking: Option<(Path, Path)>,
}

/// What a thread is doing for tokio.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ThreadContext {
    /// The [address](Introspector::address_of) of its runtime. Stale unless it is a worker or has
    /// a task.
    pub runtime: u64,
    /// Non-zero on a worker, and in `block_in_place` on a thread that was one.
    pub scheduler: u64,
    pub task: Option<u64>,
    /// It is polling a future, as opposed to running a blocking job or being parked.
    pub polling: bool,
}

/// A thread that held a worker's core, and where to read whether it still does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Worker {
    pub tid: Tid,
    pub index: usize,
    anchor: u64,
    scheduler: u64,
    core: u64,
    tick: Path,
}

/// Tells one poll from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PollId {
    pub sequence: u64,
    pub task: Option<u64>,
}

impl Introspector {
    pub fn context(&self, anchor: u64) -> Option<ThreadContext> {
        let Locals { runtime, scheduler, task, polling } = self.locals;
        let fields = [runtime, scheduler, task, polling].map(|field| anchor.wrapping_add(field));
        let [runtime, scheduler, task, polling] = self.process.words(fields)?;
        Some(ThreadContext {
            runtime,
            scheduler,
            task: (task != 0).then_some(task),
            polling: polling.to_ne_bytes()[0] == 1,
        })
    }

    /// What [`ThreadContext::runtime`] reads on the threads of `handle`'s runtime.
    pub fn address_of(&self, handle: &Handle) -> Option<u64> {
        let _entered = handle.enter();
        Some(self.context(self.process.anchor(os::thread_id())?)?.runtime)
    }

    /// The worker that the thread is, unless it is between polls or has given its core away.
    pub fn worker(
        &self,
        tid: Tid,
        anchor: u64,
        context: &ThreadContext,
        flavor: &RuntimeFlavor,
    ) -> Option<Worker> {
        let scheduler = Some(context.scheduler).filter(|&address| address != 0)?;
        let tick = self.scheduler(flavor).tick;
        let core = self.process.word(scheduler + tick.pointer).filter(|&core| core != 0)?;
        let index = match flavor {
            RuntimeFlavor::CurrentThread => 0,
            _ => self.worker_index.follow(&self.process, scheduler)? as usize,
        };
        Some(Worker { tid, index, anchor, scheduler, core, tick })
    }

    /// The poll that `worker` is in, if that thread still has the core.
    pub fn poll(&self, worker: &Worker) -> Option<PollId> {
        let [scheduler, core, tick, task] = self.process.words([
            worker.anchor.wrapping_add(self.locals.scheduler),
            worker.scheduler + worker.tick.pointer,
            worker.core.wrapping_add(worker.tick.field),
            worker.anchor.wrapping_add(self.locals.task),
        ])?;
        // The counter has 32 bits. Tasks run from the LIFO slot share one tick, hence the task.
        let poll = PollId { sequence: (tick as u32).into(), task: (task != 0).then_some(task) };
        ((scheduler, core) == (worker.scheduler, worker.core)).then_some(poll)
    }

    /// The poll that the calling thread is in, if it is a worker.
    pub fn own_poll(&self, flavor: &RuntimeFlavor) -> Option<PollId> {
        let tid = os::thread_id();
        let anchor = self.process.anchor(tid)?;
        self.poll(&self.worker(tid, anchor, &self.context(anchor)?, flavor)?)
    }

    /// Whether a task waits in a multi-thread worker's LIFO slot.
    pub fn has_lifo_task(&self, worker: &Worker) -> bool {
        let slot = self.lifo_slot.filter(|_| worker.tick == self.multi_thread.tick);
        slot.and_then(|slot| self.process.word(worker.core + slot)).is_some_and(|task| task != 0)
    }

    /// The blocking pool's queue depth, and its cap on threads, the workers included.
    pub fn blocking_pool(&self, runtime: u64, flavor: &RuntimeFlavor) -> Option<(u64, u64)> {
        let (depth, cap) = self.scheduler(flavor).blocking?;
        let pool = self.process.word(runtime + depth.pointer)?;
        let fields = [depth.field, cap.field].map(|field| pool.wrapping_add(field));
        let [depth, cap] = self.process.words(fields)?;
        (cap > 0 && depth.max(cap) < 1 << 32).then_some((depth, cap))
    }

    fn scheduler(&self, flavor: &RuntimeFlavor) -> &Scheduler {
        match flavor {
            RuntimeFlavor::CurrentThread => &self.current_thread,
            _ => &self.multi_thread,
        }
    }
}

/// The number that tokio displays for a task's or a runtime's id, without formatting it.
#[inline]
pub(crate) fn id_number(id: impl Hash) -> u64 {
    struct Capture(u64);
    impl Hasher for Capture {
        fn finish(&self) -> u64 {
            self.0
        }
        #[inline]
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.try_into().map_or(self.0, u64::from_ne_bytes);
        }
    }
    let mut capture = Capture(0);
    id.hash(&mut capture);
    capture.finish()
}

/// The id of the task or blocking job that is running on this thread.
#[inline]
pub(crate) fn current_task() -> Option<u64> {
    tokio::task::try_id().map(id_number)
}
