//! One watched runtime: its workers' stalls, its blocking pool, and its part of a snapshot.

mod sightings;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::{Handle, RuntimeFlavor, RuntimeMetrics};

use super::census::Census;
use super::driver::Driver;
use super::episode::{Addresses, Episode, Sighting};
use super::eyes::Eyes;
use super::jobs::Jobs;
use super::lane::Lane;
use crate::instrument::shared::Attention;
use crate::introspect::id_number;
use crate::os::Tid;
use crate::snapshot::{Ms, Runtime, Seat, Snapshot, StackId, TestScope, rounded};

/// Stalls that have ended are kept for the next snapshot, up to this many.
const MAX_ENDED: usize = 4096;

/// What to watch, and how.
pub(crate) struct RuntimeSpec {
    pub handle: Handle,
    pub name: Option<String>,
    pub threshold: Ms,
    /// Set once the runtime has begun to shut down.
    pub shut_down: Arc<AtomicBool>,
    pub attention: Attention,
    pub test: Option<TestScope>,
    /// A thread, not a worker, whose polls count as a task's.
    pub body: Option<Tid>,
    /// The most polls between two heartbeats. `None` if a still heartbeat proves nothing.
    pub polls_per_heartbeat: Option<u32>,
}

impl RuntimeSpec {
    pub fn id(&self) -> u64 {
        id_number(self.handle.id())
    }

    /// Where only the heartbeat is seen, it must stand still for so long that one of the polls
    /// between two beats has surely passed the threshold.
    fn threshold_for(&self, episode: &Episode) -> Ms {
        let polls = self.polls_per_heartbeat.filter(|_| episode.sighting.thread.is_none());
        self.threshold * Ms::from(polls.unwrap_or(1))
    }

    fn is_stall(&self, episode: &Episode) -> bool {
        episode.account.total() >= self.threshold_for(episode)
    }
}

pub(super) struct WatchedRuntime {
    id: u64,
    name: String,
    spec: RuntimeSpec,
    metrics: RuntimeMetrics,
    flavor: RuntimeFlavor,
    /// What the contexts of its threads point to.
    address: Option<u64>,
    lanes: Vec<Lane>,
    body: Lane,
    ended: Vec<(Seat, Episode)>,
    jobs: Jobs,
    driver: Driver,
    /// The lane that goes first, which rotates so that a storm starves none.
    first_lane: usize,
    awake_at: Ms,
    published_at: Option<Ms>,
    shutdown_at: Option<Ms>,
    has_episodes: bool,
    has_suspects: bool,
    has_news: bool,
    left: bool,
}

impl WatchedRuntime {
    pub fn new(spec: RuntimeSpec, number: usize, census: &Census) -> Self {
        let metrics = spec.handle.metrics();
        let given = spec.name.clone().or_else(|| spec.handle.name().map(Into::into));
        let by_number = || if number == 1 { "main".into() } else { format!("runtime {number}") };
        Self {
            id: spec.id(),
            name: given.unwrap_or_else(by_number),
            flavor: spec.handle.runtime_flavor(),
            address: census.tokio.and_then(|tokio| tokio.address_of(&spec.handle)),
            lanes: (0..metrics.num_workers()).map(|_| Lane::default()).collect(),
            body: Lane::default(),
            ended: Vec::new(),
            jobs: Jobs::default(),
            driver: Driver::default(),
            first_lane: 0,
            awake_at: Ms::MAX,
            published_at: None,
            shutdown_at: None,
            has_episodes: false,
            has_suspects: false,
            has_news: false,
            left: false,
            metrics,
            spec,
        }
    }

    pub fn tighten(&mut self, spec: RuntimeSpec) {
        self.spec.threshold = self.spec.threshold.min(spec.threshold);
        self.name = spec.name.unwrap_or_else(|| self.name.clone());
        if spec.test.is_some() {
            (self.spec.test, self.spec.body) = (spec.test, spec.body);
            self.spec.attention = spec.attention;
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn address(&self) -> Option<u64> {
        self.address
    }

    pub fn attention(&self) -> Attention {
        self.spec.attention
    }

    /// Whether one of its polls has been seen more than once, and may become a stall.
    pub fn has_suspects(&self) -> bool {
        self.has_suspects
    }

    /// No worker has been seen awake for a while, and no job runs.
    pub fn is_dozing(&self, now: Ms) -> bool {
        now - self.awake_at > 1000.0
            && self.jobs.is_empty()
            && self.spec.attention < Attention::Thorough
    }

    /// Whether something has happened that should not wait for the next survey.
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn leave(&mut self) {
        (self.left, self.has_news) = (true, true);
    }

    /// Our handle keeps the runtime's descriptors open, so it is let go as soon as can be.
    pub fn is_over(&self) -> bool {
        self.left || (self.shutdown_at.is_some() && !self.has_episodes && self.jobs.is_empty())
    }

    pub fn worker_threads(&self) -> impl Iterator<Item = Tid> {
        self.lanes.iter().filter_map(|lane| Some(lane.worker?.tid))
    }

    /// The polls that its workers are in.
    pub fn polls(&self) -> impl Iterator<Item = Sighting> {
        self.lanes.iter().filter_map(|lane| Some(lane.episode.as_ref()?.sighting))
    }

    /// The pools that its stuck workers are checking out of.
    pub fn stuck_checkouts(&self) -> impl Iterator<Item = u32> {
        let episodes = self.lanes.iter().filter_map(|lane| lane.episode.as_ref());
        episodes.filter(|episode| self.spec.is_stall(episode)).filter_map(Episode::pool)
    }

    /// Returns how soon it wants the next tick.
    pub fn tick(&mut self, now: Ms, eyes: &mut Eyes, census: &mut Census) -> Ms {
        if self.shutdown_at.is_none() && self.spec.shut_down.load(Relaxed) {
            (self.shutdown_at, self.has_news) = (Some(now), true);
        }
        if self.left {
            return 0.1;
        }
        (self.has_episodes, self.has_suspects) = (false, false);
        self.awake_at = self.awake_at.min(now);
        let threshold = self.spec.threshold;
        let mut next_tick =
            (threshold * if self.is_dozing(now) { 0.47 } else { 0.25 }).clamp(0.1, 25.0);

        self.first_lane = (self.first_lane + 7) % self.lanes.len();
        for index in (self.first_lane..self.lanes.len()).chain(0..self.first_lane) {
            let lane = &mut self.lanes[index];
            let has_beaten = lane.read_heartbeat(&self.metrics, index, now);
            if !lane.is_awake() && lane.episode.is_none() {
                continue;
            }
            let is_affordable = lane.episode.is_some() || eyes.can_afford_more();
            if is_affordable
                && (has_beaten || eyes.thorough || !lane.is_resting(now, eyes.is_in_debt()))
            {
                let ended = self.follow_worker(index, has_beaten, now, eyes, census);
                self.keep(Seat::Worker(index as u32), ended);
            }
            next_tick = next_tick.min(self.note_progress(Some(index), now));
        }
        if let Some(tid) = self.spec.body {
            let ended = self.follow_body(tid, eyes, census);
            self.keep(Seat::Body, ended);
            next_tick = next_tick.min(self.note_progress(None, now));
        }
        next_tick
    }

    /// Returns how soon the lane's episode could reach the threshold.
    fn note_progress(&mut self, index: Option<usize>, now: Ms) -> Ms {
        let lane = index.map_or(&self.body, |index| &self.lanes[index]);
        let Some(episode) = &lane.episode else { return Ms::MAX };
        (self.has_episodes, self.awake_at) = (true, now);
        self.has_suspects |= episode.started < now;
        let missing = self.spec.threshold_for(episode) - episode.account.total();
        self.has_news |= missing <= 0.0 && !episode.published;
        let usual = self.spec.threshold / 4.0;
        // Only a sleeper is sure to get there on time, and worth an extra tick.
        let is_due = missing > 0.0 && episode.asleep.is_some() && self.lanes.len() <= 64;
        if is_due { usual.min(missing + 0.05) } else { usual }.max(0.1)
    }

    fn keep(&mut self, seat: Seat, ended: Option<Episode>) {
        if let Some(episode) =
            ended.filter(|one| self.spec.is_stall(one) && self.ended.len() < MAX_ENDED)
        {
            self.ended.push((seat, episode));
            self.has_news = true;
        }
    }

    /// Returns whether anything is amiss.
    pub fn survey(&mut self, now: Ms, viewed: bool, eyes: &mut Eyes, census: &Census) -> bool {
        self.seat_workers(census);
        let is_stuck =
            |lane: &Lane| lane.episode.as_ref().is_some_and(|one| self.spec.is_stall(one));
        let any_stuck = self.lanes.iter().chain([&self.body]).any(is_stuck);
        self.driver.survey(now, &self.lanes, is_stuck, eyes.process());

        let pool = census.tokio.zip(self.address).and_then(|(tokio, address)| {
            let (queued, cap) = tokio.blocking_pool(address, &self.flavor)?;
            let workers =
                if self.flavor == RuntimeFlavor::CurrentThread { 0 } else { self.lanes.len() };
            Some((queued, cap.checked_sub(workers as u64)?))
        });
        let running = self.running_jobs(census);
        let is_of_interest = viewed || self.shutdown_at.is_some();
        self.jobs.survey(now, running, pool, is_of_interest, eyes, census);
        any_stuck || self.jobs.is_backed_up() || self.shutdown_at.is_some()
    }

    pub fn add_to(
        &mut self,
        snapshot: &mut Snapshot,
        id_of: &mut impl FnMut(&Addresses) -> StackId,
    ) {
        let now = snapshot.at_ms;
        let span = now - self.published_at.replace(now).unwrap_or(now);
        for (seat, episode) in self.ended.drain(..) {
            snapshot.stalls.push(episode.to_stall(self.id, seat, true, id_of));
        }
        let seats =
            (0..).map(Seat::Worker).zip(&mut self.lanes).chain([(Seat::Body, &mut self.body)]);
        for (seat, lane) in seats {
            if let Some(episode) = lane.episode.as_mut().filter(|one| self.spec.is_stall(one)) {
                episode.published = true;
                snapshot.stalls.push(episode.to_stall(self.id, seat, false, id_of));
            }
        }
        let jobs = self.jobs.worth_showing();
        snapshot.stalls.extend(jobs.map(|job| job.to_stall(self.id, Seat::Job, false, id_of)));

        let has_sentinel = u64::from(self.shutdown_at.is_none());
        snapshot.runtimes.push(Runtime {
            id: self.id,
            name: self.name.clone(),
            threshold_ms: self.spec.threshold,
            test: self.spec.test,
            busy: self.lanes.iter_mut().map(|lane| lane.take_busy_percent(now, span)).collect(),
            active: self.lanes.iter().filter(|lane| lane.episode.is_some()).count() as u32,
            tasks: (self.metrics.num_alive_tasks() as u64).saturating_sub(has_sentinel),
            queued: self.metrics.global_queue_depth() as u64,
            blocking: self.jobs.snapshot(now),
            unpolled_driver: self.driver.snapshot(now),
            shutdown_ms: self.shutdown_at.map(|at| rounded(now - at)),
        });
        self.has_news = false;
    }
}
