//! blockwatch's own threads in a watched process, started once by the first `watch`.
//!
//! The watchdog only observes. The reporter diagnoses. Whatever can block (a client, a file, a
//! callback, reading debug info) has a thread of its own behind a bounded queue.

pub(crate) mod listener;
mod reporter;
mod server;
mod subscriber;
mod watchdog;

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, io};

use crate::findings::Report;
use crate::instrument::lock;
use crate::instrument::shared::{self, Attention, Sight};
use crate::instrument::slot::TELL_SEATS;
use crate::introspect;
use crate::observe::RuntimeSpec;
use crate::os::{self, Process};
use crate::stream::{Header, Recorder};
use listener::Listener;
use reporter::Event;
use subscriber::Subscriber;
use watchdog::Command;

/// Set by `blockwatch run`: the directory in which each process leaves its stream.
pub(crate) const RUN_DIR_VARIABLE: &str = "BLOCKWATCH_RUN_DIR";
/// Set by `blockwatch run`: the highest threshold that its budgets allow.
pub(crate) const THRESHOLD_VARIABLE: &str = "BLOCKWATCH_THRESHOLD";
/// Keeps blockwatch from looking at threads, as on systems other than Linux.
const PORTABLE_VARIABLE: &str = "BLOCKWATCH_PORTABLE";

/// How long anyone waits for a report, or an exiting process for its recording.
const PATIENCE: Duration = Duration::from_secs(30);

static SERVICE: Mutex<Option<Arc<Service>>> = Mutex::new(None);

pub(crate) struct Service {
    /// A forked child inherits this value, and none of the threads.
    pid: u32,
    commands: Sender<Command>,
    events: Sender<Event>,
    socket: Option<PathBuf>,
    pub is_under_run: bool,
    has_recordings: AtomicBool,
}

/// What the reporter and the watchdog tell each other without waiting.
#[derive(Default)]
struct Gauges {
    /// Snapshots that the reporter has yet to take.
    backlog: AtomicUsize,
    viewers: AtomicUsize,
}

impl Service {
    pub fn get_or_start() -> io::Result<Arc<Self>> {
        let mut service = lock(&SERVICE);
        if let Some(running) = service.as_ref().filter(|running| running.pid == std::process::id())
        {
            return Ok(running.clone());
        }
        let started = Arc::new(Self::start()?);
        // The parent's channels may have been in use at the fork, so they are not even dropped.
        match service.replace(started.clone()) {
            None => os::at_exit(on_exit),
            inherited => std::mem::forget(inherited),
        }
        Ok(started)
    }

    pub fn running() -> Option<Arc<Self>> {
        lock(&SERVICE).clone().filter(|running| running.pid == std::process::id())
    }

    fn start() -> io::Result<Self> {
        let pid = std::process::id();
        let (sight, mut notices) = os::spawn("learn", look_at_self)?.join().unwrap_or_default();
        shared::set_sight(sight);
        TELL_SEATS.store(sight.tokio.is_none(), Relaxed);

        let run_dir = env::var_os(RUN_DIR_VARIABLE);
        let program = env::current_exe().unwrap_or_default();
        let header = Header::new(pid, program.to_string_lossy().into_owned(), false);
        let gauges = Arc::new(Gauges::default());
        let (events, inbox) = mpsc::channel();
        let stream_name = format!("{pid}-{}.jsonl", header.started_unix_ms);
        reporter::start(header, &program, inbox, events.clone(), gauges.clone())?;

        let socket = server::start(events.clone(), gauges.clone()).inspect_err(|error| {
            let notice = format!(
                "`blockwatch dump` and `tui` cannot reach this process ({error}); set {} to a private, writable directory",
                os::socket::DIR_VARIABLE
            );
            tell(&notice);
            notices.push(notice);
        });
        let commands = watchdog::start(sight, notices, events.clone(), gauges)?;
        let is_under_run = run_dir.is_some();
        let service = Self {
            pid,
            commands,
            events,
            socket: socket.ok(),
            is_under_run,
            has_recordings: false.into(),
        };
        if let Some(directory) = run_dir {
            let recorder =
                Recorder::create(&Path::new(&directory).join(stream_name), u64::MAX, false);
            if let Err(error) = recorder.and_then(|recorder| service.record(recorder)) {
                tell(&format!("this process cannot report to `blockwatch run`: {error}"));
            }
        }
        Ok(service)
    }

    pub fn watch(&self, spec: RuntimeSpec) {
        // The very next line of the program may be a checkout, or what a test is to catch.
        let is_judged = spec.attention == Attention::Thorough;
        if shared::attention() < spec.attention {
            shared::set_attention(spec.attention);
        }
        let (done, is_done) = mpsc::channel();
        let _ = self.commands.send(Command::Watch(Box::new(spec), done));
        if is_judged {
            let _ = is_done.recv_timeout(PATIENCE);
        }
    }

    pub fn unwatch(&self, runtime: u64) {
        let _ = self.commands.send(Command::Unwatch(runtime));
    }

    pub fn listen(&self, listener: Listener) {
        let _ = self.events.send(Event::Listen(listener));
    }

    pub fn record(&self, recorder: Recorder) -> io::Result<()> {
        let _ = self.events.send(Event::Subscribe(Subscriber::to_file(recorder)?));
        self.has_recordings.store(true, Relaxed);
        Ok(())
    }

    /// The report as of a new snapshot, once all of its stacks have their names.
    pub fn report(&self) -> Option<Report> {
        let (reply, replied) = mpsc::channel();
        self.commands.send(Command::Snapshot(Event::Report(reply))).ok()?;
        replied.recv_timeout(PATIENCE).ok()
    }

    /// The findings that go on, as of the last snapshot.
    pub fn current_findings(&self) -> Vec<crate::Finding> {
        let (reply, replied) = mpsc::channel();
        let _ = self.events.send(Event::Current(reply));
        replied.recv_timeout(PATIENCE).unwrap_or_default()
    }
}

/// Finds out how much this process may see of itself, and says what it may not.
fn look_at_self() -> (Sight, Vec<String>) {
    const ONLY_WRAPPED: &str = "only code in blockwatch's wrappers has a line";
    let process = match env::var_os(PORTABLE_VARIABLE) {
        Some(_) => Err(io::Error::other(format!("{PORTABLE_VARIABLE} is set"))),
        None => Process::own(),
    };
    match process.map(|process| (process, introspect::learn(process))) {
        Ok((process, tokio @ Some(_))) => (Sight { process: Some(process), tokio }, Vec::new()),
        Ok((process, None)) => {
            let reason = "tokio's threads cannot be told apart; that takes glibc, and tokio linked into the executable";
            (
                Sight { process: Some(process), tokio: None },
                vec![format!("{ONLY_WRAPPED}: {reason}")],
            )
        }
        Err(reason) => (Sight::default(), vec![format!("{ONLY_WRAPPED}: {reason}")]),
    }
}

/// Tells the user something about blockwatch itself.
pub(crate) fn tell(message: &str) {
    os::write_stderr(&format!("blockwatch: {}\n", crate::findings::text::plain(message)));
}

extern "C" fn on_exit() {
    let service = SERVICE.try_lock().ok().and_then(|service| service.clone());
    let Some(service) = service.filter(|service| service.pid == std::process::id()) else { return };
    if let Some(socket) = &service.socket {
        let _ = fs::remove_file(socket);
    }
    if service.has_recordings.load(Relaxed) {
        // Waiting on a channel would need thread-locals, which are gone by now.
        let written = Arc::new(());
        let is_written = Arc::downgrade(&written);
        let _ = service.commands.send(Command::Snapshot(Event::End(written)));
        let deadline = shared::now() + PATIENCE;
        while is_written.strong_count() > 0 && shared::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
