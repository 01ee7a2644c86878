//! The watchdog's thread: ticks, and passes snapshots on without ever waiting for anyone.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::Gauges;
use super::reporter::Event;
use crate::instrument::shared::Sight;
use crate::observe::{Observed, RuntimeSpec, Watchdog};
use crate::os;

/// While the reporter is this far behind, stalls wait in the watchdog for a later snapshot.
const MAX_BACKLOG: usize = 32;

const BREATH: Duration = Duration::from_micros(100);

pub(super) enum Command {
    /// The sender is dropped once the runtime is being watched.
    Watch(Box<RuntimeSpec>, Sender<()>),
    Unwatch(u64),
    /// Takes a snapshot now, and has the reporter get the event right after it.
    Snapshot(Event),
}

pub(super) fn start(
    sight: Sight,
    notices: Vec<String>,
    events: Sender<Event>,
    gauges: Arc<Gauges>,
) -> io::Result<Sender<Command>> {
    let (commands, inbox) = mpsc::channel();
    os::spawn("watch", move || {
        os::prefer_prompt_wakeups();
        run(Watchdog::new(sight, notices), &inbox, &events, &gauges);
    })?;
    Ok(commands)
}

fn run(mut watchdog: Watchdog, inbox: &Receiver<Command>, events: &Sender<Event>, gauges: &Gauges) {
    let pass_on = |observed: Observed| {
        gauges.backlog.fetch_add(1, Relaxed);
        let _ = events.send(Event::Observed(Box::new(observed)));
    };
    let is_viewed = || gauges.viewers.load(Relaxed) > 0;
    let mut starting = None;
    let mut sleep = watchdog.tick();
    loop {
        let mut after_snapshot = None;
        let command = inbox.recv_timeout(if starting.is_some() { BREATH } else { sleep });
        // Only now, having slept off the work of starting, is the watchdog owed a CPU again.
        drop(starting.take());
        match command {
            Ok(Command::Watch(spec, done)) => {
                watchdog.watch(*spec);
                starting = Some(done);
            }
            Ok(Command::Unwatch(runtime)) => watchdog.unwatch(runtime),
            Ok(Command::Snapshot(event)) => after_snapshot = Some(event),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        sleep = watchdog.tick();
        if let Some(event) = after_snapshot {
            pass_on(watchdog.snapshot(is_viewed()));
            let _ = events.send(event);
        } else if gauges.backlog.load(Relaxed) < MAX_BACKLOG
            && let Some(observed) = watchdog.snapshot_if_due(is_viewed())
        {
            pass_on(observed);
        }
    }
}
