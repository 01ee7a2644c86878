//! Runs a server on a thread and a runtime of its own, so that it answers while the program hangs.
//!
//! Being blockwatch's, its threads do not count as ones that could still end a deadlock.

use std::io;
use std::sync::mpsc;

use tokio::runtime::Builder;

use crate::os;

/// Returns the result of `set_up`, which runs in the new runtime. What it gives is then run.
pub(super) fn serve<F: Future, E: Send + 'static>(
    name: &str,
    set_up: impl FnOnce() -> Result<F, E> + Send + 'static,
) -> io::Result<Result<(), E>> {
    let (reply, replied) = mpsc::channel();
    let mut builder = Builder::new_current_thread();
    // The Prometheus exporter renders its page in the blocking pool.
    builder.enable_all().thread_name(format!("{}{name}", os::THREAD_PREFIX));
    os::spawn(name, move || match builder.build() {
        Err(error) => drop(reply.send(Err(error))),
        Ok(runtime) => runtime.block_on(async {
            match set_up() {
                Err(error) => drop(reply.send(Ok(Err(error)))),
                Ok(server) => {
                    let _ = reply.send(Ok(Ok(())));
                    server.await;
                }
            }
        }),
    })?;
    replied.recv().map_err(|_| io::Error::other("the server panicked as it started"))?
}
