//! Pools that track themselves. Each wraps its library's pool around one [`PoolTracker`].
//!
//! [`PoolTracker`]: crate::PoolTracker

#[cfg(feature = "r2d2")]
pub mod r2d2;
