//! One runtime, seen from outside: its workers, and the jobs in its blocking pool.

use std::collections::BTreeMap;

use super::blocking_pool::{self, FullPool};
use super::context::Context;
use super::threads::Threads;
use super::worker::Worker;
use crate::introspect::PollId;
use crate::observe::episode::{Addresses, Episode, Sighting};
use crate::observe::eyes::Eyes;
use crate::os::Tid;
use crate::snapshot::{self, BlockingPool, Ms, Seat, Snapshot, StackId, rounded};

pub(super) struct Runtime {
    id: u64,
    pub name: String,
    threshold: Ms,
    pub workers: Vec<Worker>,
    /// Stalls that have ended since the last snapshot, with their worker's index.
    ended: Vec<(usize, Episode)>,
    jobs: BTreeMap<Tid, Episode>,
    /// While the blocking pool is backed up: since when, and how it stands.
    backed_up: Option<(Ms, FullPool)>,
    /// Since when it has had jobs and no worker.
    deserted_at: Option<Ms>,
}

impl Runtime {
    pub fn new(id: u64, name: String, threshold: Ms) -> Self {
        let (workers, ended, jobs) = Default::default();
        Self { id, name, threshold, workers, ended, jobs, backed_up: None, deserted_at: None }
    }

    /// `members` are the threads that are in this runtime now.
    pub fn tick(&mut self, members: &[(Tid, Context)], threads: &Threads, eyes: &mut Eyes) {
        let seats = || members.iter().filter_map(|(tid, context)| Some((*tid, context.worker?)));
        self.workers.iter_mut().for_each(|worker| worker.thread = None);
        for (tid, seat) in seats() {
            let index = self.workers.iter().position(|worker| worker.key == seat.key);
            let index = index.unwrap_or_else(|| {
                self.workers.push(Worker::new(seat.key));
                self.workers.len() - 1
            });
            let worker = &mut self.workers[index];
            if seat.core.is_some() || worker.thread.is_none() {
                (worker.thread, worker.core) = (Some(tid), seat.core.or(worker.core));
            }
        }
        let mut cores: Vec<u64> = self.workers.iter().filter_map(|worker| worker.core).collect();
        cores.sort_unstable();
        for (index, worker) in self.workers.iter_mut().enumerate() {
            let next_core = cores.get(cores.partition_point(|&core| Some(core) <= worker.core));
            let ended = worker.follow(self.threshold, next_core.copied(), threads, eyes);
            let stall = ended.filter(|episode| episode.account.total() >= self.threshold);
            self.ended.extend(stall.map(|episode| (index, episode)));
        }
    }

    /// Looks at the blocking pool, which changes too slowly to need every tick.
    pub fn survey(
        &mut self,
        now: Ms,
        members: &[(Tid, Context)],
        threads: &Threads,
        eyes: &mut Eyes,
    ) {
        let is_worker = |tid| self.workers.iter().any(|worker| worker.thread == Some(tid));
        let has_workers = self.workers.iter().any(|worker| worker.thread.is_some());
        let job = |&(tid, context): &(Tid, Context)| {
            let is_job = context.task.is_some() && !context.has_budget && !is_worker(tid);
            let poll = PollId { sequence: 0, task: context.task };
            is_job.then_some((tid, Sighting { poll, thread: Some(tid) }))
        };
        let jobs: Vec<_> = members.iter().filter_map(job).collect();
        let pool = members.first().filter(|_| !jobs.is_empty()).and_then(|(_, context)| {
            let possible = jobs.len() as u64..=members.len() as u64;
            let workers = self.workers.len() as u64;
            blocking_pool::if_full(&threads.process, context.runtime, workers, possible)
        });
        let since = self.backed_up.map_or(now, |(since, ..)| since);
        self.backed_up = pool.map(|pool| (since, pool));
        let is_deserted = !has_workers && !jobs.is_empty();
        self.deserted_at = is_deserted.then(|| self.deserted_at.unwrap_or(now));

        let mut before = std::mem::take(&mut self.jobs);
        for (tid, sighting) in jobs {
            let known = before.extract_if(tid..=tid, |_, job| job.sighting == sighting).next();
            // Blocking is what the pool is for, so short jobs are only counted.
            let is_of_interest = known.is_some() || pool.is_some();
            let mut job = known.map_or_else(|| eyes.open(sighting), |(_, job)| job);
            if is_of_interest {
                let is_same =
                    || threads.context_now(tid).is_some_and(|now| now.task == sighting.poll.task);
                job.published |= eyes.look(&mut job, 0.0, is_same);
            }
            self.jobs.insert(tid, job);
        }
        before.values().for_each(|ended| eyes.close(ended));
    }

    pub fn episodes(&mut self) -> impl Iterator<Item = &mut Episode> {
        let polls = self.workers.iter_mut().filter_map(|worker| worker.episode.as_mut());
        polls.chain(self.jobs.values_mut())
    }

    /// Whether a stall has begun or ended since the last snapshot.
    pub fn has_news(&self) -> bool {
        let is_new = |episode: &Episode| !episode.published && self.is_stall(episode);
        !self.ended.is_empty() || self.workers.iter().flat_map(|it| &it.episode).any(is_new)
    }

    fn is_stall(&self, episode: &Episode) -> bool {
        episode.account.total() >= self.threshold
    }

    pub fn add_to(
        &mut self,
        snapshot: &mut Snapshot,
        now: Ms,
        id_of: &mut impl FnMut(&Addresses) -> StackId,
    ) {
        let mut add = |episode: &Episode, seat, ended| {
            let mut stall = episode.to_stall(self.id, seat, ended, id_of);
            // Only a sleep proves itself. That a thread which runs stays in one poll is inferred.
            stall.unproven = stall.computed_ms > 0.0 && episode.account.still < self.threshold;
            snapshot.stalls.push(stall);
        };
        for (index, episode) in self.ended.drain(..) {
            add(&episode, Seat::Worker(index as u32), true);
        }
        for (index, worker) in (0..).zip(&mut self.workers) {
            let is_stall = |episode: &&mut Episode| episode.account.total() >= self.threshold;
            if let Some(episode) = worker.episode.as_mut().filter(is_stall) {
                episode.published = true;
                add(episode, Seat::Worker(index), false);
            }
        }
        self.jobs.values().filter(|job| job.published).for_each(|job| add(job, Seat::Job, false));

        let mut blocking = BlockingPool { busy: self.jobs.len() as u32, ..BlockingPool::default() };
        if let Some((since, FullPool { threads, queued })) = self.backed_up {
            // A multi-thread runtime's workers are threads of its pool, and lone ones may not be.
            let workers = (self.workers.len() as u64).min(threads - self.jobs.len() as u64);
            blocking.limit = Some((threads - workers) as u32);
            blocking.queued = Some(queued);
            blocking.backed_up_ms = rounded(now - since).max(0.001);
        }
        snapshot.runtimes.push(snapshot::Runtime {
            id: self.id,
            name: self.name.clone(),
            threshold_ms: self.threshold,
            active: self.workers.iter().filter(|worker| worker.episode.is_some()).count() as u32,
            busy: self.workers.iter_mut().map(Worker::take_busy_percent).collect(),
            blocking,
            shutdown_ms: self.deserted_at.map(|since| rounded(now - since)),
            ..snapshot::Runtime::default()
        });
    }
}
