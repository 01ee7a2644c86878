//! What the pool gives out. A plain `Held` would turn sqlx's `&mut *connection` into `&mut **`.

use std::ops::{Deref, DerefMut};

use futures_util::future::BoxFuture;
use sqlx::{Acquire, Database, Error};

use crate::Held;

/// As [`sqlx::pool::PoolConnection`]. It counts as held until it is dropped.
#[derive(Debug)]
pub struct PoolConnection<DB: Database>(pub(super) Held<sqlx::pool::PoolConnection<DB>>);

impl<DB: Database> PoolConnection<DB> {
    /// As [`sqlx::pool::PoolConnection::close`].
    ///
    /// # Errors
    ///
    /// The database's.
    pub async fn close(self) -> Result<(), Error> {
        let (_hold, connection) = Held::into_parts(self.0);
        connection.close().await
    }

    /// As [`sqlx::pool::PoolConnection::close_on_drop`].
    pub fn close_on_drop(&mut self) {
        self.0.close_on_drop();
    }

    /// As [`sqlx::pool::PoolConnection::detach`]. It counts as returned.
    pub fn detach(self) -> DB::Connection {
        Held::into_inner(self.0).detach()
    }

    /// As [`sqlx::pool::PoolConnection::leak`]. The pool is one short for good, so it stays held.
    pub fn leak(self) -> DB::Connection {
        let (hold, connection) = Held::into_parts(self.0);
        std::mem::forget(hold);
        connection.leak()
    }
}

/// As [`sqlx::Transaction`]. Its connection counts as held until it ends.
#[derive(Debug)]
pub struct Transaction<'c, DB: Database>(pub(super) Held<sqlx::Transaction<'c, DB>>);

impl<DB: Database> Transaction<'_, DB> {
    /// As [`sqlx::Transaction::commit`].
    ///
    /// # Errors
    ///
    /// The database's.
    pub async fn commit(self) -> Result<(), Error> {
        let (_hold, transaction) = Held::into_parts(self.0);
        transaction.commit().await
    }

    /// As [`sqlx::Transaction::rollback`].
    ///
    /// # Errors
    ///
    /// The database's.
    pub async fn rollback(self) -> Result<(), Error> {
        let (_hold, transaction) = Held::into_parts(self.0);
        transaction.rollback().await
    }
}

macro_rules! stands_for_its_connection {
    ($guard:ty) => {
        impl<DB: Database> Deref for $guard {
            type Target = DB::Connection;

            fn deref(&self) -> &DB::Connection {
                &self.0
            }
        }

        impl<DB: Database> DerefMut for $guard {
            fn deref_mut(&mut self) -> &mut DB::Connection {
                &mut self.0
            }
        }

        impl<DB: Database> AsMut<DB::Connection> for $guard {
            fn as_mut(&mut self) -> &mut DB::Connection {
                self
            }
        }

        impl<'a, DB: Database> Acquire<'a> for &'a mut $guard {
            type Database = DB;
            type Connection = &'a mut DB::Connection;

            fn acquire(self) -> BoxFuture<'a, Result<Self::Connection, Error>> {
                Acquire::acquire(&mut *self.0)
            }

            fn begin(self) -> BoxFuture<'a, Result<sqlx::Transaction<'a, DB>, Error>> {
                Acquire::begin(&mut *self.0)
            }
        }
    };
}

stands_for_its_connection!(PoolConnection<DB>);
stands_for_its_connection!(Transaction<'_, DB>);
