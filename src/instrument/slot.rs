//! What one thread is doing, as its wrappers tell it.
//!
//! Only its own thread writes a slot, so entering and leaving a wrapper are plain stores.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use tokio::runtime::{Handle, worker_index};

use super::inbox::Inbox;
use super::sites::SiteId;
use crate::introspect::{current_task, id_number};
use crate::os::{self, Tid};

pub(crate) static NEW_SLOTS: Inbox<Slot> = Inbox::new();

/// Set when the watchdog cannot read from tokio which worker a thread is, and has to be told.
pub(crate) static TELL_SEATS: AtomicBool = AtomicBool::new(false);

thread_local!(static SLOT: Arc<Slot> = Slot::register());

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Slot {
    pub tid: Tid,
    pub thread_name: String,
    /// Counts entries to and exits from the outermost wrapper, so it is odd inside one.
    regions: AtomicU64,
    sites: [AtomicU32; 3],
    pool: AtomicU32,
    /// Whether this thread polls a test's body, which stands in for a task.
    pub is_test_body: AtomicBool,
    runtime: AtomicU64,
    /// One more than the worker's index.
    worker: AtomicU32,
    task: AtomicU64,
    /// Asks the thread for a backtrace when it leaves its wrapper.
    pub wants_backtrace: AtomicBool,
    backtrace: Mutex<Vec<u64>>,
}

/// The kinds of wrapper, from the outside in.
#[derive(Clone, Copy)]
pub(crate) enum Wrapper {
    Future,
    Call,
    Checkout,
}

/// Inside a wrapper. Dropping it restores what the slot said before.
pub(crate) struct Entered {
    wrapper: Wrapper,
    outer_site: u32,
    outer_pool: u32,
    outermost: bool,
}

/// Runs `use_slot` on this thread's slot, unless the thread is being torn down.
#[inline]
pub(crate) fn with<T>(use_slot: impl FnOnce(&Slot) -> T) -> Option<T> {
    SLOT.try_with(|slot| use_slot(slot)).ok()
}

#[inline]
pub(crate) fn enter(wrapper: Wrapper, site: SiteId) -> Option<Entered> {
    with(|slot| slot.enter(wrapper, site))
}

#[inline]
pub(crate) fn enter_checkout(pool: u32, site: SiteId) -> Option<Entered> {
    with(|slot| {
        let entered = slot.enter(Wrapper::Checkout, site);
        slot.pool.store(pool, Relaxed);
        entered
    })
}

impl Slot {
    fn register() -> Arc<Self> {
        let thread_name = std::thread::current().name().unwrap_or_default().to_owned();
        let slot = Arc::new(Self { tid: os::thread_id(), thread_name, ..Self::default() });
        NEW_SLOTS.push(slot.clone());
        slot
    }

    #[inline]
    fn enter(&self, wrapper: Wrapper, site: SiteId) -> Entered {
        let outer_site = self.site(wrapper).0;
        self.sites[wrapper as usize].store(site.0, Relaxed);
        let outer_pool = self.pool.load(Relaxed);
        Entered { wrapper, outer_site, outer_pool, outermost: self.begin_region() }
    }

    /// Returns `false` if one had begun already.
    #[inline]
    pub fn begin_region(&self) -> bool {
        let regions = self.regions.load(Relaxed);
        let outside = regions.is_multiple_of(2);
        if outside {
            if TELL_SEATS.load(Relaxed) {
                self.tell_seat();
            }
            self.regions.store(regions + 1, Release);
        }
        outside
    }

    /// For tokio's hook, which runs before the task becomes the current one.
    #[cfg(tokio_unstable)]
    #[inline]
    pub fn begin_poll(&self, task: tokio::task::Id) {
        self.begin_region();
        self.task.store(id_number(task), Relaxed);
    }

    #[inline]
    pub fn end_region(&self) {
        self.regions.store(self.regions.load(Relaxed).next_multiple_of(2), Release);
    }

    #[cold]
    fn tell_seat(&self) {
        let runtime = Handle::try_current().map_or(0, |handle| id_number(handle.id()));
        self.runtime.store(runtime, Relaxed);
        self.worker.store(worker_index().map_or(0, |index| index as u32 + 1), Relaxed);
        self.task.store(current_task().unwrap_or(0), Relaxed);
    }

    #[cold]
    fn leave_backtrace(&self) {
        self.wants_backtrace.store(false, Relaxed);
        let mut addresses = Vec::new();
        backtrace::trace(|frame| {
            addresses.push((frame.ip() as u64).saturating_sub(1));
            addresses.len() < 256
        });
        if let Ok(mut kept) = self.backtrace.try_lock() {
            *kept = addresses;
        }
    }

    pub fn take_backtrace(&self) -> Vec<u64> {
        self.backtrace.try_lock().map(|mut kept| std::mem::take(&mut *kept)).unwrap_or_default()
    }

    /// A number that is the same for as long as the thread stays in one outermost wrapper.
    pub fn region(&self) -> Option<u64> {
        Some(self.regions.load(Acquire)).filter(|regions| regions % 2 == 1)
    }

    #[inline]
    pub fn site(&self, wrapper: Wrapper) -> SiteId {
        SiteId(self.sites[wrapper as usize].load(Relaxed))
    }

    /// The pool that the thread is checking out of.
    pub fn checkout(&self) -> Option<(u32, SiteId)> {
        let pool = self.pool.load(Relaxed);
        (pool != 0).then(|| (pool, self.site(Wrapper::Checkout)))
    }

    /// Runtime id, worker index and task id as of the last region. See [`TELL_SEATS`].
    pub fn seat(&self) -> (u64, Option<usize>, Option<u64>) {
        let worker = (self.worker.load(Relaxed) as usize).checked_sub(1);
        let task = Some(self.task.load(Relaxed)).filter(|&task| task != 0);
        (self.runtime.load(Relaxed), worker, task)
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        with(|slot| {
            if slot.wants_backtrace.load(Relaxed) {
                slot.leave_backtrace();
            }
            if self.outermost {
                slot.end_region();
            }
            slot.pool.store(self.outer_pool, Relaxed);
            slot.sites[self.wrapper as usize].store(self.outer_site, Relaxed);
        });
    }
}
