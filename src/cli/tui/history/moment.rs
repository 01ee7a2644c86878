//! What the screen can go back to: the state at one time, and the totals up to one.

use std::cmp::Reverse;
use std::sync::Arc;

use super::series::Entry;
use crate::diagnose::{Stacks, View};
use crate::findings::{Finding, Severity, SiteStats};
use crate::snapshot::{Frame, Holder, Ms, Pool, PoolUse, Snapshot, Stall};
use crate::stream::Session;

/// Past this many, a finding that is over is seen only as its row among the sites.
const MAX_FINDINGS: usize = 200;
/// An allowance for the text that a holder, a stall or a site owns.
const TEXT_BYTES: usize = 160;

pub struct Moment {
    pub at: Ms,
    pub snapshot: Arc<Snapshot>,
    /// What goes on, or has just ended.
    pub findings: Vec<Finding>,
    /// Those that the snapshot's stalls refer to.
    pub stacks: Stacks,
    attached: bool,
    bytes: usize,
}

impl Moment {
    pub fn of(session: &Session, at: Ms, findings: Vec<Finding>) -> Self {
        let snapshot = session.snapshot.clone();
        let ids = snapshot.stalls.iter().flat_map(Stall::stack_ids);
        let stacks: Stacks =
            ids.filter_map(|id| Some((id, session.stacks.get(&id)?.clone()))).collect();
        let of_pool = |pool: &Pool| {
            size_of::<Pool>()
                + pool.holders.capacity() * (size_of::<Holder>() + TEXT_BYTES)
                + pool.uses.capacity() * (size_of::<PoolUse>() + TEXT_BYTES)
        };
        let bytes = 512
            + snapshot.runtimes.iter().map(|runtime| 512 + runtime.workers()).sum::<usize>()
            + snapshot.pools.iter().map(of_pool).sum::<usize>()
            + snapshot.stalls.capacity() * (size_of::<Stall>() + 3 * TEXT_BYTES)
            + (snapshot.calls.len() + snapshot.notices.len() + stacks.len()) * 512
            + bytes_of(&findings);
        Self { at, snapshot, findings, stacks, attached: session.header.attached, bytes }
    }

    pub fn view(&self) -> View<'_> {
        View { snapshot: &self.snapshot, stacks: &self.stacks, attached: self.attached }
    }

    pub fn severity(&self) -> Option<Severity> {
        self.findings.iter().map(Finding::severity).min()
    }

    /// Orders moments by how much they are worth seeing.
    pub fn gravity(&self) -> Option<(Reverse<Severity>, bool, u64)> {
        let of = |one: &Finding| (Reverse(one.severity()), one.ongoing, one.duration_ms as u64);
        self.findings.iter().map(of).max()
    }

    /// The most urgent finding that did not go on at `earlier`.
    pub fn finding_new_since(&self, earlier: Option<&Self>) -> Option<&Finding> {
        let before = earlier.map_or(&[][..], |earlier| &earlier.findings);
        let is_new = |one: &&Finding| !before.iter().any(|old| old.ongoing && old.id == one.id);
        self.findings.iter().filter(is_new).min_by_key(|one| (one.severity(), one.kind))
    }
}

impl Entry for Arc<Moment> {
    fn at(&self) -> Ms {
        self.at
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn absorb(&mut self, later: Self) {
        if later.gravity() >= self.gravity() {
            *self = later;
        }
    }
}

/// Everything since watching began. It costs as much as there are sites, so it is made less often.
pub struct Totals {
    pub at: Ms,
    /// All marked as over: what goes on is the moment's to say.
    pub findings: Vec<Finding>,
    pub sites: Vec<SiteStats>,
    pub notices: Vec<String>,
}

impl Totals {
    pub fn of(session: &Session, at: Ms) -> Self {
        fn close(finding: &mut Finding) {
            finding.ongoing = false;
            finding.symptoms.iter_mut().for_each(close);
        }
        let mut report = session.report();
        if report.findings.len() > MAX_FINDINGS {
            let all = report.findings.len();
            report.notices.push(format!(
                "of {all} findings the worst {MAX_FINDINGS} are listed; view 5 has every site"
            ));
        }
        report.findings.truncate(MAX_FINDINGS);
        report.findings.shrink_to_fit();
        report.findings.iter_mut().for_each(close);
        report.sites.shrink_to_fit();
        Self { at, findings: report.findings, sites: report.sites, notices: report.notices }
    }
}

impl Entry for Totals {
    fn at(&self) -> Ms {
        self.at
    }

    fn bytes(&self) -> usize {
        256 + bytes_of(&self.findings) + self.sites.len() * (size_of::<SiteStats>() + TEXT_BYTES)
    }

    fn absorb(&mut self, later: Self) {
        *self = later;
    }
}

fn bytes_of(findings: &[Finding]) -> usize {
    let of = |one: &Finding| 2048 + one.stack.len() * size_of::<Frame>() + bytes_of(&one.symptoms);
    findings.iter().map(of).sum()
}
