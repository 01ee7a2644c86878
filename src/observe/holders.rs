//! Works out what each holder of a pool is doing: suspended, running, or on a thread of its own.

use std::collections::HashMap;

use super::census::Census;
use super::moved::Moved;
use super::runtime::WatchedRuntime;
use crate::instrument::pool::{Holding, Owner};
use crate::os::Tid;
use crate::snapshot::{Holder, HolderState, Ms, ms, rounded};

/// Where each task is at this moment, and which runtime each thread serves.
pub(super) struct Whereabouts<'a> {
    census: &'a Census,
    moved: &'a Moved,
    polled: Vec<(Option<u64>, Tid)>,
    /// Blocking jobs, and tasks in `block_in_place`.
    jobs: HashMap<u64, Tid>,
    runtime_of: HashMap<Tid, u64>,
}

impl<'a> Whereabouts<'a> {
    pub fn new(census: &'a Census, runtimes: &[WatchedRuntime], moved: &'a Moved) -> Self {
        let polls = runtimes.iter().flat_map(WatchedRuntime::polls);
        let mut found = Self {
            census,
            moved,
            polled: polls.filter_map(|seen| Some((seen.poll.task, seen.thread?))).collect(),
            jobs: HashMap::new(),
            runtime_of: census
                .slots()
                .map(|slot| (slot.tid, slot.seat().0))
                .filter(|(_, id)| *id != 0)
                .collect(),
        };
        for (&tid, thread) in &census.threads {
            found.jobs.extend(thread.context.task.map(|task| (task, tid)));
            let serves =
                |runtime: &&WatchedRuntime| runtime.address() == Some(thread.context.runtime);
            found
                .runtime_of
                .extend(runtimes.iter().find(serves).map(|runtime| (tid, runtime.id())));
        }
        for runtime in runtimes {
            found.runtime_of.extend(runtime.worker_threads().map(|tid| (tid, runtime.id())));
        }
        found
    }

    pub fn holder(&self, pool: u32, holding: &Holding, now: Ms, watching_since: Ms) -> Holder {
        let owner = self.moved.thread_of(holding.mark).map_or(holding.owner, |thread| {
            let task = self.census.threads.get(&thread).and_then(|found| found.context.task);
            Owner { task, thread, on_worker: false }
        });
        let is_owner = |&&(task, tid): &&(Option<u64>, Tid)| {
            task == owner.task && (task.is_some() || tid == owner.thread)
        };
        let in_job = owner.task.and_then(|task| self.jobs.get(&task));
        let (state, thread) = match (self.polled.iter().find(is_owner), in_job) {
            (Some(&(_, tid)), _) => (HolderState::Running, tid),
            (None, Some(&tid)) => (HolderState::Job, tid),
            _ if owner.on_worker => (HolderState::Suspended, owner.thread),
            _ if owner.task.is_none() => (HolderState::Thread, owner.thread),
            _ if self.census.tokio.is_none() => (HolderState::Job, owner.thread),
            _ => (HolderState::HandedBack, owner.thread),
        };
        let is_on_thread = !matches!(state, HolderState::Suspended | HolderState::HandedBack);
        let checkout =
            self.census.slot(thread).filter(|_| is_on_thread).and_then(|slot| slot.checkout());
        let waits_here = checkout.filter(|(its_pool, _)| *its_pool == pool).map(|(_, site)| site);
        Holder {
            site: holding.site.frame().unwrap_or_default(),
            label: holding.named.get().and_then(|site| site.label.as_deref()).map(Into::into),
            age_ms: rounded((now - ms(holding.since).max(watching_since)).max(0.0)),
            state,
            task: owner.task,
            thread,
            thread_name: (state == HolderState::Thread)
                .then(|| self.census.thread_name(thread))
                .flatten()
                .unwrap_or_default(),
            runtime: self.runtime_of.get(&thread).copied(),
            wants_more_at: waits_here.unwrap_or(holding.wants_more_at).frame(),
        }
    }
}
