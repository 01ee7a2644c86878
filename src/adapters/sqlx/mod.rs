//! A tracked sqlx pool.
//!
//! ```
//! # use sqlx::{Database, Executor};
//! # async fn example<DB: Database>(url: &str) -> sqlx::Result<()>
//! # where for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>, DB::Arguments: sqlx::IntoArguments<DB> {
//! let pool = blockwatch::sqlx::Pool::new("db", sqlx::Pool::<DB>::connect(url).await?);
//! sqlx::query("DELETE FROM carts").execute(&pool).await?;
//!
//! let mut transaction = pool.begin().await?;
//! sqlx::query("DELETE FROM orders").execute(&mut *transaction).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! ```
//!
//! `acquire`, `begin` and `pool.execute(query)` have your line as their site.
//! `query.execute(&pool)` has a line of sqlx's, which makes the checkout inside an `async fn`;
//! its holders are told apart by their route, or their [`named`](crate::named) future.

mod executor;
mod guards;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use sqlx::{Acquire, Database, Error, SqlSafeStr};

pub use guards::{PoolConnection, Transaction};

use super::TrackedPool;
use crate::instrument::sites::SiteId;
use crate::{Held, PoolTracker};

/// A [`sqlx::Pool`] whose checkouts are tracked. A reference to it is an `Executor`.
pub type Pool<DB> = TrackedPool<sqlx::Pool<DB>>;

impl<DB: Database> Pool<DB> {
    /// Tracks `pool` under `name`, taking the size from it.
    pub fn new(name: impl Into<String>, pool: sqlx::Pool<DB>) -> Self {
        Self {
            tracker: PoolTracker::new(name, pool.options().get_max_connections() as usize),
            pool,
        }
    }

    /// As [`sqlx::Pool::acquire`].
    ///
    /// # Errors
    ///
    /// When the pool's timeout passes, it is closed, or it cannot connect.
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<PoolConnection<DB>, Error>> + use<DB> {
        let (tracker, get) = (self.tracker.clone(), self.pool.acquire());
        let site = SiteId::of(std::panic::Location::caller(), None);
        async move { tracker.checkout_async_at(site, get).await.map(PoolConnection) }
    }

    /// As [`sqlx::Pool::try_acquire`].
    #[track_caller]
    pub fn try_acquire(&self) -> Option<PoolConnection<DB>> {
        self.tracker.try_checkout(|| self.pool.try_acquire().ok_or(())).ok().map(PoolConnection)
    }

    /// As [`sqlx::Pool::begin`].
    ///
    /// # Errors
    ///
    /// Those of `acquire`, and the database's.
    #[track_caller]
    pub fn begin(&self) -> impl Future<Output = Result<Transaction<'static, DB>, Error>> {
        self.tracker.checkout_async(self.pool.begin()).map_ok(Transaction)
    }

    /// As [`sqlx::Pool::begin_with`].
    ///
    /// # Errors
    ///
    /// Those of `acquire`, and the database's.
    #[track_caller]
    pub fn begin_with(
        &self,
        statement: impl SqlSafeStr,
    ) -> impl Future<Output = Result<Transaction<'static, DB>, Error>> {
        self.tracker.checkout_async(self.pool.begin_with(statement)).map_ok(Transaction)
    }

    /// As [`sqlx::Pool::try_begin`].
    ///
    /// # Errors
    ///
    /// The database's.
    #[track_caller]
    pub fn try_begin(
        &self,
    ) -> impl Future<Output = Result<Option<Transaction<'static, DB>>, Error>> {
        self.tracker.checkout_async(self.pool.try_begin().map(none_as_failure)).map(failure_as_none)
    }

    /// As [`sqlx::Pool::try_begin_with`].
    ///
    /// # Errors
    ///
    /// The database's.
    #[track_caller]
    pub fn try_begin_with(
        &self,
        statement: impl SqlSafeStr,
    ) -> impl Future<Output = Result<Option<Transaction<'static, DB>>, Error>> {
        let begun = self.pool.try_begin_with(statement).map(none_as_failure);
        self.tracker.checkout_async(begun).map(failure_as_none)
    }
}

/// To the tracker, finding no connection free is a failed checkout.
fn none_as_failure<T>(tried: Result<Option<T>, Error>) -> Result<T, Option<Error>> {
    tried?.ok_or(None)
}

fn failure_as_none<DB: Database>(
    tracked: Result<Held<sqlx::Transaction<'static, DB>>, Option<Error>>,
) -> Result<Option<Transaction<'static, DB>>, Error> {
    tracked.map(|held| Some(Transaction(held))).or_else(|error| error.map_or(Ok(None), Err))
}

impl<'c, DB: Database> Acquire<'c> for &Pool<DB> {
    type Database = DB;
    type Connection = PoolConnection<DB>;

    #[track_caller]
    fn acquire(self) -> BoxFuture<'c, Result<PoolConnection<DB>, Error>> {
        Box::pin(Pool::acquire(self))
    }

    /// Not tracked: the trait demands sqlx's own `Transaction`, whose end cannot be seen.
    fn begin(self) -> BoxFuture<'c, Result<sqlx::Transaction<'c, DB>, Error>> {
        Acquire::begin(&self.pool)
    }
}
