//! The wrappers that a program calls.
//!
//! They only leave notes in atomics, for the watchdog to read when it wants to. No wrapper waits
//! for the watchdog, and all of them work when there is none.

mod blocking;
mod bulkhead;
pub(crate) mod inbox;
mod named;
pub(crate) mod pool;
pub(crate) mod shared;
pub(crate) mod sites;
pub(crate) mod slot;

pub use blocking::{blocking, spawn_blocking};
pub use bulkhead::{Bulkhead, Permit};
pub use named::{Named, named};
pub use pool::{Held, PoolCounts, PoolTracker};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Our critical sections leave their data whole even if they panic, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
