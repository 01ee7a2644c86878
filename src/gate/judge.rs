//! Applies budgets, allow rules and the baseline to a report.

use std::fmt::Write;
use std::time::Duration;

use super::baseline::{Entry, Offence};
use super::config::{Allow, Config, Subject};
use crate::findings::text::{plain, span};
use crate::findings::{Confidence, Finding, Kind, PoolStats, Report, SiteStats, Violation};
use crate::snapshot::{Frame, Ms, ms};

pub(crate) struct Verdict<'a> {
    pub violations: Vec<Violation>,
    pub unused_rules: Vec<&'a Allow>,
    /// Everything that no rule allows, baselined or not: the next baseline.
    pub offences: Vec<Entry>,
}

struct Judge<'a> {
    config: &'a Config,
    is_used: Vec<bool>,
    violations: Vec<Violation>,
    offences: Vec<Entry>,
}

pub(crate) fn judge<'a>(report: &Report, config: &'a Config) -> Verdict<'a> {
    let mut judge = Judge {
        config,
        is_used: vec![false; config.allow.len()],
        violations: Vec::new(),
        offences: Vec::new(),
    };
    report.findings.iter().for_each(|finding| judge.finding(finding));
    let sites: Vec<&SiteStats> =
        report.sites.iter().filter(|site| !judge.allows(&subject_of(site))).collect();
    sites.iter().for_each(|site| judge.longest(site));
    judge.total(&sites);
    report.pools.iter().filter(|pool| !pool.bulkhead).for_each(|pool| judge.pool(pool));

    let Judge { is_used, violations, offences, .. } = judge;
    let unused_rules =
        config.allow.iter().zip(is_used).filter(|(_, is_used)| !is_used).map(|(rule, _)| rule);
    Verdict { violations, unused_rules: unused_rules.collect(), offences }
}

/// Whether a finding has lasted long enough to give up on the program.
pub(crate) fn is_hopeless(finding: &Finding, suspected_after: Ms) -> bool {
    let patience =
        if finding.confidence == Confidence::Confirmed { 1000.0 } else { suspected_after };
    finding.is_deadlock() && finding.ongoing && finding.duration_ms >= patience
}

fn subject_of(site: &SiteStats) -> Subject<'_> {
    Subject { label: site.label.as_deref(), site: site.site.as_ref(), stack: site.frames() }
}

fn offence(
    rule: &str,
    site: Option<&Frame>,
    caller: Option<&Frame>,
    label: Option<&str>,
) -> Offence {
    Offence {
        rule: rule.into(),
        file: site.and_then(|site| site.file.as_deref()).map(Into::into),
        function: site.and_then(|site| site.function.as_deref()).map(Into::into),
        caller: caller.and_then(|caller| caller.function.as_deref()).map(Into::into),
        label: label.map(Into::into),
    }
}

impl Judge<'_> {
    fn allows(&mut self, subject: &Subject) -> bool {
        let rules = self.config.allow.iter().zip(&mut self.is_used);
        rules.filter(|(rule, _)| rule.matches(subject)).map(|(_, is_used)| *is_used = true).count()
            > 0
    }

    /// Notes an offence, and returns whether the baseline has it already.
    fn is_known(&mut self, what: Offence, worst: Ms) -> bool {
        let seen = Entry { what, ms: worst };
        let is_known = self.config.baseline.covers(&seen, ms(self.config.budget.threshold()) / 2.0);
        self.offences.push(seen);
        is_known
    }

    fn charge(&mut self, what: Offence, worst: Ms, mut violation: Violation) {
        let was = self.config.baseline.worst(&what);
        violation.rule = what.rule.clone();
        if !self.is_known(what, worst) {
            violation
                .message
                .extend(was.map(|was| format!(", and worse than the baseline's {}", span(was))));
            self.violations.push(violation);
        }
    }

    /// Nothing excuses a deadlock. A risk of one can be allowed, or be in the baseline.
    fn finding(&mut self, finding: &Finding) {
        let violation = Violation {
            rule: finding.kind.as_str().into(),
            message: finding.summary.clone(),
            site: finding.site.clone(),
            finding: Some(finding.id.clone()),
            pid: finding.pid,
        };
        let subject =
            Subject { label: finding.pool.as_deref(), site: finding.site.as_ref(), stack: &[] };
        if finding.is_deadlock() {
            return self.violations.push(violation);
        }
        if finding.kind == Kind::DeadlockRisk && !self.allows(&subject) {
            self.charge(
                offence(finding.kind.as_str(), subject.site, None, subject.label),
                0.0,
                violation,
            );
        }
        finding.symptoms.iter().for_each(|symptom| self.finding(symptom));
    }

    fn longest(&mut self, site: &SiteStats) {
        let budget = self.config.budget;
        let is_asleep = site.kind == Kind::BlockedWorker;
        let block = match budget.max_busy {
            Some(_) => (site.longest_sleep_ms, "blocked"),
            None => (site.longest_poll_ms, if is_asleep { "blocked" } else { "computed" }),
        };
        let checks = [
            ("max_block", budget.max_block, block),
            ("max_busy", budget.max_busy, (site.longest_computing_ms, "computed")),
            (
                "strict",
                (budget.strict && is_asleep).then_some(Duration::ZERO),
                (site.longest_sleep_ms, "slept"),
            ),
        ];
        let is_broken = |(_, limit, (took, _)): &(_, Option<Duration>, (Ms, _))| {
            *took > 0.0 && limit.is_some_and(|limit| *took >= ms(limit))
        };
        if let Some((rule, Some(limit), (took, verb))) = checks.into_iter().find(is_broken) {
            let message = match rule {
                "strict" => {
                    format!("a task slept for {}, and strict mode allows no sleep", span(took))
                }
                _ => format!(
                    "a task {verb} for {}, over the {rule} budget of {}",
                    span(took),
                    span(ms(limit))
                ),
            };
            let what =
                offence(rule, site.site.as_ref(), site.caller.as_ref(), site.label.as_deref());
            self.charge(what, took, violation_at(site, message));
        }
    }

    /// Sites in the baseline do not count toward the total, unless they have grown.
    fn total(&mut self, sites: &[&SiteStats]) {
        let Some(limit) = self.config.budget.max_total_block.map(ms) else { return };
        let mut counted: Vec<&SiteStats> = Vec::new();
        for &site in sites.iter().filter(|site| site.slept_ms > 0.0) {
            let what = offence(
                "max_total_block",
                site.site.as_ref(),
                site.caller.as_ref(),
                site.label.as_deref(),
            );
            if !self.is_known(what, site.slept_ms) {
                counted.push(site);
            }
        }
        let total: Ms = counted.iter().map(|site| site.slept_ms).sum();
        if let Some(worst) = counted
            .iter()
            .max_by(|one, two| one.slept_ms.total_cmp(&two.slept_ms))
            .filter(|_| total >= limit)
        {
            let (total, limit, most) = (span(total), span(limit), span(worst.slept_ms));
            let message = format!(
                "tasks blocked for {total} in all, over the max_total_block budget of {limit}; {most} of it here"
            );
            self.violations
                .push(Violation { rule: "max_total_block".into(), ..violation_at(worst, message) });
        }
    }

    fn pool(&mut self, pool: &PoolStats) {
        let budget = self.config.budget;
        for site in &pool.sites {
            let checks = [
                ("max_pool_wait", budget.max_pool_wait, site.longest_wait_ms, "was waited for"),
                ("max_pool_hold", budget.max_pool_hold, site.longest_hold_ms, "was held for"),
            ];
            for (rule, limit, took, verb) in checks {
                let subject =
                    Subject { label: Some(&pool.name), site: Some(&site.site), stack: &[] };
                if let Some(limit) = limit.map(ms).filter(|&limit| took > limit)
                    && !self.allows(&subject)
                {
                    let message = format!(
                        "pool {:?} {verb} {}, over the {rule} budget of {}",
                        pool.name,
                        span(took),
                        span(limit)
                    );
                    let violation = Violation {
                        message,
                        site: Some(site.site.clone()),
                        ..Violation::default()
                    };
                    self.charge(offence(rule, subject.site, None, subject.label), took, violation);
                }
            }
        }
    }
}

fn violation_at(site: &SiteStats, message: String) -> Violation {
    let finding = Some(site.finding.clone());
    Violation { message, site: site.site.clone(), finding, pid: site.pid, ..Violation::default() }
}

impl Report {
    /// The finding that shows a violation.
    pub(crate) fn finding_of(&self, violation: &Violation) -> Option<&Finding> {
        let shows = |finding: &&Finding| {
            violation.finding.as_ref() == Some(&finding.id) && violation.pid == finding.pid
        };
        self.all_findings().find(shows)
    }

    /// One line for each violation, with its site.
    pub(crate) fn list_violations(&self) -> String {
        let mut text = String::new();
        for violation in &self.violations {
            let place =
                violation.site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default();
            let _ = writeln!(
                text,
                "  {}",
                plain(&format!("{}{place}: {}", violation.rule, violation.message))
            );
        }
        text
    }
}
