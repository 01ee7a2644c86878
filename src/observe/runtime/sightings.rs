//! Finds a runtime's threads, and the poll or job that each is in.
//!
//! Tokio's own state tells this where it can be read. Elsewhere the wrappers and the heartbeat do.

use super::WatchedRuntime;
use crate::instrument::slot::Slot;
use crate::introspect::{PollId, Worker};
use crate::observe::census::Census;
use crate::observe::episode::{Episode, Sighting};
use crate::observe::eyes::Eyes;
use crate::observe::lane::Lane;
use crate::os::Tid;
use crate::snapshot::Ms;

/// A missing worker is searched for at each of this many ticks, and then at each survey.
const EAGER_SEARCHES: u32 = 4;

impl WatchedRuntime {
    pub(super) fn follow_worker(
        &mut self,
        index: usize,
        has_beaten: bool,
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

        eyes.start_spending();
        if self.shutdown_at.is_some() {
            // Its thread may have gone on to another runtime, whose core has the same address.
            let has_left = |worker: &mut Worker| {
                census.context_now(worker.tid).map(|now| now.runtime) != self.address
            };
            self.lanes[index].worker.take_if(has_left);
        }
        let follow = |lane: &mut Lane, eyes: &mut Eyes, census: &Census| {
            let worker = lane.worker;
            let sight =
                || Some(Sighting { poll: tokio.poll(&worker?)?, thread: Some(worker?.tid) });
            lane.follow(sight, threshold, eyes, census)
        };
        let ended = follow(&mut self.lanes[index], eyes, census);
        if self.lanes[index].episode.is_none()
            && eyes.can_afford_more()
            && self.search_for(index, has_beaten, now, census)
        {
            follow(&mut self.lanes[index], eyes, census);
        }
        if self.lanes[index].episode.is_some() {
            self.lanes[index].unseen = 0;
        }
        ended
    }

    /// Looks for the thread of a worker that is awake and not where it was last seen. It may just
    /// be between two polls, have moved by `block_in_place`, or be outside `block_on`.
    fn search_for(&mut self, index: usize, has_beaten: bool, now: Ms, census: &mut Census) -> bool {
        let lane = &mut self.lanes[index];
        let before = lane.worker;
        lane.unseen = if has_beaten { 0 } else { lane.unseen.saturating_add(1) };
        if let Some((tokio, tid)) = census.tokio.zip(before.map(|worker| worker.tid))
            && let Some(anchor) = census.threads.get(&tid).and_then(|thread| thread.anchor)
            && let Some(context) = tokio.context(anchor).filter(|c| Some(c.runtime) == self.address)
            && let Some(worker) = tokio.worker(tid, anchor, &context, &self.flavor)
            && worker.index == index
        {
            lane.worker = Some(worker);
            return true;
        }
        // One that has just shown progress is not stuck, wherever it is.
        let is_missing = lane.unseen > 0 || before.is_none();
        if is_missing && (lane.unseen <= EAGER_SEARCHES || census.has_changed()) {
            census.sweep(now);
            self.seat_workers(census);
        }
        self.lanes[index].worker != before
    }

    pub(super) fn seat_workers(&mut self, census: &Census) {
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

    pub(super) fn follow_body(
        &mut self,
        tid: Tid,
        eyes: &mut Eyes,
        census: &mut Census,
    ) -> Option<Episode> {
        census.collect_slots();
        let process = eyes.process();
        let sight =
            || sight_of_body(tid, census, || Some(process?.cpu_time(tid)?.as_nanos() as u64));
        self.body.follow(sight, self.spec.threshold, eyes, census)
    }

    pub(super) fn running_jobs(&self, census: &Census) -> Vec<Sighting> {
        let job = |task, tid| Sighting { poll: PollId { sequence: 0, task }, thread: Some(tid) };
        if census.tokio.is_none() {
            let in_job = |slot: &Slot| match (slot.region()?, slot.seat()) {
                (_, (runtime, None, task @ Some(_))) if runtime == self.id => {
                    Some(job(task, slot.tid))
                }
                _ => None,
            };
            return census.slots().filter_map(in_job).collect();
        }
        let ours = census.threads.iter().filter(|(_, thread)| {
            let context = &thread.context;
            Some(context.runtime) == self.address && context.task.is_some() && !context.polling
        });
        let is_worker = |tid: Tid| self.worker_threads().any(|worker| worker == tid);
        let jobs = ours.filter(|(tid, thread)| thread.context.scheduler == 0 || !is_worker(**tid));
        jobs.map(|(&tid, thread)| job(thread.context.task, tid)).collect()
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
