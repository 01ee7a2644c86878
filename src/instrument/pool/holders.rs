//! Who holds each of a pool's connections: a fixed table that needs no lock.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::instrument::shared;
use crate::instrument::sites::SiteId;
use crate::instrument::slot::{self, Wrapper};
use crate::introspect::current_task;
use crate::os::Tid;

/// Larger pools are counted in full, but not all of their holders are listed.
const MAX_LISTED: usize = 512;

const FREE: u64 = 0;
const CLAIMED: u64 = 1;

/// The task, job or thread that is running.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner {
    pub task: Option<u64>,
    pub thread: Tid,
    pub on_worker: bool,
}

impl Owner {
    #[inline]
    pub(super) fn current() -> Self {
        Self {
            task: current_task(),
            thread: slot::with(|slot| slot.tid).unwrap_or(0),
            on_worker: tokio::runtime::worker_index().is_some(),
        }
    }

    /// A task stays itself when it moves to another thread.
    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        self.task == other.task && (self.task.is_some() || self.thread == other.thread)
    }
}

/// Leads a hold to its entry, and tells it from every other hold and from other words in memory.
#[derive(Clone, Copy)]
pub(crate) struct Mark(NonZeroU64);

impl Mark {
    const TAG: NonZeroU64 = NonZeroU64::new(0xb1 << 56).unwrap();
    const INDEXES: u64 = 2 * MAX_LISTED as u64;

    /// Adds the entry's address to its last mark, so that no two entries run through the same ones.
    #[inline]
    fn after(entry: &Entry, index: usize) -> Self {
        let serial =
            (entry.mark.load(Relaxed) / Self::INDEXES) + std::ptr::from_ref(entry) as u64 / 64;
        Self(Self::TAG | ((serial.wrapping_mul(Self::INDEXES) | index as u64) & (u64::MAX >> 8)))
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        (self.0.get() % Self::INDEXES) as usize
    }

    pub fn could_be(word: u64) -> bool {
        word >> 56 == Self::TAG.get() >> 56
    }
}

/// One hold, as the watchdog reads it.
pub(crate) struct Holding {
    pub mark: u64,
    pub site: SiteId,
    pub named: SiteId,
    pub since: Duration,
    pub owner: Owner,
    pub wants_more_at: SiteId,
}

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Entry {
    /// `FREE`, `CLAIMED`, or else when the hold began. Written last, so it publishes the rest.
    since: AtomicU64,
    site: AtomicU32,
    /// The named future that the checkout was made in.
    named: AtomicU32,
    mark: AtomicU64,
    task: AtomicU64,
    /// The thread's id, shifted left to make room for `on_worker`.
    thread: AtomicU64,
    /// Where the owner is awaiting another checkout now.
    pub wants_more_at: AtomicU32,
    /// Where the owner has made a synchronous checkout during this hold.
    pub nested_at: AtomicU32,
}

impl Entry {
    #[inline]
    pub fn owner(&self) -> Owner {
        let thread = self.thread.load(Relaxed);
        Owner {
            task: Some(self.task.load(Relaxed)).filter(|&task| task != 0),
            thread: (thread >> 1) as Tid,
            on_worker: thread & 1 == 1,
        }
    }

    #[inline]
    pub fn set_owner(&self, owner: Owner) {
        self.task.store(owner.task.unwrap_or(0), Relaxed);
        self.thread.store(u64::from(owner.thread) << 1 | u64::from(owner.on_worker), Relaxed);
        self.wants_more_at.store(0, Relaxed);
        self.nested_at.store(0, Relaxed);
    }

    #[inline]
    pub fn free(&self) {
        self.since.store(FREE, Release);
    }
}

pub(crate) struct Holders {
    /// A power of two, and at least twice the pool's size, so that a free entry is near.
    entries: Box<[Entry]>,
    /// How many entries to try before leaving a holder unlisted.
    patience: usize,
}

impl Holders {
    pub(super) fn new(size: usize) -> Self {
        let length = (size.clamp(2, MAX_LISTED) * 2).next_power_of_two();
        Self {
            entries: (0..length).map(|_| Entry::default()).collect(),
            patience: if size <= MAX_LISTED { length } else { 16 },
        }
    }

    #[inline]
    pub(super) fn entry(&self, index: usize) -> &Entry {
        &self.entries[index & (self.entries.len() - 1)]
    }

    /// Lists a hold, trying the entries from `hint` on.
    #[inline]
    pub(super) fn claim(&self, hint: usize, site: SiteId, owner: Owner) -> Option<Mark> {
        let index = (hint..hint + self.patience).find(|&index| {
            let since = &self.entry(index).since;
            since.load(Relaxed) == FREE
                && since.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok()
        })?;
        let entry = self.entry(index);
        entry.site.store(site.0, Relaxed);
        entry.named.store(slot::with(|slot| slot.site(Wrapper::Future).0).unwrap_or(0), Relaxed);
        entry.set_owner(owner);
        let mark = Mark::after(entry, index & (self.entries.len() - 1));
        entry.mark.store(mark.0.get(), Relaxed);
        entry.since.store(shared::coarse_nanos().max(CLAIMED + 1), Release);
        Some(mark)
    }

    pub(super) fn owned_by(&self, owner: Owner) -> impl Iterator<Item = &Entry> {
        let is_owned =
            move |entry: &&Entry| entry.since.load(Acquire) > CLAIMED && entry.owner().is(&owner);
        self.entries.iter().filter(is_owned)
    }

    pub fn list(&self) -> impl Iterator<Item = Holding> {
        self.entries.iter().filter_map(|entry| {
            let since = Some(entry.since.load(Acquire)).filter(|&since| since > CLAIMED)?;
            Some(Holding {
                mark: entry.mark.load(Relaxed),
                site: SiteId(entry.site.load(Relaxed)),
                named: SiteId(entry.named.load(Relaxed)),
                since: Duration::from_nanos(since),
                owner: entry.owner(),
                wants_more_at: SiteId(entry.wants_more_at.load(Relaxed)),
            })
        })
    }
}
