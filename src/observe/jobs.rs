//! A runtime's blocking pool: the jobs that run in it, and whether it is backed up.
//!
//! Blocking is what the pool is for, so jobs are only counted until there is reason to ask more.

use std::collections::HashMap;

use super::census::Census;
use super::episode::{Episode, Sighting};
use super::eyes::Eyes;
use crate::os::Tid;
use crate::snapshot::{BlockingPool, Ms, rounded};

/// No more jobs than this are followed, which is tokio's default limit.
const MAX_FOLLOWED: usize = 512;

#[derive(Default)]
pub(super) struct Jobs {
    running: HashMap<Tid, Episode>,
    busy: usize,
    /// The queue's depth and `max_blocking_threads`.
    pool: Option<(u64, u64)>,
    backed_up_at: Option<Ms>,
    shows_all: bool,
    is_shown: bool,
}

impl Jobs {
    pub fn is_empty(&self) -> bool {
        self.busy == 0
    }

    pub fn is_backed_up(&self) -> bool {
        self.backed_up_at.is_some()
    }

    pub fn survey(
        &mut self,
        now: Ms,
        sightings: Vec<Sighting>,
        pool: Option<(u64, u64)>,
        is_of_interest: bool,
        eyes: &mut Eyes,
        census: &Census,
    ) {
        (self.busy, self.pool) = (sightings.len(), pool);
        // A few threads are always between two jobs.
        let is_full = |limit: u64| self.busy as u64 >= limit - limit / 8;
        let is_backed_up = pool.is_some_and(|(queued, limit)| queued > 0 && is_full(limit));
        self.backed_up_at = is_backed_up.then(|| self.backed_up_at.unwrap_or(now));
        self.shows_all = self.backed_up_at.is_some_and(|since| now - since >= 150.0);
        self.is_shown = self.shows_all || is_of_interest;

        let mut before = std::mem::take(&mut self.running);
        for sighting in sightings.into_iter().take(MAX_FOLLOWED) {
            let Some(tid) = sighting.thread else { continue };
            let known = before.remove(&tid);
            known.iter().filter(|job| job.sighting != sighting).for_each(|job| eyes.close(job));
            let known = known.filter(|job| job.sighting == sighting);
            let is_old = known.is_some();
            let mut job = known.unwrap_or_else(|| eyes.open(sighting));
            if self.is_shown
                && (is_old || self.shows_all)
                && (job.asleep.is_some() || eyes.can_afford_more())
            {
                census.slot(tid).inspect(|slot| job.read_wrappers(slot));
                let is_same =
                    || census.context_now(tid).is_some_and(|c| c.task == sighting.poll.task);
                job.published |= eyes.look(&mut job, 0.0, is_same);
            }
            self.running.insert(tid, job);
        }
        before.values().for_each(|ended| eyes.close(ended));
    }

    pub fn worth_showing(&self) -> impl Iterator<Item = &Episode> {
        self.running.values().filter(|job| self.is_shown && job.published)
    }

    pub fn snapshot(&self, now: Ms) -> BlockingPool {
        BlockingPool {
            busy: self.busy as u32,
            limit: self.pool.map(|(_, limit)| limit as u32),
            queued: self.pool.map(|(queued, _)| queued),
            backed_up_ms: self.backed_up_at.map_or(0.0, |since| rounded(now - since)),
        }
    }
}
