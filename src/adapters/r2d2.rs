//! A tracked r2d2 pool, which diesel's is too.
//!
//! ```
//! # fn main() -> Result<(), r2d2::Error> {
//! # let manager = r2d2_sqlite::SqliteConnectionManager::memory();
//! let pool = blockwatch::r2d2::Pool::new("db", r2d2::Pool::new(manager)?);
//! let connection = pool.get()?;
//! # Ok(()) }
//! ```

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use r2d2::{Error, ManageConnection};

use crate::{Held, PoolTracker};

/// What [`Pool::get`] returns. It derefs to r2d2's, and so to the connection.
pub type PooledConnection<M> = Held<r2d2::PooledConnection<M>>;

/// An [`r2d2::Pool`] whose checkouts are tracked. It derefs to that for everything else.
pub struct Pool<M: ManageConnection> {
    pool: r2d2::Pool<M>,
    tracker: PoolTracker,
}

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

    /// The tracker, for its counts and settings.
    pub fn tracker(&self) -> &PoolTracker {
        &self.tracker
    }
}

impl<M: ManageConnection> Deref for Pool<M> {
    type Target = r2d2::Pool<M>;

    fn deref(&self) -> &Self::Target {
        &self.pool
    }
}

impl<M: ManageConnection> Clone for Pool<M> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), tracker: self.tracker.clone() }
    }
}

impl<M: ManageConnection> fmt::Debug for Pool<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tracker.fmt(formatter)
    }
}
