//! One test's runtime under its budgets: when to give up on it, and what to tell its author.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::baseline::Baseline;
use super::budget::Budget;
use super::config::{Config, SAVING_BASELINE_VARIABLE};
use super::judge::{is_hopeless, judge};
use crate::findings::{Finding, Kind, Report};
use crate::instrument::shared::Attention;
use crate::instrument::slot;
use crate::observe::RuntimeSpec;
use crate::service::Service;
use crate::snapshot::{Ms, TestScope};
use crate::watch::{DEFAULT_THRESHOLD, runtime_spec};
use crate::{introspect, os};

/// A suspected deadlock, or one wait that is already over budget, ends a test after this long.
const HUNG_MS: Ms = 3000.0;
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(100);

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
