//! A reader of the stream, on a thread of its own, that the reporter never waits for.
//!
//! One that falls behind misses records. When it has caught up, it is sent the present state.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use super::{Gauges, tell};
use crate::os::{self, socket};
use crate::stream::Recorder;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// A client that takes nothing for this long is dropped.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Whole records, and perhaps a token that is to be dropped once they are written.
type Delivery = (Arc<[u8]>, Option<Arc<()>>);

pub(super) struct Subscriber {
    queue: Sender<Delivery>,
    queued_bytes: Arc<AtomicUsize>,
    is_in_step: bool,
    is_file: bool,
}

impl Subscriber {
    pub fn to_file(mut recorder: Recorder) -> io::Result<Self> {
        Self::start("record", true, move |lines| {
            recorder
                .append(lines)
                .inspect_err(|error| tell(&format!("recording has stopped: {error}")))
        })
    }

    /// Nothing is ever read from a client.
    pub fn to_client(mut stream: socket::Stream, gauges: Arc<Gauges>) -> io::Result<Self> {
        struct Viewing(Arc<Gauges>);
        impl Drop for Viewing {
            fn drop(&mut self) {
                self.0.viewers.fetch_sub(1, Relaxed);
            }
        }
        stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        stream.shutdown(std::net::Shutdown::Read)?;
        gauges.viewers.fetch_add(1, Relaxed);
        let viewing = Viewing(gauges);
        Self::start("client", false, move |lines| {
            let _viewing = &viewing;
            stream.write_all(lines)
        })
    }

    fn start(
        name: &str,
        is_file: bool,
        mut write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (queue, queued) = mpsc::channel::<Delivery>();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let bytes = queued_bytes.clone();
        os::spawn(name, move || {
            queued.iter().try_for_each(|(lines, _token)| {
                write(&lines).map(|()| _ = bytes.fetch_sub(lines.len(), Relaxed))
            })
        })?;
        Ok(Self { queue, queued_bytes, is_in_step: false, is_file })
    }

    /// Sends `lines`, or a preamble that includes them. Returns `false` if the reader has gone.
    pub fn send(&mut self, lines: &Arc<[u8]>, preamble: impl FnOnce() -> Arc<[u8]>) -> bool {
        let next = match (self.queued_bytes.load(Relaxed), self.is_in_step) {
            (0, false) => preamble(),
            (..MAX_QUEUED_BYTES, true) => lines.clone(),
            _ => {
                self.is_in_step = false;
                return Arc::strong_count(&self.queued_bytes) > 1;
            }
        };
        self.is_in_step = true;
        self.queued_bytes.fetch_add(next.len(), Relaxed);
        self.queue.send((next, None)).is_ok()
    }

    /// A file keeps `token` until it is complete. An exiting process waits for no client.
    pub fn finish(self, token: Arc<()>, preamble: impl FnOnce() -> Arc<[u8]>) {
        if self.is_file {
            let missed = if self.is_in_step { Arc::default() } else { preamble() };
            self.queued_bytes.fetch_add(missed.len(), Relaxed);
            let _ = self.queue.send((missed, Some(token)));
        }
    }
}
