//! From snapshots to findings. Nothing here touches the program, a clock or the system.
//!
//! Each pattern is a pure function of one snapshot. [`History`] remembers what they found, and
//! adds up the stalls.

mod history;
mod parts;
mod patterns;
mod pool_stats;
pub(crate) mod site;
mod stalls;
mod tally;
pub(crate) mod waits;
mod wording;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use history::History;

use crate::snapshot::{Snapshot, Stack, StackId, Stall, TestScope};
use site::Place;

pub(crate) type Stacks = BTreeMap<StackId, Arc<Stack>>;

/// A snapshot, with the stacks that it refers to.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub stacks: &'a Stacks,
    /// The process is seen from outside, so what is not on a stack is inferred.
    pub attached: bool,
}

impl View<'_> {
    /// Whether none of the stall's stacks is still waiting for its names.
    pub fn is_named(&self, stall: &Stall) -> bool {
        stall.stack_ids().all(|id| self.stacks.get(&id).is_none_or(|stack| stack.named))
    }

    fn is_all_named(&self) -> bool {
        self.snapshot.ongoing().all(|stall| self.is_named(stall))
    }

    /// Where the stall has spent most of its time.
    pub fn place(&self, stall: &Stall) -> Place {
        Place::of_most_time(stall, self.stacks)
    }

    /// Where the stalled thread is now.
    pub fn place_now(&self, stall: &Stall) -> Place {
        match &stall.wait {
            Some(wait) => Place::new(stall, wait.stack, wait.syscall.clone(), self.stacks),
            None => self.place(stall),
        }
    }

    fn test(&self, runtime: Option<u64>) -> Option<TestScope> {
        self.snapshot.runtime(runtime?)?.test
    }

    /// Whether the host is taking so much time that slowness proves nothing about the program.
    fn is_throttled(&self) -> bool {
        let host = &self.snapshot.host;
        host.quota_share.max(host.stopped_share).max(host.crowded_share) >= 0.15
    }
}
