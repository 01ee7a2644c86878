//! A real r2d2 pool, of connections to a database that only takes its time.

use std::convert::Infallible;
use std::thread;
use std::time::Duration;

use crate::PoolTracker;

pub(super) const CONNECTIONS: usize = 10;

pub(super) struct Connection;

impl Connection {
    pub fn query(&self, takes: Duration) {
        thread::sleep(takes);
    }
}

pub(super) struct Connector;

impl r2d2::ManageConnection for Connector {
    type Connection = Connection;
    type Error = Infallible;

    fn connect(&self) -> Result<Connection, Infallible> {
        Ok(Connection)
    }

    fn is_valid(&self, _: &mut Connection) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Connection) -> bool {
        false
    }
}

type Pooled = r2d2::PooledConnection<Connector>;

#[derive(Clone)]
pub(super) struct Pool {
    pub inner: r2d2::Pool<Connector>,
    tracker: Option<PoolTracker>,
}

pub(super) enum Lease {
    Tracked(crate::Held<Pooled>),
    Plain(Pooled),
}

impl Pool {
    pub fn open(tracked: bool) -> Result<Self, r2d2::Error> {
        let builder = r2d2::Pool::builder().max_size(CONNECTIONS as u32);
        let inner = builder.connection_timeout(Duration::from_secs(24 * 3600)).build(Connector)?;
        Ok(Self { inner, tracker: tracked.then(|| PoolTracker::new("db", CONNECTIONS)) })
    }

    /// [`PoolTracker::checkout`], unless the service runs without blockwatch.
    #[track_caller]
    pub fn checkout(
        &self,
        get: impl FnOnce() -> Result<Pooled, r2d2::Error>,
    ) -> Result<Lease, r2d2::Error> {
        match &self.tracker {
            Some(tracker) => tracker.checkout(get).map(Lease::Tracked),
            None => get().map(Lease::Plain),
        }
    }
}

impl std::ops::Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        match self {
            Self::Tracked(connection) => connection,
            Self::Plain(connection) => connection,
        }
    }
}
