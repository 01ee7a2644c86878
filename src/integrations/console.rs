//! Serves tokio-console beside blockwatch, so that a finding's task id can be looked up there.
//!
//! ```no_run
//! use tracing_subscriber::prelude::*;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let listener = std::net::TcpListener::bind("127.0.0.1:6669")?;
//! tracing_subscriber::registry().with(blockwatch::console::layer(listener)?).init();
//! # Ok(()) }
//! ```
//!
//! Tokio tells the console of its tasks only when it is built with `--cfg tokio_unstable`.

use std::net::TcpListener;
use std::time::Duration;
use std::{error, fmt, io};

use console_subscriber::{ConsoleLayer, Server, ServerParts};
use tonic::transport::server::TcpIncoming;
use tracing::subscriber::{self, NoSubscriber};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use super::own_runtime;
use crate::service::tell;

/// For how long a task that has ended is kept. The console's own hour takes gigabytes under load.
const RETENTION: Duration = Duration::from_secs(10);

/// Starts `console-subscriber`'s server on `listener`, and returns the layer that feeds it.
///
/// The server keeps a task for 10 seconds after it ends. It runs on a thread of its own, so it
/// answers while the program is deadlocked. It checks nobody's identity: bind it to loopback.
///
/// # Errors
///
/// See [`ConsoleError`].
pub fn layer<S>(listener: TcpListener) -> Result<impl Layer<S>, ConsoleError>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    if !cfg!(tokio_unstable) {
        return Err(ConsoleError::StableTokio);
    }
    let (layer, server) = ConsoleLayer::builder().retention(RETENTION).build();
    let set_up = move || {
        listener.set_nonblocking(true)?;
        Ok(serve(server, tokio::net::TcpListener::from_std(listener)?))
    };
    own_runtime::serve("console", set_up).flatten().map_err(ConsoleError::Server)?;
    let tokios = Targets::new().with_targets([("tokio", Level::TRACE), ("runtime", Level::TRACE)]);
    Ok(layer.with_filter(tokios))
}

async fn serve(server: Server, listener: tokio::net::TcpListener) {
    // Keeps the server's own tasks out of the console, and this thread out of a stuck logger.
    let _untraced = subscriber::set_default(NoSubscriber::new());
    let ServerParts { instrument_server, aggregator, .. } = server.into_parts();
    tokio::spawn(aggregator.run());
    let router = tonic::transport::Server::builder().add_service(instrument_server);
    if let Err(error) = router.serve_with_incoming(TcpIncoming::from(listener)).await {
        tell(&format!("the console's server has stopped: {error}"));
    }
}

/// Why the console's server did not start.
#[derive(Debug)]
#[non_exhaustive]
pub enum ConsoleError {
    /// The program was built without `--cfg tokio_unstable`.
    StableTokio,
    /// The system refused a thread, a runtime, or the listener.
    Server(io::Error),
}

impl fmt::Display for ConsoleError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StableTokio => formatter.write_str(
                "tokio does not report its tasks; build with RUSTFLAGS=\"--cfg tokio_unstable\"",
            ),
            Self::Server(source) => {
                write!(formatter, "cannot start the console's server: {source}")
            }
        }
    }
}

impl error::Error for ConsoleError {}

#[cfg(all(test, not(tokio_unstable)))]
mod tests {
    use super::*;

    #[test]
    fn on_stable_tokio_it_states_the_fix_and_does_not_panic() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let error = layer::<tracing_subscriber::Registry>(listener).err().unwrap();
        assert!(error.to_string().contains("--cfg tokio_unstable"));
    }
}
