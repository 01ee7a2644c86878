//! Accepts clients on the local socket.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::Gauges;
use super::reporter::Event;
use super::subscriber::Subscriber;
use crate::os::{self, socket};

const MAX_CLIENTS: usize = 16;
/// Each client costs a thread and a preamble, so they are let in no faster than this.
const PAUSE: Duration = Duration::from_millis(20);

/// Returns the socket's path.
pub(super) fn start(events: Sender<Event>, gauges: Arc<Gauges>) -> io::Result<PathBuf> {
    let (listener, path) = socket::listen()?;
    os::spawn("serve", move || {
        loop {
            // Accepting fails while the program has no free descriptor, which may pass.
            if let Ok((stream, _)) = listener.accept()
                && gauges.viewers.load(Relaxed) < MAX_CLIENTS
                && let Ok(client) = Subscriber::to_client(stream, gauges.clone())
            {
                let _ = events.send(Event::Subscribe(client));
            }
            std::thread::sleep(PAUSE);
        }
    })?;
    Ok(path)
}
