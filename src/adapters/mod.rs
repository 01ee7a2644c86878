//! Pools that track themselves. Each is its library's pool and a [`PoolTracker`], in one
//! [`TrackedPool`].
//!
//! [`PoolTracker`]: crate::PoolTracker

#[cfg(feature = "bb8")]
pub mod bb8;
#[cfg(feature = "deadpool")]
pub mod deadpool;
#[cfg(feature = "diesel")]
mod diesel;
#[cfg(feature = "r2d2")]
pub mod r2d2;
#[cfg(feature = "sqlx")]
pub mod sqlx;
#[cfg(any(feature = "bb8", feature = "deadpool", feature = "r2d2", feature = "sqlx"))]
mod tracked;

#[cfg(any(feature = "bb8", feature = "deadpool", feature = "r2d2", feature = "sqlx"))]
pub use tracked::TrackedPool;
