//! Names and times calls that block.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::task::JoinHandle;

use super::shared::{Attention, attention, coarse_nanos};
use super::sites::{Site, SiteId};
use super::slot::{self, Wrapper};

/// Up to this much may be put down to a brief call just because a tick fell into it.
const LONGEST_TICKS_NS: u64 = 50_000_000;

/// Names and times a call where it stands.
///
/// It neither moves the call nor excuses it: on a worker, past the threshold, it is still a
/// finding, now with this label. To move a call off the workers, use [`spawn_blocking`].
///
/// ```
/// let text = blockwatch::blocking("load config", || std::fs::read_to_string("Cargo.toml"))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[track_caller]
#[inline]
pub fn blocking<T>(label: impl AsRef<str>, call: impl FnOnce() -> T) -> T {
    timed(SiteId::of(Location::caller(), Some(label.as_ref())), call)
}

/// Tokio's [`spawn_blocking`](tokio::task::spawn_blocking), plus the job's site and queue time.
///
/// # Panics
///
/// Outside a runtime, as tokio's does.
#[track_caller]
pub fn spawn_blocking<F, T>(job: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let site = SiteId::of(Location::caller(), None);
    let queued = site.get().filter(|_| attention() > Attention::None).map(Queued::new);
    tokio::task::spawn_blocking(move || {
        drop(queued);
        timed(site, job)
    })
}

#[inline]
fn timed<T>(site: SiteId, call: impl FnOnce() -> T) -> T {
    let _entered = slot::enter(Wrapper::Call, site);
    let watched = site.get().filter(|_| attention() > Attention::None);
    let _running = watched.map(Running::new);
    call()
}

/// Counts the call when it ends, also by a panic.
struct Running {
    site: &'static Site,
    since: Since,
}

enum Since {
    Exactly(Instant),
    /// For calls so brief that reading a clock twice would outweigh them. Ticks fall into such
    /// calls in proportion to their time, so the total still comes out right.
    Tick(u64),
}

impl Running {
    #[inline]
    fn new(site: &'static Site) -> Self {
        let since = if site.is_brief() {
            Since::Tick(coarse_nanos())
        } else {
            Since::Exactly(Instant::now())
        };
        Self { site, since }
    }
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        match self.since {
            Since::Exactly(began) => self.site.add_call(began.elapsed().as_nanos() as u64, true),
            Since::Tick(began) => {
                let took = coarse_nanos().saturating_sub(began);
                self.site.add_call(took, took > LONGEST_TICKS_NS);
            }
        }
    }
}

/// Counts a job as queued until it starts, or is dropped unstarted.
struct Queued {
    site: &'static Site,
    since: Instant,
    by_job: u64,
}

impl Queued {
    fn new(site: &'static Site) -> Self {
        let in_job = tokio::task::try_id().is_some() && tokio::runtime::worker_index().is_none();
        site.queued.fetch_add(1, Relaxed);
        site.queued_by_jobs.fetch_add(in_job.into(), Relaxed);
        Self { site, since: Instant::now(), by_job: in_job.into() }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.site.longest_queue_ns.fetch_max(self.since.elapsed().as_nanos() as u64, Relaxed);
        self.site.queued_by_jobs.fetch_sub(self.by_job, Relaxed);
        self.site.queued.fetch_sub(1, Relaxed);
    }
}
