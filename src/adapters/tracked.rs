//! What the adapters have in common.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use crate::PoolTracker;

/// A library's pool whose checkouts are tracked. Each adapter's `Pool` is one of these.
///
/// It derefs to the library's pool for everything but checkouts. A checkout made on that pool
/// itself, as in a function that takes a reference to the library's type, is not tracked.
#[derive(Clone)]
pub struct TrackedPool<P> {
    pub(super) pool: P,
    pub(super) tracker: PoolTracker,
}

impl<P> TrackedPool<P> {
    /// As [`PoolTracker::long_hold`].
    #[must_use]
    pub fn long_hold(self, limit: Duration) -> Self {
        Self { tracker: self.tracker.long_hold(limit), ..self }
    }

    /// The tracker, for its counts.
    pub fn tracker(&self) -> &PoolTracker {
        &self.tracker
    }
}

impl<P> Deref for TrackedPool<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.pool
    }
}

impl<P> fmt::Debug for TrackedPool<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tracker.fmt(formatter)
    }
}
