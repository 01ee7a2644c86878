//! Starts watching a runtime.

#[cfg(tokio_unstable)]
mod hooks;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;
use std::{env, error, fmt, io};

use tokio::runtime::{Builder, Handle, Id, Runtime, RuntimeFlavor};

use crate::findings::{Finding, Report};
use crate::instrument::lock;
use crate::instrument::shared::Attention;
use crate::observe::RuntimeSpec;
use crate::service::listener::{Callback, Listener};
use crate::service::{self, Service, THRESHOLD_VARIABLE};
use crate::snapshot::ms;
use crate::stream::{DEFAULT_SIZE_CAP, Recorder};

pub(crate) const DEFAULT_THRESHOLD: Duration = Duration::from_millis(20);
pub(crate) const MIN_THRESHOLD: Duration = Duration::from_micros(200);
/// Tokio's default for `event_interval`.
const POLLS_PER_HEARTBEAT: u32 = 61;

/// Watches the current runtime until it shuts down.
///
/// Call it once in each runtime; a second call does nothing. There is no guard to keep. Findings
/// are served to `blockwatch dump` and `blockwatch tui`, and a deadlock is also printed to
/// standard error. For anything else, see [`Watch`].
///
/// It never panics. If watching cannot start, the program runs on and is told why, once, on
/// standard error.
///
/// ```
/// #[tokio::main]
/// async fn main() {
///     blockwatch::watch();
///     // ...
/// }
/// ```
pub fn watch() {
    if Handle::try_current().is_ok_and(|runtime| is_watched(&runtime)) {
        return;
    }
    if let Err(error) = Watch::new().start() {
        tell_once(&error);
    }
}

/// The diagnosis of this process, now. It has no findings if nothing has been watched.
///
/// This blocks until new stacks have their names, which can take a second the first time. Call it
/// from a thread that is not a worker.
pub fn report() -> Report {
    let nothing = || Report { format: Report::FORMAT, ..Report::default() };
    Service::running().and_then(|service| service.report()).unwrap_or_else(nothing)
}

fn tell_once(error: &WatchError) {
    static TOLD: Once = Once::new();
    TOLD.call_once(|| service::tell(&format!("not watching: {error}")));
}

/// The configurable form of [`watch`].
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> Result<(), blockwatch::WatchError> {
/// blockwatch::Watch::new()
///     .name("api")
///     .threshold(Duration::from_millis(50))
///     .on_finding(|finding| eprintln!("{finding}"))
///     .start()?;
/// # Ok(()) }
/// ```
#[must_use = "nothing is watched until `start`, `start_on` or `build` is called"]
pub struct Watch {
    name: Option<String>,
    threshold: Duration,
    callbacks: Vec<Callback>,
    quiet: bool,
    recording: Option<PathBuf>,
    size_cap: u64,
    #[cfg(tokio_unstable)]
    hooks: hooks::UserHooks,
}

impl Watch {
    /// The settings that [`watch`] uses.
    pub fn new() -> Self {
        Self {
            name: None,
            threshold: DEFAULT_THRESHOLD,
            callbacks: Vec::new(),
            quiet: false,
            recording: None,
            size_cap: DEFAULT_SIZE_CAP,
            #[cfg(tokio_unstable)]
            hooks: hooks::UserHooks::default(),
        }
    }

    /// Names the runtime in findings. The default is tokio's name for it, or else `main` for the
    /// first runtime.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// How long one poll may sleep or compute before it is a finding. The default is 20 ms, and
    /// the least is 0.2 ms. The watchdog wakes four times in that time.
    pub fn threshold(mut self, threshold: Duration) -> Self {
        self.threshold = threshold.max(MIN_THRESHOLD);
        self
    }

    /// Calls `callback` when a finding begins, each time that its duration doubles from 1 s on,
    /// and when it ends. It takes the place of printing deadlocks to standard error.
    ///
    /// It gets the findings of the whole process, for as long as this runtime lives. It runs on a
    /// thread of its own, so it may block or panic; while it is 256 findings behind, it misses
    /// new ones.
    pub fn on_finding(mut self, callback: impl FnMut(&Finding) + Send + 'static) -> Self {
        self.callbacks.push(Box::new(callback));
        self
    }

    /// Prints no deadlock to standard error while this runtime lives.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Records the whole process to a new file, for `blockwatch report` and `blockwatch tui`.
    ///
    /// A process that records waits, when it exits, for its last stacks to be named and written.
    pub fn record(mut self, path: impl Into<PathBuf>) -> Self {
        self.recording = Some(path.into());
        self
    }

    /// Caps the recording's size, in bytes. The default is 256 MiB. At the cap the older half
    /// loses its detail, and keeps its findings and totals.
    pub fn record_size_cap(mut self, bytes: u64) -> Self {
        self.size_cap = bytes;
        self
    }

    /// Watches the current runtime.
    ///
    /// # Errors
    ///
    /// See [`WatchError`].
    pub fn start(self) -> Result<(), WatchError> {
        self.start_on(&Handle::try_current().map_err(|_| WatchError::NoRuntime)?)
    }

    /// Watches `runtime`, from any thread. It sets no hook, whatever tokio was built with.
    ///
    /// # Errors
    ///
    /// See [`WatchError`].
    pub fn start_on(self, runtime: &Handle) -> Result<(), WatchError> {
        let service = Service::get_or_start().map_err(WatchError::Thread)?;
        let spec =
            RuntimeSpec { name: self.name, ..runtime_spec(&service, runtime, self.threshold) };
        for callback in self.callbacks {
            service.listen(Listener::new(spec.id(), callback).map_err(WatchError::Thread)?);
        }
        // `blockwatch run` does the telling itself.
        if self.quiet || service.is_under_run {
            service.listen(Listener::silent(spec.id()));
        }
        service.watch(spec);
        let Some(path) = self.recording else { return Ok(()) };
        let recorder = Recorder::create(&path, self.size_cap, false);
        recorder
            .and_then(|recorder| service.record(recorder))
            .map_err(|source| WatchError::Recording { path, source })
    }

    /// Builds a runtime and watches it from its first task on. If watching cannot start, the
    /// runtime is still returned, and standard error says why.
    ///
    /// On stable tokio this leaves every hook on `builder` alone. With `--cfg tokio_unstable` it
    /// sets `on_before_task_poll` and `on_after_task_poll`, for exact poll boundaries on every
    /// system. Tokio keeps only one of each, so give yours to the methods of the same names here.
    ///
    /// # Errors
    ///
    /// Those of [`Builder::build`].
    pub fn build(self, builder: &mut Builder) -> io::Result<Runtime> {
        #[cfg(tokio_unstable)]
        self.hooks.install(builder);
        let runtime = builder.build()?;
        if let Err(error) = self.start_on(runtime.handle()) {
            tell_once(&error);
        }
        Ok(runtime)
    }
}

impl Default for Watch {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Watch");
        fields.field("name", &self.name).field("threshold", &self.threshold).finish_non_exhaustive()
    }
}

/// How to watch `runtime`, allowing for `blockwatch run`.
pub(crate) fn runtime_spec(
    service: &Service,
    runtime: &Handle,
    threshold: Duration,
) -> RuntimeSpec {
    let ceiling =
        env::var(THRESHOLD_VARIABLE).ok().and_then(|text| humantime::parse_duration(&text).ok());
    RuntimeSpec {
        handle: runtime.clone(),
        name: None,
        threshold: ms(threshold.min(ceiling.unwrap_or(threshold)).max(MIN_THRESHOLD)),
        shut_down: shutdown_flag(runtime),
        attention: if service.is_under_run { Attention::Thorough } else { Attention::Production },
        test: None,
        body: None,
        // A current-thread runtime's heartbeat also stands still outside `block_on`.
        polls_per_heartbeat: (runtime.runtime_flavor() != RuntimeFlavor::CurrentThread)
            .then_some(POLLS_PER_HEARTBEAT),
    }
}

/// The shutdown flag of each runtime that is watched.
static FLAGS: Mutex<Vec<(Id, Arc<AtomicBool>)>> = Mutex::new(Vec::new());

pub(crate) fn is_watched(runtime: &Handle) -> bool {
    lock(&FLAGS).iter().any(|(id, _)| *id == runtime.id())
}

/// Tokio drops every task when it shuts down, which is the one sign of that it gives. So each
/// watched runtime has one task that does nothing.
fn shutdown_flag(runtime: &Handle) -> Arc<AtomicBool> {
    struct Sentinel(Arc<AtomicBool>);
    impl Drop for Sentinel {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let mut flags = lock(&FLAGS);
    flags.retain(|(_, has_shut_down)| !has_shut_down.load(Relaxed));
    if let Some((_, flag)) = flags.iter().find(|(id, _)| *id == runtime.id()) {
        return flag.clone();
    }
    let flag = Arc::new(AtomicBool::new(false));
    flags.push((runtime.id(), flag.clone()));
    drop(flags);
    let sentinel = Sentinel(flag.clone());
    runtime.spawn(async move {
        let _sentinel = sentinel;
        std::future::pending::<()>().await;
    });
    flag
}

/// Why watching did not start, or started only in part.
#[derive(Debug)]
#[non_exhaustive]
pub enum WatchError {
    /// The call was made outside a tokio runtime.
    NoRuntime,
    /// The system would not start one of blockwatch's threads.
    Thread(io::Error),
    /// The recording could not be created. The runtime is watched all the same.
    Recording {
        /// The file that was asked for.
        path: PathBuf,
        /// Its kind is `AlreadyExists` if there is such a file: none is ever overwritten.
        source: io::Error,
    },
}

impl fmt::Display for WatchError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRuntime => formatter.write_str(
                "there is no tokio runtime here; call watch() inside one, or use Watch::start_on with its handle",
            ),
            Self::Thread(source) => write!(formatter, "cannot start a thread: {source}"),
            Self::Recording { path, source } => write!(formatter, "cannot record to {}: {source}", path.display()),
        }
    }
}

impl error::Error for WatchError {}
