//! Runs a test's body on a runtime of its own, under budgets.

use std::fmt::{self, Write};
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, RuntimeFlavor};

use super::baseline::Baseline;
use super::budget::Budget;
use super::config::{Config, SAVING_BASELINE_VARIABLE};
use super::judge::{is_hopeless, judge};
use crate::findings::{Finding, Kind, Report};
use crate::instrument::shared::{self, Attention};
use crate::instrument::sites::SiteId;
use crate::instrument::{Named, slot};
use crate::observe::RuntimeSpec;
use crate::service::Service;
use crate::snapshot::{Ms, TestScope};
use crate::watch::{DEFAULT_THRESHOLD, runtime_spec};
use crate::{introspect, os};

/// A suspected deadlock, or one wait that is already over budget, ends a test after this long.
const HUNG_MS: Ms = 3000.0;
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(100);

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

#[track_caller]
pub(super) fn start_service() -> Arc<Service> {
    Service::get_or_start()
        .unwrap_or_else(|error| panic!("blockwatch cannot watch this test: {error}"))
}

/// One runtime under one set of budgets.
#[derive(Clone)]
pub(super) struct Trial {
    service: Arc<Service>,
    config: Arc<Config>,
    scope: TestScope,
}

impl Trial {
    #[track_caller]
    pub fn new(
        service: Arc<Service>,
        runtime: &Handle,
        budget: Budget,
        expects_findings: bool,
    ) -> Self {
        let with_baseline =
            |config: Config| if is_saving_baseline() { Ok(config) } else { config.with_baseline() };
        let mut config = match Config::read(Config::find().as_deref()).and_then(with_baseline) {
            Ok(config) => config,
            Err(error) => panic!("blockwatch {error}"),
        };
        config.budget = budget.or(config.budget);
        if config.budget == Budget::default() {
            config.budget.max_block = Some(DEFAULT_THRESHOLD);
        }
        let scope = TestScope { runtime: introspect::id_number(runtime.id()), expects_findings };
        Self { service, config: config.into(), scope }
    }

    /// Call on the thread that polls the body.
    pub fn begin(&self, runtime: &Handle, polls_per_heartbeat: Option<u32>) {
        let is_apart = runtime.runtime_flavor() != RuntimeFlavor::CurrentThread;
        slot::with(|slot| slot.is_test_body.store(is_apart, Relaxed));
        let spec = runtime_spec(&self.service, runtime, self.config.budget.threshold());
        self.service.watch(RuntimeSpec {
            name: Some(thread::current().name().unwrap_or("test").into()),
            attention: Attention::Thorough,
            test: Some(self.scope),
            body: is_apart.then(os::thread_id),
            polls_per_heartbeat: polls_per_heartbeat.or(spec.polls_per_heartbeat),
            ..spec
        });
    }

    pub fn is_hung(&self) -> bool {
        let findings = self.service.current_findings();
        let mut ours =
            findings.iter().filter(|finding| finding.test == Some(self.scope) && finding.ongoing);
        let is_long = |finding: &Finding| finding.duration_ms >= HUNG_MS;
        // A long wait is only given up on if the test has failed by it anyway.
        let has_failed = |finding: &Finding| {
            let report = self.judged();
            let ids: Vec<_> =
                finding.with_symptoms().into_iter().map(|part| Some(part.id.clone())).collect();
            report.violations.iter().any(|violation| ids.contains(&violation.finding))
        };
        ours.any(|finding| {
            is_hopeless(finding, HUNG_MS)
                || (is_long(finding)
                    && (finding.kind == Kind::ShutdownBlocked
                        || (finding.kind != Kind::DeadlockRisk && has_failed(finding))))
        })
    }

    fn judged(&self) -> Report {
        let mut report = self.service.report().expect("blockwatch's reporter answers");
        report.retain(|test| test == Some(self.scope));
        report.calls.clear();
        let mut config = Config::clone(&self.config);
        if is_saving_baseline() && !self.scope.expects_findings {
            config.baseline = Baseline::of(judge(&report, &config).offences);
        }
        report.violations = judge(&report, &config).violations;
        report
    }

    /// The report of a hang, as it stands.
    pub fn abandon(&self) -> Report {
        let report = self.judged();
        self.service.unwatch(self.scope.runtime);
        report
    }

    pub fn end(&self) -> Report {
        // First, so that waiting for the report on a worker is not itself a stall.
        self.service.unwatch(self.scope.runtime);
        self.judged()
    }
}

fn is_saving_baseline() -> bool {
    std::env::var_os(SAVING_BASELINE_VARIABLE).is_some()
}

/// The message of a failed test.
pub(super) fn failure(report: &Report) -> String {
    let mut text = match report.violations.is_empty() {
        true => "blockwatch: this test is hung\n".to_owned(),
        false => format!("blockwatch: this test failed\n{}", report.list_violations()),
    };
    let is_cited = |finding: &&Finding| {
        let cites = |part: &&Finding| {
            report.violations.iter().any(|one| one.finding.as_ref() == Some(&part.id))
        };
        finding.with_symptoms().iter().any(cites)
            || (report.violations.is_empty() && finding.ongoing)
    };
    for finding in report.findings.iter().filter(is_cited) {
        let _ = write!(text, "\n{finding:#}");
    }
    report.notices.iter().for_each(|notice| _ = writeln!(text, "note: {notice}"));
    text
}
