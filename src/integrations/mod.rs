//! Fits blockwatch to the tools that a service has already, each behind a feature.

#[cfg(feature = "actix-web")]
pub mod actix_web;
#[cfg(feature = "axum")]
pub mod axum;
#[cfg(feature = "console")]
pub mod console;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(any(feature = "console", feature = "prometheus"))]
mod own_runtime;
#[cfg(any(feature = "actix-web", feature = "axum"))]
mod route;
#[cfg(feature = "tracing")]
mod tracing;
