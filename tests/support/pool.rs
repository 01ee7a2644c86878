//! A real r2d2 pool, of connections whose behaviour a test chooses.

use std::io;
use std::sync::Arc;

use blockwatch::PoolTracker;

use super::PATIENCE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    Healthy,
    Unreachable,
    /// Connects, and then never answers the validity check.
    Silent,
}

impl r2d2::ManageConnection for Database {
    type Connection = ();
    type Error = io::Error;

    fn connect(&self) -> io::Result<()> {
        match self {
            Self::Unreachable => Err(io::ErrorKind::ConnectionRefused.into()),
            _ => Ok(()),
        }
    }

    fn is_valid(&self, (): &mut ()) -> io::Result<()> {
        if *self == Self::Silent {
            std::thread::sleep(PATIENCE * 2); // <validity check>
        }
        Ok(())
    }

    fn has_broken(&self, (): &mut ()) -> bool {
        false
    }
}

pub type Pool = &'static blockwatch::r2d2::Pool<Database>;

pub fn untracked_pool(size: u32, database: Database) -> r2d2::Pool<Database> {
    let builder = r2d2::Pool::builder().max_size(size).connection_timeout(PATIENCE * 2);
    if database == Database::Unreachable {
        builder.build_unchecked(database)
    } else {
        builder.build(database).unwrap()
    }
}

pub fn pool(size: u32, database: Database) -> Pool {
    leak(blockwatch::r2d2::Pool::new("db", untracked_pool(size, database)))
}

/// A tracked semaphore, which is what an async pool comes down to.
pub fn async_pool(size: usize) -> (&'static PoolTracker, &'static Arc<tokio::sync::Semaphore>) {
    (leak(PoolTracker::new("db", size)), leak(Arc::new(tokio::sync::Semaphore::new(size))))
}

pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
