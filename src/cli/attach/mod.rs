//! Watches a tokio process that never linked blockwatch, from outside, and writes the stream that
//! its own watchdog would have.
//!
//! It only reads: `/proc`, the process's memory, and samples that the kernel takes. No thread is
//! stopped or signalled, so there is nothing to undo if we die.

mod blocking_pool;
mod bystanders;
mod context;
mod observer;
mod runtime;
mod threads;
mod unconstrained;
mod worker;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Error, Result};
use crate::instrument::shared;
use crate::naming::{files::Files, outside::Namer};
use crate::observe::Observed;
use crate::os::{self, Process};
use crate::snapshot::{Ms, Runtime, Snapshot};
use crate::stream::{Header, Record};
use observer::Observer;
use threads::Threads;
use unconstrained::Unconstrained;

/// Snapshots that may wait for their stacks to be named, before the observer waits too.
const BACKLOG: usize = 1024;
const ONLY_LINKING: &str = "this was seen from outside; only a program that links blockwatch can show who holds a pool, a starved driver, and the names of tasks and calls";

/// A tokio process that can be watched.
pub(super) struct Attachment {
    threads: Threads,
    files: Files,
}

impl Attachment {
    pub fn new(pid: u32) -> Result<Self> {
        let process = Process::other(pid).map_err(|error| {
            Error(match error.kind() {
                io::ErrorKind::NotFound => {
                    format!("there is no process {pid}; find its id with pgrep or ps")
                }
                io::ErrorKind::PermissionDenied => {
                    format!("no permission to read process {pid}; {error}")
                }
                _ => format!(
                    "process {pid} is not watched, or belongs to another user; call blockwatch::watch() in it, and run this as its user ({error})"
                ),
            })
        })?;
        let files = Files::of_process(pid);
        let has_tokio = || files.executable_mentions("Tokio 1.x");
        match Threads::of_workers(process)
            .or_else(|| has_tokio().then(|| Threads::of_jobs(process))?)
        {
            Some(threads) => Ok(Self { threads, files }),
            None if has_tokio() => Err(Error(format!(
                "no tokio runtime can be seen at work in process {pid}; if it is starting, try again; if it is built for musl or with a very old tokio, call blockwatch::watch() in it"
            ))),
            None => Err(Error(format!(
                "process {pid} ({}) is not a tokio program; if it only starts the service, give the id of its child (pgrep -P {pid})",
                files.program
            ))),
        }
    }

    /// Cheap enough to ask of any process, again and again.
    pub fn if_at_work(pid: u32) -> Option<Self> {
        let threads = Threads::of_workers(Process::other(pid).ok()?)?;
        Some(Self { threads, files: Files::of_process(pid) })
    }

    /// Writes the stream until the process ends, `to` is closed, or the watch is stopped.
    pub fn watch(self, threshold: Duration, to: impl Write + Send + 'static) -> io::Result<Watch> {
        let Self { threads, files } = self;
        let mut header = Header::new(threads.process.pid(), files.program.clone(), true);
        header.started_unix_ms += shared::now().as_millis() as u64;
        let unconstrained = Unconstrained::default();
        let (sender, receiver) = mpsc::sync_channel(BACKLOG);
        let stop = Arc::new(AtomicBool::new(false));

        let (is_stopped, asking, advice) = (stop.clone(), unconstrained.clone(), files.advice());
        os::spawn("observer", move || {
            let mut observer = Observer::new(threads, threshold, asking);
            advice.into_iter().chain([ONLY_LINKING.into()]).for_each(|it| observer.notice(it));
            while !observer.is_over {
                let is_last = is_stopped.load(Relaxed);
                if observer.tick().is_some_and(|seen| sender.send(seen).is_err()) || is_last {
                    break;
                }
            }
        })?;
        // Reading debug info takes long enough for a whole stall to come and go.
        let names = move || drop(write(header, &receiver, files, &unconstrained, to));
        Ok(Watch { writer: os::spawn("names", names)?, stop })
    }
}

/// Dropping this leaves the watch going.
pub(super) struct Watch {
    writer: JoinHandle<()>,
    stop: Arc<AtomicBool>,
}

impl Watch {
    pub fn is_over(&self) -> bool {
        self.writer.is_finished()
    }

    /// Returns when the stream is complete.
    pub fn stop(self) {
        self.stop.store(true, Relaxed);
        let _ = self.writer.join();
    }
}

fn write(
    header: Header,
    observed: &Receiver<Observed>,
    files: Files,
    unconstrained: &Unconstrained,
    mut to: impl Write,
) -> io::Result<()> {
    let mut send = |record: Record| {
        let mut line = Vec::new();
        record.write_to(&mut line);
        to.write_all(&line)
    };
    let mut namer = Namer::new(files);
    send(Record::Header(header))?;
    for Observed { snapshot, stacks } in observed {
        for stack in stacks {
            send(Record::Stack(namer.name(&stack.unnamed).into()))?;
        }
        send(Record::Snapshot(snapshot.into()))?;
        unconstrained.answer(|stack| namer.all_frames(&stack.unnamed));
    }
    send(Record::End {})
}

/// Whether a process has been watched from outside for long enough to give a verdict.
///
/// A linked process has its history at hand. From outside there is only what we stay to see.
pub(super) fn has_seen_enough(snapshot: &Snapshot) -> bool {
    const AT_LEAST_MS: Ms = 300.0;
    const AT_MOST_MS: Ms = 5000.0;
    /// No pattern, except that of a lone worker, waits longer than this.
    const STANDSTILL_MS: Ms = 1100.0;
    let is_undecided = |runtime: &Runtime| {
        let is_young = |age: Ms| age < STANDSTILL_MS;
        let may_deadlock = bystanders::is_pinned(snapshot, runtime)
            && snapshot.stuck_workers(runtime.id).any(|stall| is_young(stall.still_ms()));
        let backed_up = Some(runtime.blocking.backed_up_ms).filter(|&ms| ms > 0.0);
        may_deadlock || backed_up.into_iter().chain(runtime.shutdown_ms).any(is_young)
    };
    let is_unsure = snapshot.notices.iter().any(|notice| notice == observer::UNSURE);
    snapshot.at_ms >= AT_MOST_MS
        || (snapshot.at_ms >= AT_LEAST_MS
            && !is_unsure
            && !snapshot.runtimes.iter().any(is_undecided))
}
