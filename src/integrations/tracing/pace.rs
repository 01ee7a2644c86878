//! Decides when a finding goes to the log, and counts what is held back.
//!
//! A newer state of a finding replaces the one that waits, so the last word always goes out.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::findings::{Finding, Severity};

const SECOND: Duration = Duration::from_secs(1);
const MAX_GAP: Duration = Duration::from_secs(60);
const MAX_PER_SECOND: usize = 10;
/// Errors have as much room again, so that a storm of warnings cannot shut a deadlock out.
const MAX_FINDINGS: usize = 256;

pub(super) struct Due {
    pub finding: Finding,
    pub held_back: u64,
}

#[derive(Default)]
pub(super) struct Pacer {
    by_id: HashMap<String, Pace>,
    /// When the last few went out, oldest first.
    sent: VecDeque<Instant>,
    /// Findings that there was no room for. The next event counts them.
    turned_away: u64,
}

struct Pace {
    waiting: Option<Due>,
    not_before: Instant,
    gap: Duration,
}

impl Pacer {
    pub fn offer(&mut self, finding: &Finding, now: Instant) {
        // One that has been quiet for long starts afresh.
        self.by_id.retain(|_, pace| pace.waiting.is_some() || now < pace.not_before + MAX_GAP);
        let room = MAX_FINDINGS * if finding.severity() == Severity::Error { 2 } else { 1 };
        if self.by_id.len() >= room && !self.by_id.contains_key(&finding.id) {
            self.turned_away += 1;
            return;
        }
        let fresh = Pace { waiting: None, not_before: now, gap: SECOND };
        let pace = self.by_id.entry(finding.id.clone()).or_insert(fresh);
        let held_back = pace.waiting.as_ref().map_or(0, |replaced| replaced.held_back + 1);
        pace.waiting = Some(Due { finding: finding.clone(), held_back });
    }

    /// The most urgent of those that may go out now.
    pub fn take(&mut self, now: Instant) -> Option<Due> {
        self.sent.retain(|&sent| now < sent + SECOND);
        if self.sent.len() >= MAX_PER_SECOND {
            return None;
        }
        let ready = self.by_id.values_mut().filter(|pace| pace.not_before <= now);
        let ranked =
            ready.filter_map(|pace| Some((pace.waiting.as_ref()?.finding.severity(), pace)));
        let (_, pace) = ranked.min_by_key(|(severity, pace)| (*severity, pace.not_before))?;
        let mut due = pace.waiting.take()?;
        pace.not_before = now + pace.gap;
        pace.gap = (pace.gap * 2).min(MAX_GAP);
        self.sent.push_back(now);
        due.held_back += std::mem::take(&mut self.turned_away);
        Some(due)
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.values().all(|pace| pace.waiting.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    fn finding(kind: Kind, id: impl ToString, count: u64) -> Finding {
        Finding { kind, id: id.to_string(), count, ..Finding::default() }
    }

    #[test]
    fn repeats_come_at_growing_gaps_and_account_for_every_update() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        let mut sent = Vec::new();
        for tenth in 0..2000 {
            let now = start + SECOND * tenth / 10;
            if tenth < 1500 {
                pacer.offer(&finding(Kind::BlockedWorker, "one", u64::from(tenth) + 1), now);
            }
            sent.extend(pacer.take(now).map(|due| (tenth / 10, due)));
        }
        let seconds: Vec<u32> = sent.iter().map(|(second, _)| *second).collect();
        assert_eq!(seconds, [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        assert_eq!(sent.iter().map(|(_, due)| due.held_back + 1).sum::<u64>(), 1500);
        assert_eq!(sent.last().unwrap().1.finding.count, 1500);
        assert!(pacer.is_empty());
    }

    #[test]
    fn a_storm_of_warnings_is_bounded_and_gives_way_to_a_deadlock() {
        let (mut pacer, now) = (Pacer::default(), Instant::now());
        (0..1000).for_each(|id| pacer.offer(&finding(Kind::BlockedWorker, id, 1), now));
        pacer.offer(&finding(Kind::DispatcherDeadlock, "hang", 1), now);

        let sent: Vec<Due> = std::iter::from_fn(|| pacer.take(now)).collect();
        assert_eq!(sent.len(), MAX_PER_SECOND);
        assert_eq!(sent[0].finding.kind, Kind::DispatcherDeadlock);
        assert_eq!(sent[0].held_back, 1000 - MAX_FINDINGS as u64);
        assert!(pacer.take(now + SECOND).is_some());
    }
}
