//! Asks, when an executor is wholly stuck, whether any other thread could still free it.

use super::census::Census;
use super::eyes::Eyes;
use super::runtime::WatchedRuntime;
use super::stack_table::StackTable;
use crate::os::ThreadState;
use crate::snapshot::{Bystanders, Ms, Runtime, Snapshot};

const MAX_STACKS: usize = 64;

#[derive(Default)]
pub(super) struct Cache {
    last: Option<(Ms, Bystanders)>,
    /// The most lively threads seen since the executor got stuck. A thread that holds a lock may
    /// well be caught waiting for another now and then.
    lively: u32,
}

impl Cache {
    pub fn if_needed(
        &mut self,
        snapshot: &Snapshot,
        runtimes: &[WatchedRuntime],
        census: &Census,
        eyes: &mut Eyes,
        stacks: &mut StackTable,
    ) -> Option<Bystanders> {
        let now = snapshot.at_ms;
        let is_pinned = |runtime: &&Runtime| {
            let waiting =
                snapshot.stuck_workers(runtime.id).filter(|stall| stall.still_ms() >= 100.0);
            waiting.count() == runtime.workers()
        };
        let pinned: Vec<u64> = (snapshot.runtimes.iter().filter(is_pinned))
            .filter_map(|stuck| runtimes.iter().find(|runtime| runtime.id() == stuck.id)?.address())
            .collect();
        let shuts_down =
            snapshot.runtimes.iter().any(|r| r.shutdown_ms.is_some_and(|ms| ms >= 200.0));
        let Some(process) = eyes.process().filter(|_| shuts_down || !pinned.is_empty()) else {
            *self = Self::default();
            return None;
        };
        if let Some((_, known)) = self.last.as_ref().filter(|(at, _)| now - at < 450.0) {
            return Some(known.clone());
        }

        let mut found = Bystanders::default();
        for (&tid, thread) in &census.threads {
            let is_stuck_worker = snapshot
                .ongoing()
                .any(|stall| stall.thread == tid && stall.seat != crate::snapshot::Seat::Job);
            // The idle threads of a stuck runtime's blocking pool only wake to end themselves.
            let is_idle_in_pool =
                pinned.contains(&thread.context.runtime) && thread.context.task.is_none();
            if is_stuck_worker || census.is_ours(tid) {
                continue;
            }
            match process.state(tid) {
                Some(ThreadState::Asleep(Some(call))) if call.is_futex() => {
                    found.lively += u32::from(call.timed && !is_idle_in_pool);
                    if shuts_down
                        && thread.context.task.is_none()
                        && found.stacks.len() < MAX_STACKS
                    {
                        let stack = eyes.stack_of_sleeper(tid, call.registers);
                        found.stacks.extend(stack.map(|stack| stacks.id_of(&stack)));
                    }
                }
                Some(_) => found.lively += 1,
                None => {}
            }
        }
        self.lively = self.lively.max(found.lively);
        found.lively = self.lively;
        Some(self.last.insert((now, found)).1.clone())
    }
}
