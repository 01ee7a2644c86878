//! The cure: an asynchronous gate in front of something that blocks.

mod threads;

use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::sites::SiteId;
use super::{Held, PoolCounts, PoolTracker};
use threads::Threads;

/// Lets at most `size` callers at something that blocks, and has the rest wait as tasks.
///
/// Give it the size of the pool or library that it guards. Whoever is let in then finds a
/// connection free, so no thread ever waits for one. Clones share the permits and the threads.
///
/// ```
/// # #[tokio::main] async fn main() {
/// # fn query() -> u32 { 7 }
/// let gate = blockwatch::Bulkhead::new("db", 10);
///
/// // The whole transaction runs on one of the bulkhead's own threads.
/// let rows = gate.run(move || query()).await;
///
/// // Or only wait for a turn, and go on in this task.
/// let permit = gate.enter().await;
/// # assert_eq!((rows, gate.counts().held), (7, 1));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Bulkhead(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    permits: Arc<Semaphore>,
    tracker: PoolTracker,
    threads: Threads,
}

/// A turn in a [`Bulkhead`], until it is dropped.
#[derive(Debug)]
#[must_use = "the turn ends when the permit is dropped"]
pub struct Permit(Held<OwnedSemaphorePermit>);

impl Bulkhead {
    /// Starts no thread until [`run`](Self::run) needs one.
    ///
    /// # Panics
    ///
    /// If `size` is zero, which would let nobody in, or above [`Semaphore::MAX_PERMITS`].
    #[track_caller]
    pub fn new(name: impl Into<String>, size: usize) -> Self {
        let name = name.into();
        assert!(size > 0, "bulkhead {name:?} has size 0, and would let nobody in");
        Self(Arc::new(Shared {
            permits: Arc::new(Semaphore::new(size)),
            threads: Threads::new(&name, size),
            tracker: PoolTracker::for_bulkhead(name, size),
        }))
    }

    /// Waits for a turn, first come first served. Dropping the future gives up its place.
    #[track_caller]
    pub fn enter(&self) -> impl Future<Output = Permit> + Send + use<> {
        let (gate, site) = (self.clone(), SiteId::of(Location::caller(), None));
        async move { gate.enter_at(site).await }
    }

    async fn enter_at(&self, site: SiteId) -> Permit {
        let turn = self.0.tracker.checkout_async_at(site, self.0.permits.clone().acquire_owned());
        Permit(turn.await.expect("a bulkhead never closes its semaphore"))
    }

    /// Waits for a turn, then runs `job` on one of the bulkhead's own threads.
    ///
    /// If the future is dropped while it waits, `job` never runs. If it is dropped later, `job`
    /// runs to its end and keeps the turn until then. `job` can use the caller's runtime.
    ///
    /// # Panics
    ///
    /// With `job`'s own panic, which costs the bulkhead no thread; or if the system cannot start
    /// even one thread.
    #[track_caller]
    pub fn run<F, T>(&self, job: F) -> impl Future<Output = T> + Send + use<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (gate, site) = (self.clone(), SiteId::of(Location::caller(), None));
        async move {
            let permit = gate.enter_at(site).await;
            let runtime = Handle::try_current().ok();
            let (reply, replied) = oneshot::channel();
            gate.0.threads.submit(Box::new(move || {
                let _entered = runtime.as_ref().map(Handle::enter);
                // Using the permit makes this thread its holder on record.
                let _: &OwnedSemaphorePermit = &permit.0;
                let result = panic::catch_unwind(AssertUnwindSafe(job));
                drop(permit);
                let _ = reply.send(result);
            }));
            match replied.await.expect("a bulkhead's thread always replies") {
                Ok(output) => output,
                Err(panic) => panic::resume_unwind(panic),
            }
        }
    }

    /// The bulkhead's counts at this moment.
    pub fn counts(&self) -> PoolCounts {
        self.0.tracker.counts()
    }
}
