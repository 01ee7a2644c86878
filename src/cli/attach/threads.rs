//! The threads of the process, and what each is to tokio.

use std::collections::BTreeMap;

use super::context::{Context, Layout, is_shared};
use crate::os::{Process, THREAD_PREFIX, Tid};

/// With no more threads than this, each is read at every tick.
const FEW: usize = 64;
const DYING: std::time::Duration = std::time::Duration::from_millis(20);

pub(super) struct Threads {
    pub process: Process,
    layout: Layout,
    pub all: BTreeMap<Tid, Thread>,
}

#[derive(Default)]
pub(super) struct Thread {
    anchor: Option<u64>,
    pub context: Option<Context>,
}

impl Threads {
    /// `None` unless some thread is a worker.
    pub fn of_workers(process: Process) -> Option<Self> {
        Self::find(process, |context| {
            context.worker.is_some_and(|worker| is_shared(&process, worker.key))
        })
    }

    /// Makes do with a blocking job, which is all that a runtime has left while it shuts down.
    /// That is weaker evidence, and only for a program that is known to have tokio in it.
    pub fn of_jobs(process: Process) -> Option<Self> {
        Self::find(process, |context| context.task.is_some())
    }

    fn find(process: Process, is_convincing: impl Fn(&Context) -> bool) -> Option<Self> {
        let in_thread = |tid| {
            let anchor = process.anchor(tid)?;
            // The main thread's locals lie next to those of some other thread. Its stack is above
            // them all, while each other thread has its stack below its own.
            let is_own = |context: &Context| {
                (tid == process.pid()) == context.worker.is_some_and(|it| it.frame > anchor)
            };
            Layout::find(&process, anchor, |context| {
                is_own(context) && is_convincing(context) && is_shared(&process, context.runtime)
            })
        };
        let layout = process.threads().ok()?.into_iter().find_map(in_thread)?;
        Some(Self { process, layout, all: BTreeMap::new() })
    }

    /// Reads every thread if `thorough`, and otherwise only the workers. Returns `false` once the
    /// process has ended, or has become another program.
    pub fn refresh(&mut self, thorough: bool) -> bool {
        let is_worker =
            |thread: &Thread| thread.context.is_some_and(|context| context.worker.is_some());
        let workers: Vec<Tid> =
            self.all.iter().filter(|(_, one)| is_worker(one)).map(|(tid, _)| *tid).collect();
        let is_alive = self.read(thorough);
        let is_gone = |tid| self.all.get(tid).is_none_or(|thread| thread.context.is_none());
        if is_alive && workers.iter().any(is_gone) {
            // The threads of a dying process go one by one, and this may be the first.
            std::thread::sleep(DYING);
            return self.read(true);
        }
        is_alive
    }

    fn read(&mut self, thorough: bool) -> bool {
        let Self { process, layout, all } = self;
        let thorough = thorough || all.len() <= FEW;
        if thorough {
            let mut before = std::mem::take(all);
            let listed = process.threads().unwrap_or_default().into_iter();
            *all = listed.map(|tid| (tid, before.remove(&tid).unwrap_or_default())).collect();
        }
        let mut is_alive = false;
        for (&tid, thread) in all {
            if thorough || thread.context.is_some_and(|context| context.worker.is_some()) {
                let anchor = process.anchor(tid);
                if tid == process.pid() && thread.anchor.is_some() && anchor != thread.anchor {
                    return false;
                }
                thread.anchor = anchor;
                thread.context = anchor.and_then(|anchor| layout.read(process, anchor));
            }
            is_alive |= thread.anchor.is_some();
        }
        is_alive
    }

    pub fn context_now(&self, tid: Tid) -> Option<Context> {
        self.layout.read(&self.process, self.all.get(&tid)?.anchor?)
    }

    /// The threads that are in a runtime.
    pub fn contexts(&self) -> impl Iterator<Item = (Tid, Context)> {
        self.all.iter().filter_map(|(&tid, thread)| Some((tid, thread.context?)))
    }

    pub fn is_blockwatchs(&self, tid: Tid) -> bool {
        self.process.thread_name(tid).is_some_and(|name| name.starts_with(THREAD_PREFIX))
    }
}
