//! A tracked r2d2 pool, which diesel's is too.
//!
//! With the feature `diesel`, what it gives out is a diesel `Connection`.
//!
//! ```
//! # fn main() -> Result<(), r2d2::Error> {
//! # let manager = r2d2_sqlite::SqliteConnectionManager::memory();
//! let pool = blockwatch::r2d2::Pool::new("db", r2d2::Pool::new(manager)?);
//! let connection = pool.get()?;
//! # Ok(()) }
//! ```

use std::time::Duration;

use r2d2::{Error, ManageConnection};

use super::TrackedPool;
use crate::{Held, PoolTracker};

/// What `Pool::get` returns. It derefs to r2d2's, and so to the connection.
pub type PooledConnection<M> = Held<r2d2::PooledConnection<M>>;

/// An [`r2d2::Pool`] whose checkouts are tracked.
pub type Pool<M> = TrackedPool<r2d2::Pool<M>>;

impl<M: ManageConnection> Pool<M> {
    /// Tracks `pool` under `name`, taking the size from it.
    pub fn new(name: impl Into<String>, pool: r2d2::Pool<M>) -> Self {
        Self { tracker: PoolTracker::new(name, pool.max_size() as usize), pool }
    }

    /// As [`r2d2::Pool::get`].
    ///
    /// # Errors
    ///
    /// When the pool's timeout passes.
    #[track_caller]
    pub fn get(&self) -> Result<PooledConnection<M>, Error> {
        self.tracker.checkout(|| self.pool.get())
    }

    /// As [`r2d2::Pool::get_timeout`].
    ///
    /// # Errors
    ///
    /// When `timeout` passes.
    #[track_caller]
    pub fn get_timeout(&self, timeout: Duration) -> Result<PooledConnection<M>, Error> {
        self.tracker.checkout(|| self.pool.get_timeout(timeout))
    }

    /// As [`r2d2::Pool::try_get`].
    #[track_caller]
    pub fn try_get(&self) -> Option<PooledConnection<M>> {
        self.tracker.try_checkout(|| self.pool.try_get().ok_or(())).ok()
    }
}
