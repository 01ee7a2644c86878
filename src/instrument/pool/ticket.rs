//! The two stages of a checkout, as guards, so that no way out of either goes uncounted.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::gates;
use super::held::Held;
use super::holders::{Entry, Mark, Owner};
use super::ledger::{Pool, Shard};
use super::notes::Usage;
use super::timing::Timing;
use crate::instrument::sites::SiteId;
use crate::instrument::slot;

/// A checkout in progress.
pub(super) struct Waiting<'a> {
    shard: &'a Arc<Shard>,
    site: SiteId,
    timing: Option<Box<Timing>>,
    /// Once it has had to wait, whoever that was, if they were holding some of the pool.
    suspended: Option<Option<Owner>>,
    outcome: Outcome,
}

#[derive(Clone, Copy)]
enum Outcome {
    Cancelled,
    Failed,
    Taken,
}

impl<'a> Waiting<'a> {
    #[inline]
    pub fn begin(pool: &'a Pool, site: SiteId, synchronous: bool) -> Self {
        let shard = pool.shard(slot::with(|slot| slot.tid).unwrap_or(0));
        let number = shard.arrived.fetch_add(1, Release);
        let ledger = &*shard.ledger;
        let timing = ledger.notes.choose(number, site).map(|examine| {
            if examine && synchronous {
                let outer_holds = ledger.holders.owned_by(Owner::current());
                outer_holds.for_each(|outer| outer.nested_at.store(site.0, Relaxed));
            }
            let is_ungated = examine && !gates::admitted(Owner::current(), ledger);
            Timing::begin(examine, synchronous, is_ungated)
        });
        if !synchronous && !ledger.is_gate.load(Relaxed) {
            gates::register(&shard.ledger);
        }
        // The only way for a synchronous checkout not to finish is a panic.
        let outcome = if synchronous { Outcome::Failed } else { Outcome::Cancelled };
        Self { shard, site, timing, suspended: None, outcome }
    }

    /// Notes, on whatever the waiting task already holds, that it wants more.
    pub fn suspend(&mut self) {
        if self.suspended.is_none() {
            let owner = Owner::current();
            self.suspended = Some(self.mark_holds(owner, self.site).then_some(owner));
        }
    }

    fn mark_holds(&self, owner: Owner, site: SiteId) -> bool {
        let holds = self.shard.ledger.holders.owned_by(owner);
        holds.map(|hold| hold.wants_more_at.store(site.0, Relaxed)).count() > 0
    }

    #[inline]
    pub fn finish<C, E>(mut self, result: Result<C, E>) -> Result<Held<C>, E> {
        self.outcome = if result.is_ok() { Outcome::Taken } else { Outcome::Failed };
        let connection = result?;
        let owner = Owner::current();
        let mut timing = self.timing.take();
        if let Some(timing) = &mut timing {
            timing.end_wait();
        }
        let mark = self.shard.ledger.holders.claim(owner.thread as usize, self.site, owner);
        let ticket = Ticket { shard: self.shard.clone(), site: self.site, mark, timing };
        Ok(Held::new(ticket, connection))
    }
}

impl Drop for Waiting<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Some(owner)) = self.suspended {
            self.mark_holds(owner, SiteId::NONE);
        }
        if let Some(timing) = &mut self.timing {
            timing.end_wait();
            self.shard.ledger.notes.add(timing.usage(self.site));
        }
        let counter = match self.outcome {
            Outcome::Taken => &self.shard.taken,
            Outcome::Cancelled if !std::thread::panicking() => &self.shard.cancelled,
            Outcome::Cancelled | Outcome::Failed => &self.shard.failed,
        };
        counter.fetch_add(1, Release);
    }
}

/// A hold in progress.
pub(super) struct Ticket {
    shard: Arc<Shard>,
    site: SiteId,
    mark: Option<Mark>,
    timing: Option<Box<Timing>>,
}

impl Ticket {
    #[inline]
    fn entry(&self) -> Option<&Entry> {
        self.mark.map(|mark| self.shard.ledger.holders.entry(mark.index()))
    }

    /// Follows a connection that has moved to another task or thread.
    #[inline]
    pub fn note_use(&self) {
        if let Some(entry) = self.entry() {
            let user = Owner::current();
            if !entry.owner().is(&user) {
                entry.set_owner(user);
            }
        }
    }

    #[cold]
    fn note_return(&self, passed_on: bool, nested_at: SiteId) {
        let ledger = &self.shard.ledger;
        let usage = match &self.timing {
            Some(timing) => timing.end_hold(self.site),
            None => Usage::at(self.site),
        };
        // The same line twice is a loop that takes several, as one that warms a pool up does.
        let nests = if passed_on || nested_at == self.site { SiteId::NONE } else { nested_at };
        ledger.notes.add(Usage { passed_on, nests, ..usage });
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        let entry = self.entry();
        let nested_at = SiteId(entry.map_or(0, |entry| entry.nested_at.load(Relaxed)));
        if self.timing.is_some() || nested_at != SiteId::NONE {
            let passed_on = entry.is_some_and(|entry| !entry.owner().is(&Owner::current()));
            self.note_return(passed_on, nested_at);
        }
        if let Some(entry) = entry {
            entry.free();
        }
        self.shard.returned.fetch_add(1, Release);
    }
}
