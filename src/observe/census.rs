//! The process's threads, and what each is to tokio.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::runtime::WatchedRuntime;
use crate::instrument::shared::Sight;
use crate::instrument::slot::{NEW_SLOTS, Slot};
use crate::introspect::{Introspector, ThreadContext};
use crate::os::{self, Process, Tid};
use crate::snapshot::Ms;

/// Threads are listed this often even if their number has stayed the same.
const RELIST_MS: Ms = 3000.0;

pub(super) struct Thread {
    pub anchor: Option<u64>,
    /// As of the last [`Census::refresh`]. Not read for threads that are known to be workers.
    pub context: ThreadContext,
}

pub(super) struct Census {
    process: Option<Process>,
    pub tokio: Option<Introspector>,
    pub threads: HashMap<Tid, Thread>,
    slots: HashMap<Tid, Arc<Slot>>,
    listed_at: Ms,
    swept_at: Ms,
}

impl Census {
    pub fn new(sight: Sight) -> Self {
        Self {
            process: sight.process,
            tokio: sight.tokio,
            threads: HashMap::new(),
            slots: HashMap::new(),
            listed_at: Ms::MIN,
            swept_at: Ms::MIN,
        }
    }

    /// Reads the contexts of the threads that are not workers.
    pub fn refresh(&mut self, now: Ms, runtimes: &[WatchedRuntime]) {
        self.collect_slots();
        self.slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        if now - self.listed_at >= RELIST_MS || self.has_changed() {
            self.list(now);
        }
        let workers: HashSet<Tid> =
            runtimes.iter().flat_map(WatchedRuntime::worker_threads).collect();
        self.read_contexts(|tid| !workers.contains(&tid));
    }

    /// Lists the threads and reads every context, to find a worker. At most once a tick.
    pub fn sweep(&mut self, now: Ms) {
        if std::mem::replace(&mut self.swept_at, now) != now {
            self.list(now);
            self.read_contexts(|_| true);
        }
    }

    pub fn has_changed(&self) -> bool {
        let count = self.process.and_then(|process| process.thread_count());
        count.is_some_and(|count| count != self.threads.len())
    }

    fn list(&mut self, now: Ms) {
        self.listed_at = now;
        // Without a free descriptor there is no listing, and the last one has to do.
        let Some((process, Ok(tids))) = self.process.map(|p| (p, p.threads())) else { return };
        let mut known = std::mem::take(&mut self.threads);
        for tid in tids {
            // A thread has no anchor for the first instant of its life.
            let anchor = known.remove(&tid).and_then(|thread| thread.anchor);
            let anchor = anchor.or_else(|| process.anchor(tid));
            self.threads.insert(tid, Thread { anchor, context: ThreadContext::default() });
        }
    }

    fn read_contexts(&mut self, wanted: impl Fn(Tid) -> bool) {
        let (Some(process), Some(tokio)) = (self.process, self.tokio) else { return };
        for (&tid, thread) in &mut self.threads {
            thread.context = ThreadContext::default();
            if !wanted(tid) {
                continue;
            }
            thread.anchor = thread.anchor.or_else(|| process.anchor(tid));
            let Some(context) = thread.anchor.and_then(|anchor| tokio.context(anchor)) else {
                continue;
            };
            // A thread that has ended leaves its memory to the next one.
            let is_in_use = context.task.is_some() || context.scheduler != 0;
            match is_in_use && process.anchor(tid) != thread.anchor {
                true => (thread.anchor, self.listed_at) = (None, Ms::MIN),
                false => thread.context = context,
            }
        }
    }

    /// The thread's context at this moment.
    pub fn context_now(&self, tid: Tid) -> Option<ThreadContext> {
        let known = self.threads.get(&tid).and_then(|thread| thread.anchor);
        self.tokio?.context(known.or_else(|| self.process?.anchor(tid))?)
    }

    pub fn collect_slots(&mut self) {
        self.slots.extend(NEW_SLOTS.take().into_iter().map(|slot| (slot.tid, slot)));
    }

    pub fn slot(&self, tid: Tid) -> Option<&Slot> {
        self.slots.get(&tid).map(|slot| &**slot)
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.values().map(|slot| &**slot)
    }

    pub fn thread_name(&self, tid: Tid) -> Option<String> {
        let given = self.slot(tid).map(|slot| slot.thread_name.clone());
        given.filter(|name| !name.is_empty()).or_else(|| self.process?.thread_name(tid))
    }

    pub fn is_ours(&self, tid: Tid) -> bool {
        self.thread_name(tid).is_some_and(|name| name.starts_with(os::THREAD_PREFIX))
    }
}
