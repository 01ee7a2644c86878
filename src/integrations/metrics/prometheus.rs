//! A Prometheus endpoint that needs nothing of the program's runtime.

use std::net::SocketAddr;

use metrics_exporter_prometheus::PrometheusBuilder;

use super::{MetricsError, publish};
use crate::integrations::own_runtime;

/// Installs a Prometheus recorder, serves it at `address`, and calls [`publish`].
///
/// The endpoint has a thread of its own, so it answers while the program is deadlocked. It serves
/// the program's own metrics too, to anyone who can reach `address`.
///
/// ```no_run
/// # fn main() -> Result<(), blockwatch::metrics::MetricsError> {
/// blockwatch::metrics::serve_prometheus(([127, 0, 0, 1], 9000))?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// See [`MetricsError`].
pub fn serve_prometheus(address: impl Into<SocketAddr>) -> Result<(), MetricsError> {
    let address = address.into();
    let set_up = move || {
        let built = PrometheusBuilder::new().with_http_listener(address).build();
        let (recorder, server) =
            built.map_err(|source| MetricsError::Listen { address, source: source.into() })?;
        metrics::set_global_recorder(recorder).map_err(|_| MetricsError::RecorderInstalled)?;
        Ok(server)
    };
    own_runtime::serve("scrape", set_up).map_err(MetricsError::Thread)??;
    publish()
}
