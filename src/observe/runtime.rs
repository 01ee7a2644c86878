//! One watched runtime: finds its workers' threads, and tells which poll each is in.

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
use crate::introspect::{PollId, id_number};
use crate::os::Tid;
use crate::snapshot::{Ms, Runtime, Seat, Snapshot, StackId, TestScope, rounded};

/// Stalls that have ended are kept for the next snapshot, up to this many.
const MAX_ENDED: usize = 4096;
/// A missing worker is searched for at each of this many ticks, and then at each survey.
const EAGER_SEARCHES: u32 = 4;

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

    pub fn has_episodes(&self) -> bool {
        self.has_episodes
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

    /// Returns how soon it wants the next tick.
    pub fn tick(&mut self, now: Ms, eyes: &mut Eyes, census: &mut Census) -> Ms {
        if self.shutdown_at.is_none() && self.spec.shut_down.load(Relaxed) {
            (self.shutdown_at, self.has_news) = (Some(now), true);
        }
        if self.left {
            return 0.1;
        }
        self.has_episodes = false;
        self.awake_at = self.awake_at.min(now);
        let threshold = self.spec.threshold;
        let is_dozing = now - self.awake_at > 1000.0 && !eyes.thorough;
        let mut next_tick = (threshold * if is_dozing { 0.45 } else { 0.25 }).clamp(0.1, 25.0);

        self.first_lane = (self.first_lane + 7) % self.lanes.len();
        for index in (self.first_lane..self.lanes.len()).chain(0..self.first_lane) {
            let lane = &mut self.lanes[index];
            let has_beaten = lane.read_heartbeat(&self.metrics, index, now);
            if !lane.is_awake() && lane.episode.is_none() {
                continue;
            }
            let is_affordable = lane.episode.is_some() || eyes.can_afford_more();
            if is_affordable && (has_beaten || !lane.is_resting(now)) {
                let ended = self.follow_worker(index, now, eyes, census);
                self.keep(Seat::Worker(index as u32), ended);
            }
            next_tick = next_tick.min(self.note_progress(Some(index), now));
        }
        if let Some(tid) = self.spec.body {
            census.collect_slots();
            let process = eyes.process();
            let sight =
                || sight_of_body(tid, census, || Some(process?.cpu_time(tid)?.as_nanos() as u64));
            let ended = self.body.follow(sight, threshold, eyes, census);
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
        let missing = self.threshold_for(episode) - episode.account.total();
        self.has_news |= missing <= 0.0 && !episode.published;
        let usual = self.spec.threshold / 4.0;
        // Only a sleeper is sure to get there on time, and worth an extra tick.
        let is_due = missing > 0.0 && episode.asleep.is_some() && self.lanes.len() <= 64;
        if is_due { usual.min(missing + 0.05) } else { usual }.max(0.1)
    }

    /// If a heartbeat stands still for this long, one of the polls between two of them must have
    /// passed the threshold.
    fn threshold_for(&self, episode: &Episode) -> Ms {
        let polls = self.spec.polls_per_heartbeat.filter(|_| episode.sighting.thread.is_none());
        self.spec.threshold * Ms::from(polls.unwrap_or(1))
    }

    fn keep(&mut self, seat: Seat, ended: Option<Episode>) {
        let is_stall = |episode: &Episode| episode.account.total() >= self.threshold_for(episode);
        if let Some(episode) = ended.filter(is_stall).filter(|_| self.ended.len() < MAX_ENDED) {
            self.ended.push((seat, episode));
            self.has_news = true;
        }
    }

    fn follow_worker(
        &mut self,
        index: usize,
        now: Ms,
        eyes: &mut Eyes,
        census: &mut Census,
    ) -> Option<Episode> {
        if !self.lanes[index].is_awake() {
            return self.lanes[index].end(eyes, census);
        }
        let threshold = self.spec.threshold;
        if self.lanes[index].episode.is_some() || census.tokio.is_none() {
            census.collect_slots();
        }
        let Some(tokio) = census.tokio else {
            let heartbeat = self.lanes[index].heartbeat();
            let by_heartbeat = (self.spec.polls_per_heartbeat.is_some()
                && self.shutdown_at.is_none())
            .then_some(Sighting { poll: PollId { sequence: heartbeat, task: None }, thread: None });
            let id = self.id;
            let sight = || sight_by_wrapper(id, index, heartbeat, census).or(by_heartbeat);
            return self.lanes[index].follow(sight, threshold, eyes, census);
        };

        let mut follow = |lane: &mut Lane, census: &Census| {
            let worker = lane.worker;
            let sight =
                || Some(Sighting { poll: tokio.poll(&worker?)?, thread: Some(worker?.tid) });
            lane.follow(sight, threshold, eyes, census)
        };
        let ended = follow(&mut self.lanes[index], census);
        if self.lanes[index].episode.is_none() && self.search_for(index, now, census) {
            follow(&mut self.lanes[index], census);
        }
        if self.lanes[index].episode.is_some() {
            self.lanes[index].unseen = 0;
        }
        ended
    }

    /// Looks for the thread of a worker that is awake and not where it was last seen. It may just
    /// be between two polls, have moved by `block_in_place`, or be outside `block_on`.
    fn search_for(&mut self, index: usize, now: Ms, census: &mut Census) -> bool {
        let lane = &mut self.lanes[index];
        let before = lane.worker;
        lane.unseen = lane.unseen.saturating_add(1);
        if let Some((tokio, tid)) = census.tokio.zip(before.map(|worker| worker.tid))
            && let Some(anchor) = census.threads.get(&tid).and_then(|thread| thread.anchor)
            && let Some(context) = tokio.context(anchor).filter(|c| Some(c.runtime) == self.address)
            && let Some(worker) = tokio.worker(tid, anchor, &context, &self.flavor)
            && worker.index == index
        {
            lane.worker = Some(worker);
            return true;
        }
        if lane.unseen <= EAGER_SEARCHES || census.has_changed() {
            census.sweep(now);
            self.seat_workers(census);
        }
        self.lanes[index].worker != before
    }

    fn seat_workers(&mut self, census: &Census) {
        let Some(tokio) = census.tokio else { return };
        for (&tid, thread) in &census.threads {
            if Some(thread.context.runtime) == self.address
                && let Some(anchor) = thread.anchor
                && let Some(worker) = tokio.worker(tid, anchor, &thread.context, &self.flavor)
                && let Some(lane) = self.lanes.get_mut(worker.index)
            {
                lane.worker = Some(worker);
            }
        }
    }

    /// Returns whether anything is amiss.
    pub fn survey(&mut self, now: Ms, viewed: bool, eyes: &mut Eyes, census: &Census) -> bool {
        self.seat_workers(census);
        let threshold = self.spec.threshold;
        let is_stuck =
            |lane: &Lane| lane.episode.as_ref().is_some_and(|e| e.account.total() >= threshold);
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

    fn running_jobs(&self, census: &Census) -> Vec<Sighting> {
        let job = |task, tid| Sighting { poll: PollId { sequence: 0, task }, thread: Some(tid) };
        if census.tokio.is_none() {
            let is_job = |seat: &(u64, Option<usize>, Option<u64>)| matches!(*seat, (runtime, None, Some(_)) if runtime == self.id);
            let wrapped =
                census.slots().filter(|slot| slot.region().is_some() && is_job(&slot.seat()));
            return wrapped.map(|slot| job(slot.seat().2, slot.tid)).collect();
        }
        let ours = census.threads.iter().filter(|(_, thread)| {
            let context = &thread.context;
            Some(context.runtime) == self.address && context.task.is_some() && !context.polling
        });
        let is_worker = |tid: Tid| self.worker_threads().any(|worker| worker == tid);
        let jobs = ours.filter(|(tid, thread)| thread.context.scheduler == 0 || !is_worker(**tid));
        jobs.map(|(&tid, thread)| job(thread.context.task, tid)).collect()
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
        for index in (0..self.lanes.len()).map(Some).chain([None]) {
            let lane = index.map_or(&self.body, |index| &self.lanes[index]);
            if lane.episode.as_ref().is_some_and(|e| e.account.total() >= self.threshold_for(e))
                && let Some(episode) =
                    &mut index.map_or(&mut self.body, |i| &mut self.lanes[i]).episode
            {
                episode.published = true;
                let seat = index.map_or(Seat::Body, |index| Seat::Worker(index as u32));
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

/// The wrapper that a worker's thread says it is in. A heartbeat ends the sighting, because the
/// thread may have handed the worker on by `block_in_place`.
fn sight_by_wrapper(
    runtime: u64,
    index: usize,
    heartbeat: u64,
    census: &Census,
) -> Option<Sighting> {
    census.slots().find_map(|slot| {
        let region = slot.region()?;
        let (its_runtime, worker, task) = slot.seat();
        let poll = PollId { sequence: heartbeat.rotate_left(32) ^ region, task };
        ((its_runtime, worker) == (runtime, Some(index)))
            .then_some(Sighting { poll, thread: Some(slot.tid) })
    })
}

/// A body that is not wrapped has no poll counter. Its CPU time stands in for one, which follows
/// it through one unbroken sleep.
fn sight_of_body(
    tid: Tid,
    census: &Census,
    cpu_time: impl Fn() -> Option<u64>,
) -> Option<Sighting> {
    let wrapped = census.slot(tid).and_then(|slot| slot.region());
    let unwrapped =
        || census.context_now(tid).filter(|context| context.polling).and_then(|_| cpu_time());
    let sequence = wrapped.or_else(unwrapped)?;
    Some(Sighting { poll: PollId { sequence, task: None }, thread: Some(tid) })
}
