//! A tracked deadpool pool, such as that of `deadpool-postgres` or `deadpool-redis`.
//!
//! ```
//! # use deadpool::managed::{Manager, PoolError};
//! # async fn example<M: Manager>(built: deadpool::managed::Pool<M>) -> Result<(), PoolError<M::Error>> {
//! let pool = blockwatch::deadpool::Pool::new("db", built);
//! let client = pool.get().await?;
//! # Ok(()) }
//! ```

use deadpool::managed::{self, Manager, Object, PoolError, Timeouts};

use super::TrackedPool;
use crate::{Held, PoolTracker};

/// A [`deadpool::managed::Pool`] whose checkouts are tracked.
pub type Pool<M, W = Object<M>> = TrackedPool<managed::Pool<M, W>>;

impl<M: Manager, W: From<Object<M>>> Pool<M, W> {
    /// Tracks `pool` under `name`, taking the size that it has now. After a `resize`, track it anew.
    pub fn new(name: impl Into<String>, pool: managed::Pool<M, W>) -> Self {
        Self { tracker: PoolTracker::new(name, pool.status().max_size), pool }
    }

    /// As [`deadpool::managed::Pool::get`].
    ///
    /// # Errors
    ///
    /// See [`PoolError`].
    #[track_caller]
    pub fn get(&self) -> impl Future<Output = Result<Held<W>, PoolError<M::Error>>> {
        self.tracker.checkout_async(self.pool.get())
    }

    /// As [`deadpool::managed::Pool::timeout_get`].
    ///
    /// # Errors
    ///
    /// See [`PoolError`].
    #[track_caller]
    pub fn timeout_get(
        &self,
        timeouts: &Timeouts,
    ) -> impl Future<Output = Result<Held<W>, PoolError<M::Error>>> {
        self.tracker.checkout_async(self.pool.timeout_get(timeouts))
    }
}
