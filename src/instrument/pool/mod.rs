//! Tracks who waits for a pool, and who holds what it gives out.

mod gates;
mod held;
mod holders;
mod ledger;
mod notes;
mod ticket;
mod timing;

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

pub use held::Held;
pub(crate) use holders::{Holding, Mark, Owner};
pub use ledger::PoolCounts;
pub(crate) use ledger::{NEW_POOLS, Pool};
pub(crate) use notes::Usage;

use super::sites::SiteId;
use super::slot;
use ticket::Waiting;

/// Tracks the checkouts of one pool, semaphore or lock.
///
/// It limits nothing and never waits. It lets blockwatch say who holds what the stuck threads
/// wait for, predict a deadlock, and work out the pool's capacity. Clones track the same pool.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), tokio::sync::AcquireError> {
/// let uploads = tokio::sync::Semaphore::new(10);
/// let tracker = blockwatch::PoolTracker::new("uploads", 10);
///
/// let permit = tracker.checkout_async(uploads.acquire()).await?;
/// assert_eq!(tracker.counts().held, 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PoolTracker {
    pool: Arc<Pool>,
}

impl PoolTracker {
    /// `size` is the most that the pool gives out at once; for a lock, 1.
    pub fn new(name: impl Into<String>, size: usize) -> Self {
        Self { pool: Pool::register(name.into(), size, false) }
    }

    pub(crate) fn for_bulkhead(name: String, size: usize) -> Self {
        Self { pool: Pool::register(name, size, true) }
    }

    /// Sets how long a hold may last before it is a `long_hold`. The default is 5 seconds.
    #[must_use]
    pub fn long_hold(self, limit: Duration) -> Self {
        self.pool.ledger().set_long_hold(limit);
        self
    }

    /// Runs a checkout that blocks the thread, and tracks what it returns until that is dropped.
    ///
    /// # Errors
    ///
    /// Whatever `get` returns.
    #[track_caller]
    #[inline]
    pub fn checkout<C, E>(&self, get: impl FnOnce() -> Result<C, E>) -> Result<Held<C>, E> {
        let site = SiteId::of(Location::caller(), None);
        let waiting = Waiting::begin(&self.pool, site, true);
        let entered = slot::enter_checkout(self.pool.ledger().id, site);
        let result = get();
        drop(entered);
        waiting.finish(result)
    }

    /// As [`checkout`](Self::checkout), for one that never waits, such as `try_lock`. It cannot
    /// block a worker, so it is no risk of a deadlock.
    ///
    /// # Errors
    ///
    /// Whatever `get` returns.
    #[track_caller]
    #[inline]
    pub fn try_checkout<C, E>(&self, get: impl FnOnce() -> Result<C, E>) -> Result<Held<C>, E> {
        Waiting::begin(&self.pool, SiteId::of(Location::caller(), None), false).finish(get())
    }

    /// Awaits a checkout, and tracks what it returns until that is dropped.
    ///
    /// Dropping the future midway counts as a cancellation.
    ///
    /// # Errors
    ///
    /// Whatever `get` returns.
    #[track_caller]
    #[inline]
    pub fn checkout_async<C, E, F>(&self, get: F) -> impl Future<Output = Result<Held<C>, E>>
    where
        F: IntoFuture<Output = Result<C, E>>,
    {
        self.checkout_async_at(SiteId::of(Location::caller(), None), get.into_future())
    }

    pub(crate) async fn checkout_async_at<C, E>(
        &self,
        site: SiteId,
        get: impl Future<Output = Result<C, E>>,
    ) -> Result<Held<C>, E> {
        let mut waiting = Waiting::begin(&self.pool, site, false);
        let mut get = pin!(get);
        let result = poll_fn(|context| {
            let poll = get.as_mut().poll(context);
            if poll.is_pending() {
                waiting.suspend();
            }
            poll
        })
        .await;
        waiting.finish(result)
    }

    /// The pool's counts at this moment.
    pub fn counts(&self) -> PoolCounts {
        self.pool.counts()
    }
}

impl fmt::Debug for PoolTracker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ledger = self.pool.ledger();
        formatter
            .debug_struct("PoolTracker")
            .field("name", &ledger.name)
            .field("size", &ledger.size)
            .field("counts", &self.counts())
            .finish()
    }
}
