//! Publishes runtimes, pools, stalls and findings through the `metrics` crate.
//!
//! ```
//! #[tokio::main]
//! async fn main() -> Result<(), blockwatch::metrics::MetricsError> {
//!     blockwatch::watch();
//!     blockwatch::metrics::publish()
//! }
//! ```
//!
//! An exporter that runs on the program's runtime stops answering when that hangs. Start yours
//! outside the runtime, or use `serve_prometheus` (feature `prometheus`).

mod catalog;
#[cfg(feature = "prometheus")]
mod prometheus;
mod series;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use std::{error, fmt, io, thread};

#[cfg(feature = "prometheus")]
pub use prometheus::serve_prometheus;

use crate::instrument::lock;
use crate::os;
use crate::service::Service;
use series::Publisher;

const INTERVAL: Duration = Duration::from_secs(1);

/// From now on, updates the metrics in the global recorder every second, from a thread of its own.
///
/// It opens no port. The recorder may be installed before or after. A second call does nothing.
///
/// # Errors
///
/// [`MetricsError::Thread`].
pub fn publish() -> Result<(), MetricsError> {
    /// A forked child inherits this, and not the thread.
    static STARTED_IN: Mutex<Option<u32>> = Mutex::new(None);
    let mut started_in = lock(&STARTED_IN);
    if *started_in != Some(std::process::id()) {
        os::spawn("metrics", keep_publishing).map_err(MetricsError::Thread)?;
        *started_in = Some(std::process::id());
    }
    Ok(())
}

fn keep_publishing() {
    let mut publisher = Publisher::default();
    loop {
        if let Some(report) = Service::running().and_then(|service| service.report()) {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let samples = catalog::samples(&report, now);
            let _ = panic::catch_unwind(AssertUnwindSafe(|| publisher.publish(samples)));
        }
        thread::sleep(INTERVAL);
    }
}

/// Why metrics are not published.
#[derive(Debug)]
#[non_exhaustive]
pub enum MetricsError {
    /// The system would not start a thread, or its runtime.
    Thread(io::Error),
    /// The address cannot be listened on.
    Listen {
        /// The address that was asked for.
        address: std::net::SocketAddr,
        /// The exporter's own error.
        source: Box<dyn error::Error + Send + Sync>,
    },
    /// The program has a global recorder already.
    RecorderInstalled,
}

impl fmt::Display for MetricsError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread(source) => write!(formatter, "cannot start a thread: {source}"),
            Self::Listen { address, source } => write!(formatter, "cannot serve metrics at {address}: {source}"),
            Self::RecorderInstalled => formatter.write_str(
                "a metrics recorder is installed already; to use that one, call blockwatch::metrics::publish",
            ),
        }
    }
}

impl error::Error for MetricsError {}
