//! Names and times calls that block.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::task::JoinHandle;

use super::shared::{Attention, attention};
use super::sites::{Site, SiteId};
use super::slot::{self, Wrapper};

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
    let _running = watched.map(|site| Running { site, since: Instant::now() });
    call()
}

/// Counts the call when it ends, also by a panic.
struct Running {
    site: &'static Site,
    since: Instant,
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        self.site.add_call(self.since.elapsed());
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
