//! The threads that might end an executor's wait, or that wait for its shutdown.

use super::threads::Threads;
use crate::observe::eyes::Eyes;
use crate::observe::stack_table::StackTable;
use crate::os::ThreadState;
use crate::snapshot::{Bystanders, Runtime, Seat, Snapshot};

const MAX_STACKS: usize = 64;

pub(super) fn if_needed(
    snapshot: &Snapshot,
    threads: &Threads,
    eyes: &mut Eyes,
    stacks: &mut StackTable,
) -> Option<Bystanders> {
    let shuts_down = snapshot.runtimes.iter().any(|runtime| runtime.shutdown_ms.is_some());
    if !shuts_down && !snapshot.runtimes.iter().any(|runtime| is_pinned(snapshot, runtime)) {
        return None;
    }
    let mut found = Bystanders::default();
    for (&tid, thread) in &threads.all {
        let is_stuck = snapshot.ongoing().any(|it| it.thread == tid && it.seat != Seat::Job);
        if is_stuck || threads.is_blockwatchs(tid) {
            continue;
        }
        let has_task = thread.context.is_some_and(|context| context.task.is_some());
        match threads.process.state(tid) {
            Some(ThreadState::Asleep(Some(call))) if call.is_futex() => {
                // The idle threads of a blocking pool only wake to end themselves.
                found.lively += u32::from(call.timed && (has_task || thread.context.is_none()));
                if shuts_down && !has_task && found.stacks.len() < MAX_STACKS {
                    let stack = eyes.stack_of_sleeper(tid, call.registers);
                    found.stacks.extend(stack.map(|stack| stacks.id_of(&stack)));
                }
            }
            Some(_) => found.lively += 1,
            None => {}
        }
    }
    Some(found)
}

/// Whether every worker waits for some other thread.
pub(super) fn is_pinned(snapshot: &Snapshot, runtime: &Runtime) -> bool {
    let waits = snapshot.stuck_workers(runtime.id).filter_map(|stall| stall.wait.as_ref());
    runtime.workers() > 0 && waits.filter(|wait| wait.is_futex()).count() == runtime.workers()
}
