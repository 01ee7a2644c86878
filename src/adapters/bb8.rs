//! A tracked bb8 pool.
//!
//! ```
//! # async fn example<M: bb8::ManageConnection>(manager: M) -> Result<(), bb8::RunError<M::Error>>
//! # where M::Error: std::error::Error {
//! let pool = blockwatch::bb8::Pool::new("db", bb8::Pool::builder().build(manager).await?);
//! let connection = pool.get().await?;
//! # Ok(()) }
//! ```

use bb8::{ManageConnection, RunError};

use super::TrackedPool;
use crate::{Held, PoolTracker};

/// A [`bb8::Pool`] whose checkouts are tracked.
pub type Pool<M> = TrackedPool<bb8::Pool<M>>;

/// What `Pool::get` returns. It derefs to bb8's, and so to the connection.
pub type PooledConnection<'a, M> = Held<bb8::PooledConnection<'a, M>>;

impl<M: ManageConnection> Pool<M> {
    /// Tracks `pool` under `name`, taking the size from it.
    pub fn new(name: impl Into<String>, pool: bb8::Pool<M>) -> Self {
        Self { tracker: PoolTracker::new(name, pool.config().max_size as usize), pool }
    }

    /// As [`bb8::Pool::get`].
    ///
    /// # Errors
    ///
    /// When the pool's timeout passes, or it cannot connect.
    #[track_caller]
    pub fn get(&self) -> impl Future<Output = Result<PooledConnection<'_, M>, RunError<M::Error>>> {
        self.tracker.checkout_async(self.pool.get())
    }

    /// As [`bb8::Pool::get_owned`].
    ///
    /// # Errors
    ///
    /// When the pool's timeout passes, or it cannot connect.
    #[track_caller]
    pub fn get_owned(
        &self,
    ) -> impl Future<Output = Result<PooledConnection<'static, M>, RunError<M::Error>>> {
        self.tracker.checkout_async(self.pool.get_owned())
    }
}
