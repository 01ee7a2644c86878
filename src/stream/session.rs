//! One process's stream, folded into its present state and its history.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Header, Record};
use crate::diagnose::{History, Stacks, View};
use crate::findings::{Finding, ProcessInfo, Report, RuntimeStats};
use crate::observe::stack_table::MAX_STACKS;
use crate::snapshot::{Origin, Runtime, Snapshot, Stack, rounded};

#[derive(Clone)]
pub(crate) struct Session {
    pub header: Header,
    pub snapshot: Arc<Snapshot>,
    pub stacks: Stacks,
    /// Whether the stream ended as it should.
    pub ended: bool,
    history: History,
}

impl Session {
    pub fn new(header: Header) -> Self {
        Self {
            header,
            snapshot: Arc::default(),
            stacks: Stacks::new(),
            ended: false,
            history: History::default(),
        }
    }

    pub fn view(&self) -> View<'_> {
        View { snapshot: &self.snapshot, stacks: &self.stacks, attached: self.header.attached }
    }

    pub fn apply(&mut self, record: Record) {
        let attached = self.header.attached;
        match record {
            Record::Stack(stack) => self.add_stacks([stack]),
            Record::Snapshot(snapshot) => {
                self.snapshot = snapshot;
                self.history.advance(&View {
                    snapshot: &self.snapshot,
                    stacks: &self.stacks,
                    attached,
                });
                self.forget_old_stacks();
            }
            Record::Resume { history, snapshot } => {
                (self.history, self.snapshot) = (*history, snapshot)
            }
            Record::End {} => self.ended = true,
            Record::Header(_) | Record::Process(_) => {}
        }
    }

    pub fn add_stacks(&mut self, stacks: impl IntoIterator<Item = Arc<Stack>>) {
        let mut has_named_any = false;
        for stack in stacks {
            has_named_any |= self.stacks.insert(stack.id, stack).is_some();
        }
        if has_named_any {
            let attached = self.header.attached;
            self.history.reconsider(&View {
                snapshot: &self.snapshot,
                stacks: &self.stacks,
                attached,
            });
        }
        if self.stacks.len() > MAX_STACKS * 16 {
            self.forget_old_stacks();
        }
    }

    /// The writer refers to no stack older than its table, so older ones can go.
    fn forget_old_stacks(&mut self) {
        if self.stacks.len() > MAX_STACKS * 3 {
            let in_snapshot = self.snapshot.stalls.iter().flat_map(|stall| stall.stack_ids());
            let in_use: HashSet<u64> =
                self.history.stacks_in_use().chain(in_snapshot).take(MAX_STACKS * 8).collect();
            let oldest_kept = self.stacks.keys().rev().nth(MAX_STACKS * 2).copied().unwrap_or(0);
            self.stacks.retain(|id, _| *id >= oldest_kept || in_use.contains(id));
        }
    }

    pub fn unnamed_stacks(&self) -> impl Iterator<Item = &Arc<Stack>> {
        self.stacks.values().filter(|stack| !stack.named)
    }

    /// The records that bring a new reader to this same state.
    pub fn preamble(&self) -> impl Iterator<Item = Record> {
        let resume = Record::Resume {
            history: Box::new(self.history.clone()),
            snapshot: self.snapshot.clone(),
        };
        let stacks = self.stacks.values().cloned().map(Record::Stack);
        let end = self.ended.then_some(Record::End {});
        [Record::Header(self.header.clone())].into_iter().chain(stacks).chain([resume]).chain(end)
    }

    /// What goes on, or was closed by the last record. Much cheaper than a report.
    pub fn current_findings(&self) -> Vec<Finding> {
        let mut findings = self.history.current_findings(&self.view());
        findings.iter_mut().for_each(|finding| self.stamp(finding));
        findings
    }

    fn stamp(&self, finding: &mut Finding) {
        finding.pid = self.header.pid;
        finding.symptoms.iter_mut().for_each(|symptom| self.stamp(symptom));
    }

    pub fn report(&self) -> Report {
        let Header { pid, program, attached, .. } = self.header.clone();
        let mut report = Report {
            format: Report::FORMAT,
            processes: vec![ProcessInfo {
                pid,
                program,
                watched_ms: self.snapshot.at_ms,
                attached,
            }],
            runtimes: self
                .snapshot
                .runtimes
                .iter()
                .map(|runtime| self.runtime_stats(runtime))
                .collect(),
            notices: self.snapshot.notices.clone(),
            ..Report::default()
        };
        self.history.fill(&mut report, &self.stacks);
        report.findings.iter_mut().for_each(|finding| self.stamp(finding));
        report.sites.iter_mut().for_each(|site| site.pid = pid);
        report.notices.extend(self.advice_on_names(&report));
        if self.snapshot.skipped > 0 {
            let skipped = self.snapshot.skipped;
            report.notices.push(format!(
                "to stay cheap in a storm of stalls the watchdog skipped {skipped} looks, so counts are too low"
            ));
        }
        report.sort();
        report
    }

    fn runtime_stats(&self, runtime: &Runtime) -> RuntimeStats {
        let busy: f64 = runtime.busy.iter().map(|&percent| f64::from(percent) / 100.0).sum();
        RuntimeStats {
            name: runtime.name.clone(),
            workers: runtime.workers(),
            stuck_workers: self.snapshot.stuck_workers(runtime.id).count(),
            busy: rounded(busy / runtime.workers().max(1) as f64),
            tasks: runtime.tasks,
            queued_tasks: runtime.queued,
            blocking_busy: runtime.blocking.busy,
            blocking_limit: runtime.blocking.limit,
            blocking_queued: runtime.blocking.queued,
            test: runtime.test,
        }
    }

    fn advice_on_names(&self, report: &Report) -> Option<String> {
        let is_named = |site: &&crate::findings::SiteStats| {
            site.stack.as_ref().is_some_and(|stack| stack.named)
        };
        let frames = || report.sites.iter().filter(is_named).flat_map(|site| site.frames());
        let what = if frames().any(|frame| frame.origin != Origin::Runtime && frame.line.is_some())
        {
            return None;
        } else if frames()
            .any(|frame| frame.function.as_deref().is_some_and(|name| name.contains("::")))
        {
            "the binary has no debug info, so there are functions but no lines"
        } else {
            frames().next().map(|_| "the binary is stripped, so stacks have only addresses")?
        };
        Some(format!("{what}; set debug = \"limited\" and strip = false in its Cargo profile"))
    }
}
