//! Which checkouts are measured, and what they found, until the watchdog collects it.
//!
//! Reading a clock costs about as much as all the rest of a checkout. So past a few thousand a
//! second, only a sample is timed, and fewer still are examined for how they use the runtime.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::instrument::lock;
use crate::instrument::shared::{Attention, attention};
use crate::instrument::sites::SiteId;

/// Timings kept between two collections. Reaching it halves the sampling rate.
const MAX_TIMINGS: usize = 512;
const MAX_USES: usize = 64;
const EXAMINED_AT_EACH_NEW_SITE: u32 = 16;
const EXAMINED_BETWEEN_COLLECTIONS: u32 = 4;

/// What one or more checkouts from one site, in one runtime, showed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub site: SiteId,
    pub runtime: Option<u64>,
    /// Holds that were timed.
    pub holds: u64,
    pub held: Duration,
    pub longest_hold: Duration,
    pub longest_wait: Duration,
    pub ungated: bool,
    pub blocks_worker: bool,
    pub spans_await: bool,
    pub passed_on: bool,
    pub nests: SiteId,
}

impl Usage {
    pub(super) fn at(site: SiteId) -> Self {
        Self { site, ..Self::default() }
    }

    /// Adds this to the entry of its site and runtime. A full list loses its oldest entry.
    pub fn add_to(self, uses: &mut Vec<Self>) {
        let same = |known: &&mut Self| (known.site, known.runtime) == (self.site, self.runtime);
        let Some(known) = uses.iter_mut().find(same) else {
            if uses.len() == MAX_USES {
                uses.remove(0);
            }
            return uses.push(self);
        };
        known.holds += self.holds;
        known.held += self.held;
        known.longest_hold = known.longest_hold.max(self.longest_hold);
        known.longest_wait = known.longest_wait.max(self.longest_wait);
        known.ungated |= self.ungated;
        known.blocks_worker |= self.blocks_worker;
        known.spans_await |= self.spans_await;
        known.passed_on |= self.passed_on;
        if self.nests != SiteId::NONE {
            known.nests = self.nests;
        }
    }
}

#[derive(Default)]
pub(crate) struct Collected {
    /// Wait and hold.
    pub timings: Vec<(Duration, Duration)>,
    pub uses: Vec<Usage>,
}

#[derive(Default)]
pub(crate) struct Notes {
    /// A checkout is timed if its number has none of these bits.
    skip: AtomicU64,
    examinations_left: AtomicU32,
    collected: Mutex<Collected>,
}

impl Notes {
    /// `Some` if the checkout is to be timed, and then whether it is to be examined as well.
    #[inline]
    pub(super) fn choose(&self, number: u64, site: SiteId) -> Option<bool> {
        let take_one = |counter: &AtomicU32, next: fn(u32) -> Option<u32>| {
            counter.fetch_update(Relaxed, Relaxed, next).is_ok()
        };
        let while_new = |seen| (seen < EXAMINED_AT_EACH_NEW_SITE).then_some(seen + 1);
        match attention() {
            Attention::None => None,
            Attention::Thorough => Some(true),
            _ if site.get().is_some_and(|site| take_one(&site.examined, while_new)) => Some(true),
            _ if number & self.skip.load(Relaxed) != 0 => None,
            _ => Some(take_one(&self.examinations_left, |left| left.checked_sub(1))),
        }
    }

    pub(super) fn add(&self, usage: Usage) {
        // A sample can be lost, where waiting for it would make the program wait for the watchdog.
        let mut collected = match self.collected.try_lock() {
            Ok(collected) => collected,
            Err(_) if attention() == Attention::Thorough => lock(&self.collected),
            Err(_) => return,
        };
        usage.add_to(&mut collected.uses);
        if usage.holds == 0 {
            return;
        }
        if collected.timings.len() == MAX_TIMINGS {
            // Halving what is kept, too, leaves every checkout with the same chance.
            collected.timings = collected.timings.iter().copied().step_by(2).collect();
            self.skip.store((self.skip.load(Relaxed) << 1 | 1) & 0xffff, Relaxed);
        }
        collected.timings.push((usage.longest_wait, usage.longest_hold));
    }

    pub fn collect(&self) -> Collected {
        let collected = std::mem::take(&mut *lock(&self.collected));
        if collected.timings.len() < MAX_TIMINGS / 8 {
            self.skip.store(self.skip.load(Relaxed) >> 2, Relaxed);
        }
        self.examinations_left.store(EXAMINED_BETWEEN_COLLECTIONS, Relaxed);
        collected
    }
}
