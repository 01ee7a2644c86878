//! Runs a test's body on a runtime of its own, under budgets.

use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fmt, thread};

use tokio::runtime::Builder;

use super::budget::Budget;
use super::trial::{CHECK_EVERY, Trial, failure, start_service};
use crate::findings::Report;
use crate::instrument::sites::SiteId;
use crate::instrument::{Named, shared};

/// Starts describing a test that fails if its tasks block.
///
/// ```
/// use std::time::Duration;
///
/// blockwatch::test().workers(2).max_block(Duration::from_millis(10)).run(async || {
///     tokio::spawn(async { /* ... */ }).await.unwrap();
/// });
/// ```
pub fn test() -> Test {
    Test { workers: None, budget: Budget::default(), configure: None }
}

type Configure = Box<dyn FnOnce(&mut Builder) + Send>;

/// A test's runtime and budgets. See [`test()`].
///
/// Budgets set here come before those of `blockwatch.toml`, whose allow rules and baseline apply
/// too. If neither sets any, `max_block` is 20 ms. A deadlock, or the risk of one, always fails.
///
/// Budgets count the time that code slept or computed, and never time that it waited for a CPU or
/// was stopped. Tests in one process do not see each other's findings.
#[must_use = "nothing is tested until `run`, `report` or `guard` is called"]
pub struct Test {
    workers: Option<usize>,
    pub(super) budget: Budget,
    configure: Option<Configure>,
}

impl Test {
    /// Uses a multi-thread runtime with this many workers. The default is a current-thread one.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Adjusts the runtime, as in `.runtime(|builder| builder.start_paused(true))`.
    pub fn runtime(
        mut self,
        configure: impl FnOnce(&mut Builder) -> &mut Builder + Send + 'static,
    ) -> Self {
        self.configure = Some(Box::new(|builder| _ = configure(builder)));
        self
    }

    /// The longest that one poll may sleep and, unless [`max_busy`](Self::max_busy) is set, compute.
    pub fn max_block(mut self, limit: Duration) -> Self {
        self.budget.max_block = Some(limit);
        self
    }

    /// The most that all polls together may sleep, counting sleeps of 1 ms and more.
    pub fn max_total_block(mut self, limit: Duration) -> Self {
        self.budget.max_total_block = Some(limit);
        self
    }

    /// The longest that one poll may compute.
    pub fn max_busy(mut self, limit: Duration) -> Self {
        self.budget.max_busy = Some(limit);
        self
    }

    /// The longest that a checkout of a tracked pool may take.
    pub fn max_pool_wait(mut self, limit: Duration) -> Self {
        self.budget.max_pool_wait = Some(limit);
        self
    }

    /// The longest that a connection of a tracked pool may be held.
    pub fn max_pool_hold(mut self, limit: Duration) -> Self {
        self.budget.max_pool_hold = Some(limit);
        self
    }

    /// Refuses any sleep in task code. One of under about half a millisecond can go unseen.
    pub fn strict(mut self) -> Self {
        self.budget.strict = true;
        self
    }

    /// Runs `body`, and returns its output. The body counts as a task, as do those it spawns.
    ///
    /// It runs on another thread, so that a deadlocked body can be left behind.
    ///
    /// # Panics
    ///
    /// With the body's own panic; or with the diagnosis, if a budget is broken or it deadlocks.
    #[track_caller]
    pub fn run<T: Send + 'static>(self, body: impl AsyncFnOnce() -> T + Send + 'static) -> T {
        let (report, output) = self.execute(body, false);
        match output {
            Some(output) if report.violations.is_empty() => output,
            _ => panic!("{}", failure(&report)),
        }
    }

    /// Runs `body`, and hands back the report in place of failing, for a test that expects a
    /// finding. If the body deadlocks, it returns once that is diagnosed.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let report = blockwatch::test().report(async || std::thread::sleep(Duration::from_millis(100)));
    /// assert!(report.find(blockwatch::Kind::BlockedWorker).is_some());
    /// ```
    ///
    /// # Panics
    ///
    /// With the body's own panic.
    #[track_caller]
    pub fn report(self, body: impl AsyncFnOnce() + Send + 'static) -> Report {
        self.execute(body, true).0
    }

    /// The output is `None` if the body hung.
    #[track_caller]
    fn execute<T: Send + 'static>(
        self,
        body: impl AsyncFnOnce() -> T + Send + 'static,
        expects_findings: bool,
    ) -> (Report, Option<T>) {
        let mut builder = self.workers.map_or_else(Builder::new_current_thread, |workers| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(workers);
            builder
        });
        builder.enable_all();
        let service = start_service();
        if shared::sight().tokio.is_none() {
            // Makes tokio's heartbeat mark nearly every poll.
            builder.event_interval(1);
        }
        self.configure.into_iter().for_each(|configure| configure(&mut builder));
        let runtime = builder
            .build()
            .unwrap_or_else(|error| panic!("cannot build the test's runtime: {error}"));
        let trial = Trial::new(service, runtime.handle(), self.budget, expects_findings);

        let (site, watching) = (SiteId::of(Location::caller(), None), trial.clone());
        let (finish, finished) = mpsc::channel();
        let run = move || {
            watching.begin(runtime.handle(), Some(1));
            let block_on = || runtime.block_on(Named::at(site, async move { body().await }));
            let output = panic::catch_unwind(AssertUnwindSafe(block_on));
            // Waits for spawned tasks that are in the middle of a poll.
            drop(runtime);
            let _ = finish.send(output);
        };
        let name = thread::current().name().unwrap_or("test").to_owned();
        let thread = thread::Builder::new().name(name).stack_size(8 << 20).spawn(run);
        thread.unwrap_or_else(|error| panic!("cannot start the test's thread: {error}"));

        loop {
            match finished.recv_timeout(CHECK_EVERY) {
                Ok(Ok(output)) => return (trial.end(), Some(output)),
                Ok(Err(panic)) => panic::resume_unwind(panic),
                Err(RecvTimeoutError::Timeout) if !trial.is_hung() => {}
                Err(_) => return (trial.abandon(), None),
            }
        }
    }
}

impl fmt::Debug for Test {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Test");
        fields.field("workers", &self.workers).field("budget", &self.budget).finish_non_exhaustive()
    }
}
