//! Everything found so far in one process: opens, closes and withdraws findings, in bounded memory.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::patterns::{self, Diagnosis};
use super::tally::{Key, Sighted, Tallies, Tally};
use super::{Stacks, View, pool_stats, stalls};
use crate::findings::{Confidence, Finding, Kind, PoolStats, Report};
use crate::snapshot::{CallStats, Ms, Snapshot, rounded};

const MAX_EPISODES: usize = 256;
const MAX_POOLS: usize = 1024;
const MAX_CALLS: usize = 4096;
const MAX_UNNAMED: usize = 4096;
/// A pattern that is back within this was never really gone.
const FLICKER_MS: Ms = 1500.0;

/// What one pattern found, as it last stood.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Episode {
    finding: Finding,
    cause: Option<String>,
    seen_ms: Ms,
    /// The longest of its earlier occurrences.
    longest_ms: Ms,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    episodes: Vec<Episode>,
    tallies: Tallies,
    ongoing: Vec<Sighted>,
    /// Stalls that have ended, and whose stacks have no names yet.
    unnamed: Vec<Sighted>,
    pools: BTreeMap<u32, PoolStats>,
    calls: BTreeMap<String, CallStats>,
    /// The last snapshot of a backed-up blocking pool whose jobs had no names yet.
    unjudged: Option<Snapshot>,
    /// The ids of the findings that the last step closed.
    #[serde(skip)]
    just_closed: HashSet<String>,
}

impl History {
    /// Takes in the next snapshot.
    pub fn advance(&mut self, view: &View) {
        self.just_closed.clear();
        let found = patterns::diagnose(view);
        let is_backed_up = view.snapshot.runtimes.iter().any(|one| one.blocking.backed_up_ms > 0.0);
        if is_backed_up {
            self.unjudged = (!view.is_all_named()).then(|| view.snapshot.clone());
        }
        self.follow_stalls(view, &found);
        self.follow_patterns(view, found);
        for pool in &view.snapshot.pools {
            pool_stats::update(self.pools.entry(pool.id).or_default(), view, pool);
        }
        while self.pools.len() > MAX_POOLS {
            self.pools.pop_first();
        }
        for call in &view.snapshot.calls {
            let key = format!("{}/{}", call.site.place(), call.label.as_deref().unwrap_or(""));
            if self.calls.len() < MAX_CALLS || self.calls.contains_key(&key) {
                self.calls.insert(key, call.clone());
            }
        }
    }

    /// Goes over the same snapshot again, now that more of its stacks have names.
    pub fn reconsider(&mut self, view: &View) {
        self.just_closed.clear();
        for sighted in std::mem::take(&mut self.unnamed) {
            self.close_stall(view, sighted);
        }
        self.judge_late(view);
        let found = patterns::diagnose(view);
        for sighted in &mut self.ongoing {
            sighted.cause = cause_of(&found, sighted.stall.id).or(sighted.cause.take());
        }
        self.follow_patterns(view, found);
    }

    /// A cascade may be over before its stacks have names. It is opened here, to be closed at once.
    fn judge_late(&mut self, view: &View) {
        let is_ready = |past: &mut Snapshot| View { snapshot: past, ..*view }.is_all_named();
        let Some(past) = self.unjudged.take_if(is_ready) else { return };
        for Diagnosis { mut finding, cause, .. } in
            patterns::diagnose(&View { snapshot: &past, ..*view })
        {
            if finding.kind == Kind::BlockingPoolCascade
                && !self.episodes.iter().any(|known| known.finding.id == finding.id)
            {
                finding.started_ms = rounded(past.at_ms - finding.duration_ms);
                self.make_room();
                self.episodes.push(Episode {
                    finding,
                    cause,
                    seen_ms: past.at_ms,
                    longest_ms: 0.0,
                });
            }
        }
    }

    fn follow_stalls(&mut self, view: &View, found: &[Diagnosis]) {
        if self.ongoing.is_empty() && view.snapshot.stalls.is_empty() {
            return;
        }
        let mut before: HashMap<u64, Sighted> =
            self.ongoing.drain(..).map(|old| (old.stall.id, old)).collect();
        for mut sighted in view.snapshot.stalls.iter().filter_map(|stall| Sighted::new(view, stall))
        {
            sighted.cause = cause_of(found, sighted.stall.id);
            if let Some(earlier) = before.remove(&sighted.stall.id) {
                sighted.cause = sighted.cause.or(earlier.cause);
                if sighted.stall.ended {
                    // What it waited for is better told from while it was waiting.
                    sighted.pool = earlier.pool.filter(|_| sighted.pool.is_some()).or(sighted.pool);
                    sighted.driver_unpolled = earlier.driver_unpolled;
                }
            }
            match sighted.stall.ended {
                true => self.close_stall(view, sighted),
                false => self.ongoing.push(sighted),
            }
        }
        // Their runtime is no longer watched.
        for (_, mut vanished) in before {
            vanished.stall.ended = true;
            self.close_stall(view, vanished);
        }
    }

    fn close_stall(&mut self, view: &View, sighted: Sighted) {
        if !view.is_named(&sighted.stall) && self.unnamed.len() < MAX_UNNAMED {
            return self.unnamed.push(sighted);
        }
        self.just_closed.extend(self.tallies.add(sighted, view.stacks, None));
    }

    fn follow_patterns(&mut self, view: &View, found: Vec<Diagnosis>) {
        let now = view.snapshot.at_ms;
        self.episodes.retain_mut(|episode| {
            let finding = &mut episode.finding;
            if !finding.ongoing || found.iter().any(|next| next.finding.id == finding.id) {
                return true;
            }
            finding.ongoing = false;
            episode.longest_ms = episode.longest_ms.max(finding.duration_ms);
            finding.duration_ms = episode.longest_ms;
            self.just_closed.insert(finding.id.clone());
            !is_disproved(finding, view)
        });
        for Diagnosis { mut finding, cause, .. } in found {
            finding.duration_ms = rounded(finding.duration_ms);
            finding.started_ms = rounded((now - finding.duration_ms).max(0.0));
            let Some(known) = self.episodes.iter_mut().find(|known| known.finding.id == finding.id)
            else {
                self.make_room();
                self.episodes.push(Episode { finding, cause, seen_ms: now, longest_ms: 0.0 });
                continue;
            };
            let is_windowed = matches!(finding.kind, Kind::PoolSaturated | Kind::Throttled);
            let goes_on =
                known.finding.ongoing || (is_windowed && now - known.seen_ms < FLICKER_MS);
            finding.count = known.finding.count.saturating_add(u64::from(!goes_on));
            if goes_on {
                finding.started_ms = known.finding.started_ms;
                if is_windowed {
                    finding.duration_ms = rounded(now - finding.started_ms);
                }
            }
            (known.finding, known.cause, known.seen_ms) = (finding, cause, now);
        }
    }

    /// Forgets the least urgent of what is over, and of those the oldest.
    fn make_room(&mut self) {
        if self.episodes.len() >= MAX_EPISODES {
            let worth = |episode: &Episode| {
                (episode.finding.ongoing, std::cmp::Reverse(episode.finding.kind))
            };
            let least = (0..self.episodes.len()).min_by_key(|&index| worth(&self.episodes[index]));
            self.episodes.remove(least.unwrap_or(0));
        }
    }

    /// The stacks that are still needed, though they may be old.
    pub fn stacks_in_use(&self) -> impl Iterator<Item = u64> {
        self.ongoing.iter().chain(&self.unnamed).flat_map(|sighted| sighted.stall.stack_ids())
    }

    /// The findings that go on or have just closed, leaving out stalls that have no names yet.
    pub fn current_findings(&self, view: &View) -> Vec<Finding> {
        let current =
            self.tally(self.ongoing.iter().filter(|one| view.is_named(&one.stall)), view.stacks);
        let going_on = current.by_key.keys().map(|key| &key.finding);
        let ids: HashSet<&str> = going_on.chain(&self.just_closed).map(String::as_str).collect();
        let earlier = ids.iter().flat_map(|id| self.tallies.of_finding(id));
        let is_current = |finding: &Finding| finding.ongoing || ids.contains(&*finding.id);
        self.findings(current.over(earlier), is_current)
    }

    /// Adds the findings, sites, pools and calls to `report`.
    pub fn fill(&self, report: &mut Report, stacks: &Stacks) {
        let current = self.tally(self.ongoing.iter().chain(&self.unnamed), stacks);
        let all = || current.over(self.tallies.by_key.iter());
        report.findings = self.findings(all(), |_| true);
        report.sites = all().map(|(key, tally)| stalls::site_stats(key, tally)).collect();
        report.sites.sort_by(|one, two| one.finding.cmp(&two.finding));
        report.pools = self.pools.values().cloned().collect();
        report.calls = self.calls.values().cloned().collect();
        if self.tallies.has_evicted {
            report.notices.push(
                "there were too many sites, so those that took the least time were dropped".into(),
            );
        }
    }

    fn tally<'a>(&self, open: impl Iterator<Item = &'a Sighted>, stacks: &Stacks) -> Tallies {
        let mut current = Tallies::default();
        open.for_each(|sighted| drop(current.add(sighted.clone(), stacks, Some(&self.tallies))));
        current
    }

    /// Leading findings, each with its symptoms under it. One whose cause was withdrawn leads.
    fn findings<'a>(
        &self,
        tallies: impl Iterator<Item = (&'a Key, &'a Tally)>,
        wanted: impl Fn(&Finding) -> bool,
    ) -> Vec<Finding> {
        let lead_of = |cause: &Option<String>| {
            let cause = cause.as_ref()?;
            self.episodes.iter().position(|lead| lead.cause.is_none() && lead.finding.id == *cause)
        };
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, tally) in tallies {
            groups.entry((lead_of(&key.cause), &key.finding)).or_default().push((key, tally));
        }
        let of_stalls = groups.iter().map(|((lead, _), group)| (*lead, stalls::finding(group)));
        let episodes =
            || self.episodes.iter().enumerate().filter(|(_, episode)| wanted(&episode.finding));
        let caused = episodes().filter(|(_, episode)| episode.cause.is_some());
        let caused = caused.map(|(_, episode)| (lead_of(&episode.cause), episode.finding.clone()));

        let leading = episodes().filter(|(_, episode)| episode.cause.is_none());
        let mut leads: BTreeMap<usize, Finding> =
            leading.map(|(index, lead)| (index, lead.finding.clone())).collect();
        let mut others = Vec::new();
        for (lead, finding) in caused.chain(of_stalls) {
            // What goes on is never hidden under what is over.
            match lead
                .and_then(|index| leads.get_mut(&index))
                .filter(|lead| lead.ongoing || !finding.ongoing)
            {
                Some(lead) => lead.symptoms.push(finding),
                None => others.push(finding),
            }
        }
        leads.into_values().chain(others).collect()
    }
}

fn cause_of(found: &[Diagnosis], stall: u64) -> Option<String> {
    let diagnosis = found.iter().find(|diagnosis| diagnosis.stalls.contains(&stall))?;
    Some(diagnosis.cause.clone().unwrap_or_else(|| diagnosis.finding.id.clone()))
}

/// Whether the way that a finding ended shows that it was never true.
fn is_disproved(finding: &Finding, view: &View) -> bool {
    let snapshot = view.snapshot;
    let pool = snapshot.pools.iter().find(|pool| Some(&pool.name) == finding.pool.as_ref());
    let runtime =
        snapshot.runtimes.iter().find(|runtime| Some(&runtime.name) == finding.runtime.as_ref());
    // A real deadlock ends only by a timeout, which shows as a checkout that failed or was dropped.
    let ended_by_itself = pool.is_some_and(|pool| pool.failures == 0 && pool.cancellations == 0);
    match finding.kind {
        Kind::LongHold => true,
        Kind::DispatcherDeadlock | Kind::NestedCheckout
            if finding.is_deadlock() && pool.is_some() =>
        {
            ended_by_itself
        }
        Kind::CarrierDeadlock => finding.confidence == Confidence::Suspected && runtime.is_some(),
        _ => false,
    }
}
