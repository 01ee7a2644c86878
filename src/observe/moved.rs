//! Finds connections that were moved to another thread and not used there yet.
//!
//! A move runs no code, so the holder on record is still the task that made it, and a wait for
//! that connection would look like a deadlock. But each `Held` carries a mark of its own, which
//! then lies on the new holder's stack.

use std::collections::HashMap;

use super::census::Census;
use crate::instrument::pool::Mark;
use crate::os::{Process, ThreadState, Tid};
use crate::snapshot::Ms;

const SEARCHED_BYTES: u64 = 64 * 1024;
const MAX_THREADS: usize = 256;
const VALID_MS: Ms = 1000.0;

#[derive(Default)]
pub(super) struct Moved {
    /// The thread that has each mark that was searched for, if one does.
    found: HashMap<u64, Option<Tid>>,
    searched_at: Ms,
}

impl Moved {
    pub fn thread_of(&self, mark: u64) -> Option<Tid> {
        *self.found.get(&mark)?
    }

    /// `marks` are those of the holds that workers are stuck waiting for.
    pub fn search(
        &mut self,
        now: Ms,
        marks: Vec<u64>,
        process: Option<Process>,
        census: &Census,
        is_worker: impl Fn(Tid) -> bool,
    ) {
        if marks.iter().all(|mark| self.found.contains_key(mark))
            && now - self.searched_at < VALID_MS
        {
            return;
        }
        self.found = marks.into_iter().map(|mark| (mark, None)).collect();
        self.searched_at = now;
        let Some(process) = process.filter(|_| !self.found.is_empty()) else { return };
        let mut stack = Vec::new();
        let others =
            census.threads.iter().filter(|(tid, _)| !is_worker(**tid) && !census.is_ours(**tid));
        for (&tid, thread) in others.take(MAX_THREADS) {
            let Some(ThreadState::Asleep(Some(call))) = process.state(tid) else { continue };
            // A spawned thread's stack ends at its control block, and the next one's begins.
            let to_end = thread.anchor.and_then(|anchor| anchor.checked_sub(call.registers.sp));
            stack.resize(to_end.unwrap_or(u64::MAX).min(SEARCHED_BYTES) as usize, 0);
            let length = process.read(call.registers.sp, &mut stack);
            for word in stack[..length].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)) {
                if let Some(holder) =
                    Mark::could_be(word).then(|| self.found.get_mut(&word)).flatten()
                {
                    *holder = Some(tid);
                }
            }
        }
    }
}
