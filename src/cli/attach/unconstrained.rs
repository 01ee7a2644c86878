//! Finds workers that sleep in an `unconstrained` task.
//!
//! Such a task has no budget, so in memory its worker looks parked. Only its stack tells, once
//! that has names, and names come from another thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::threads::Threads;
use super::worker::Worker;
use crate::instrument::lock;
use crate::observe::episode::Addresses;
use crate::observe::eyes::Eyes;
use crate::observe::stack_table::{MAX_STACKS, RawStack, StackTable};
use crate::os::{ThreadState, Tid};
use crate::snapshot::{Frame, Origin};

#[derive(Clone, Default)]
pub(super) struct Unconstrained {
    questions: Arc<Mutex<Questions>>,
    /// The stack of each parked worker, and the stack pointer that it had then.
    parked: HashMap<Tid, (u64, Addresses)>,
}

#[derive(Default)]
struct Questions {
    asked: StackTable,
    open: Vec<RawStack>,
    in_task: Vec<Addresses>,
}

impl Unconstrained {
    pub fn look_for(&mut self, workers: &mut [Worker], threads: &Threads, eyes: &mut Eyes) {
        self.parked.retain(|tid, _| threads.all.contains_key(tid));
        for worker in workers.iter_mut().filter(|worker| worker.episode.is_none()) {
            let Some(tid) = worker.thread else { continue };
            let before = threads.context_now(tid).filter(|context| !context.has_budget);
            let Some(ThreadState::Asleep(Some(call))) = threads.process.state(tid) else {
                continue;
            };
            let sp = call.registers.sp;
            let stack = match self.parked.get(&tid) {
                Some((known, stack)) if *known == sp => Some(stack.clone()),
                _ => eyes.stack_of_sleeper(tid, call.registers),
            };
            let Some((stack, context)) = stack.zip(before) else { continue };
            let mut questions = lock(&self.questions);
            questions.asked.id_of(&stack);
            let new = questions.asked.take_new(|address| eyes.locate(address));
            questions.open.extend(new);
            if !questions.in_task.contains(&stack) {
                self.parked.insert(tid, (sp, stack));
            } else if self.parked.remove(&tid).is_none()
                && threads.context_now(tid) == before
                && threads.process.state(tid) == Some(ThreadState::Asleep(Some(call)))
            {
                worker.unconstrained = context.task;
            }
        }
    }

    pub fn answer(&self, mut frames_of: impl FnMut(&RawStack) -> Vec<Frame>) {
        let open = std::mem::take(&mut lock(&self.questions).open);
        for stack in open.into_iter().filter(|stack| is_in_task(&frames_of(stack))) {
            let in_task = &mut lock(&self.questions).in_task;
            in_task.truncate(MAX_STACKS);
            in_task.push(stack.addresses);
        }
    }
}

/// Whether, from the outside in, a scheduler polls a task which calls the program's own code.
fn is_in_task(frames: &[Frame]) -> bool {
    let polled = frames.iter().take_while(|frame| !frame.is_in_tokio("runtime::scheduler"));
    let mut around_user = polled.skip_while(|frame| frame.origin != Origin::User);
    around_user.any(|frame| frame.is_in_tokio("runtime::task"))
        && frames.iter().any(|frame| frame.is_in_tokio("runtime::scheduler"))
}
