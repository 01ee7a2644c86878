//! One worker, seen from outside: the thread that has it, and the poll that it is in.

use super::context::{Context, fingerprint};
use super::threads::Threads;
use crate::introspect::PollId;
use crate::observe::episode::{Episode, Sighting};
use crate::observe::eyes::Eyes;
use crate::os::{ThreadState, Tid};
use crate::snapshot::Ms;

pub(super) struct Worker {
    pub key: u64,
    pub thread: Option<Tid>,
    pub core: Option<u64>,
    pub episode: Option<Episode>,
    /// A task that is polled without a budget, and that a stack has shown to be one.
    pub unconstrained: Option<u64>,
    /// Ticks since the last snapshot, and those of them at which it was in a poll.
    ticks: (u32, u32),
}

impl Worker {
    pub fn new(key: u64) -> Self {
        Self { key, thread: None, core: None, episode: None, unconstrained: None, ticks: (0, 0) }
    }

    pub fn take_busy_percent(&mut self) -> u8 {
        match std::mem::take(&mut self.ticks) {
            (0, _) => 100 * u8::from(self.episode.is_some()),
            (all, busy) => (busy * 100 / all) as u8,
        }
    }

    /// The poll that `context` shows, if its thread has this worker's core.
    fn sight(
        &self,
        context: Option<Context>,
        next_core: Option<u64>,
        threads: &Threads,
    ) -> Option<Sighting> {
        let Context { task, has_budget, worker, .. } = context?;
        let core = worker.filter(|worker| worker.key == self.key)?.core?;
        (has_budget || (task.is_some() && task == self.unconstrained)).then(|| {
            let next_core = next_core.filter(|&next| next > core);
            let poll = PollId { sequence: fingerprint(&threads.process, core, next_core), task };
            Sighting { poll, thread: self.thread }
        })
    }

    /// Follows the poll that it is in. Returns the episode that has ended, if any.
    pub fn follow(
        &mut self,
        threshold: Ms,
        next_core: Option<u64>,
        threads: &Threads,
        eyes: &mut Eyes,
    ) -> Option<Episode> {
        let mut ended = self.episode.take();
        let sight = |context| self.sight(context, next_core, threads);
        let sight_now = || sight(self.thread.and_then(|tid| threads.context_now(tid)));
        let mut seen = sight(self.thread.and_then(|tid| threads.all.get(&tid)?.context));
        let mut next = None;
        if let Some(episode) = &mut ended {
            // A thread that has not run is in the same poll, whatever lies beside its core.
            let is_asleep = has_not_run(episode, threads);
            let followed = Some(episode.sighting);
            let is_same = || is_asleep() || sight_now() == followed;
            if (seen == followed || is_asleep()) && eyes.look(episode, threshold / 2.0, is_same) {
                next = ended.take();
            } else {
                eyes.close(episode);
                seen = sight_now();
            }
        }
        self.episode = next.or_else(|| seen.map(|sighting| eyes.open(sighting)));
        self.ticks = (self.ticks.0 + 1, self.ticks.1 + u32::from(self.episode.is_some()));
        ended
    }
}

/// Tells whether the thread is still in the sleep that it was in at the last look.
fn has_not_run(episode: &Episode, threads: &Threads) -> impl Fn() -> bool + use<> {
    let (process, cpu) = (threads.process, episode.account.last().cpu);
    let sleeper = episode.sighting.thread.filter(|_| episode.asleep.is_some());
    move || {
        // The state comes first: from outside, a running thread's CPU time is a tick behind.
        sleeper.is_some_and(|tid| {
            matches!(process.state(tid), Some(ThreadState::Asleep(_)))
                && process.cpu_time(tid).map(|time| time.as_secs_f64() * 1000.0) == cpu
        })
    }
}
