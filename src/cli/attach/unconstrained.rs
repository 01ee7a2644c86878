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
    /// The stack pointer at which each worker is known to be parked.
    parked: HashMap<Tid, u64>,
}

#[derive(Default)]
struct Questions {
    asked: StackTable,
    open: Vec<RawStack>,
    /// Whether each stack is in a task.
    answers: HashMap<Addresses, bool>,
}

impl Unconstrained {
    /// Returns whether some worker might yet turn out to be stuck.
    pub fn look_for(&mut self, workers: &mut [Worker], threads: &Threads, eyes: &mut Eyes) -> bool {
        self.parked.retain(|tid, _| threads.all.contains_key(tid));
        let mut is_unsure = false;
        for worker in workers.iter_mut().filter(|worker| worker.episode.is_none()) {
            let Some(tid) = worker.thread else { continue };
            let context = threads.context_now(tid).filter(|context| !context.has_budget);
            let Some(ThreadState::Asleep(Some(call))) = threads.process.state(tid) else {
                continue;
            };
            let sp = call.registers.sp;
            if context.is_none() || self.parked.get(&tid) == Some(&sp) {
                continue;
            }
            let Some(stack) = eyes.stack_of_sleeper(tid, call.registers) else { continue };
            let answer = lock(&self.questions).ask(&stack, eyes);
            let has_not_moved = || {
                threads.context_now(tid) == context
                    && threads.process.state(tid) == Some(ThreadState::Asleep(Some(call)))
            };
            match answer {
                Some(false) => drop(self.parked.insert(tid, sp)),
                Some(true) if has_not_moved() => {
                    worker.unconstrained = context.and_then(|it| it.task)
                }
                _ => {}
            }
            is_unsure |= answer != Some(false);
        }
        is_unsure
    }

    pub fn answer(&self, mut frames_of: impl FnMut(&RawStack) -> Vec<Frame>) {
        let open = std::mem::take(&mut lock(&self.questions).open);
        for stack in open {
            let answer = is_in_task(&frames_of(&stack));
            lock(&self.questions).answers.insert(stack.addresses, answer);
        }
    }
}

impl Questions {
    fn ask(&mut self, stack: &Addresses, eyes: &mut Eyes) -> Option<bool> {
        if self.answers.len() >= MAX_STACKS {
            *self = Self::default();
        }
        self.asked.id_of(stack);
        self.open.extend(self.asked.take_new(|address| eyes.locate(address)));
        self.answers.get(stack).copied()
    }
}

/// Whether, from the outside in, a scheduler polls a task which calls the program's own code.
fn is_in_task(frames: &[Frame]) -> bool {
    let scheduler = frames.iter().position(|frame| frame.is_in_tokio("runtime::scheduler"));
    let polled = &frames[..scheduler.unwrap_or(0)];
    let mut around_user = polled.iter().skip_while(|frame| frame.origin != Origin::User);
    around_user.any(|frame| frame.is_in_tokio("runtime::task"))
}
