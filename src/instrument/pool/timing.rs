//! Measures one checkout: its wait, its hold, and whether it depends on a worker.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, worker_index};

use super::notes::Usage;
use crate::instrument::shared::{self, Attention};
use crate::instrument::sites::SiteId;
use crate::instrument::slot;
use crate::introspect::{PollId, current_task, id_number};
use crate::os::{self, Tid};

pub(super) struct Timing {
    examine: bool,
    synchronous: bool,
    ungated: bool,
    runtime: Option<u64>,
    stopwatch: Stopwatch,
    wait: Duration,
    taken_in: Option<WorkerPoll>,
}

impl Timing {
    #[cold]
    pub fn begin(examine: bool, synchronous: bool, ungated: bool) -> Box<Self> {
        Box::new(Self {
            examine,
            synchronous,
            ungated,
            runtime: Handle::try_current().ok().map(|handle| id_number(handle.id())),
            stopwatch: Stopwatch::start(),
            wait: Duration::ZERO,
            taken_in: None,
        })
    }

    pub fn end_wait(&mut self) {
        self.wait = self.stopwatch.elapsed();
        self.taken_in = self.examine.then(WorkerPoll::current).flatten();
        self.stopwatch = Stopwatch::start();
    }

    /// What is known once the wait is over.
    pub fn usage(&self, site: SiteId) -> Usage {
        Usage {
            runtime: self.runtime,
            longest_wait: self.wait,
            ungated: self.ungated,
            blocks_worker: self.synchronous && self.ungated && self.taken_in.is_some(),
            ..Usage::at(site)
        }
    }

    pub fn end_hold(&self, site: SiteId) -> Usage {
        let held = self.stopwatch.elapsed();
        let returned_in = self.examine.then(WorkerPoll::current).flatten();
        Usage {
            holds: 1,
            held,
            longest_hold: held,
            spans_await: returned_in.is_some() && returned_in != self.taken_in,
            ..self.usage(site)
        }
    }
}

/// One poll on one worker.
#[derive(Clone, Copy, PartialEq)]
struct WorkerPoll(Tid, PollId);

impl WorkerPoll {
    /// `None` off the workers, and in `block_in_place`.
    fn current() -> Option<Self> {
        let as_test_body =
            slot::with(|slot| slot.region().filter(|_| slot.is_test_body.load(Relaxed)));
        let poll = match (worker_index(), shared::sight().tokio) {
            (None, _) => PollId { sequence: as_test_body??, task: None },
            (Some(_), Some(tokio)) => {
                tokio.own_poll(&Handle::try_current().ok()?.runtime_flavor())?
            }
            (Some(index), None) => by_heartbeat(index)?,
        };
        Some(Self(os::thread_id(), poll))
    }
}

/// Tells polls apart through tokio's public API. Two that are close together may look like one.
fn by_heartbeat(worker: usize) -> Option<PollId> {
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }
    // A worker defers the wake-up of a yield. Anything else, `block_in_place` too, wakes at once.
    let woken = Arc::new(Woken(false.into()));
    let waker = Waker::from(woken.clone());
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
    let metrics = Handle::try_current().ok()?.metrics();
    (!woken.0.load(Relaxed) && worker < metrics.num_workers()).then(|| PollId {
        sequence: metrics.worker_total_busy_duration(worker).as_nanos() as u64,
        task: current_task(),
    })
}

/// Measures wall time. When budgets are judged, it leaves out what the host took.
struct Stopwatch {
    started: Duration,
    fair: Option<(Tid, Duration)>,
}

impl Stopwatch {
    fn start() -> Self {
        let started = shared::now();
        let fair = (shared::attention() == Attention::Thorough).then(|| {
            let thread = os::thread_id();
            (thread, cpu_wait(thread) + shared::stopped())
        });
        Self { started, fair }
    }

    fn elapsed(&self) -> Duration {
        let wall = shared::now().saturating_sub(self.started);
        let Some((thread, lost_before)) = self.fair else { return wall };
        let mut lost = (cpu_wait(thread) + shared::stopped()).saturating_sub(lost_before);
        if thread != os::thread_id() {
            // The task has moved. This thread's waits since it last looked stand in for its share.
            let looked_last = LAST_CPU_WAIT.get();
            lost += cpu_wait(os::thread_id()).saturating_sub(looked_last);
        }
        wall.saturating_sub(lost)
    }
}

thread_local!(static LAST_CPU_WAIT: Cell<Duration> = const { Cell::new(Duration::ZERO) });

fn cpu_wait(thread: Tid) -> Duration {
    let process = shared::sight().process;
    let waited = process.and_then(|process| process.cpu_wait(thread)).unwrap_or_default();
    if thread == os::thread_id() {
        LAST_CPU_WAIT.set(waited);
    }
    waited
}
