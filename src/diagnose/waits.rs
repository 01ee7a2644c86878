//! What blockwatch knows of the common ways to wait, as one table.

use crate::snapshot::{Frame, Origin, Stack};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WaitKind {
    Checkout,
    /// A pool's test of the connection that it is about to give out.
    Validation,
    Lock,
    Condvar,
    Channel,
    /// A `block_on` inside a task.
    Executor,
    /// Joining a thread, or a thread pool's work.
    Join,
    Destructor,
    Output,
    Input,
    Dns,
    Sleep,
    Child,
    Socket,
    File,
    /// The runtime's own drop.
    Shutdown,
    /// The allocator's, the kernel's or tokio's own housekeeping: slow only on a starved machine.
    Incidental,
}

#[derive(Debug, PartialEq)]
pub(crate) struct KnownWait {
    pub kind: WaitKind,
    /// Completes "the thread is in".
    pub what: &'static str,
    /// Parts of the function names or file paths that give it away.
    marks: &'static [&'static str],
    /// The system calls that give it away when no frame does.
    syscalls: &'static [&'static str],
}

const fn wait(
    kind: WaitKind,
    what: &'static str,
    marks: &'static [&'static str],
    syscalls: &'static [&'static str],
) -> KnownWait {
    KnownWait { kind, what, marks, syscalls }
}

use WaitKind::*;

/// The first that matches wins, so a library comes before the primitives that it is built from.
#[rustfmt::skip]
static KNOWN: [KnownWait; 28] = [
    wait(Incidental, "the kernel's memory management", &[], &["page fault", "mmap", "clone"]),
    wait(Incidental, "the allocator's lock", &["__lll_lock_wait_private", "_int_malloc", "_int_free", "__libc_malloc", "malloc_mutex_lock", "__rdl_alloc", "__rdl_dealloc", "__rdl_realloc", "std::sys::alloc"], &[]),
    wait(Incidental, "blockwatch's own start-up", &["blockwatch::service::Service"], &[]),
    wait(Shutdown, "the runtime's shutdown", &["BlockingPool::shutdown", "runtime/blocking/shutdown.rs"], &[]),
    wait(Validation, "a pool's validity check of a connection", &["::is_valid", "::try_get_inner"], &[]),
    wait(Checkout, "an r2d2 checkout", &["r2d2::Pool", "/r2d2-0"], &[]),
    wait(Dns, "a DNS lookup", &["getaddrinfo", "LookupHost", "lookup_host", "to_socket_addrs"], &[]),
    wait(Socket, "a PostgreSQL query", &["postgres::connection", "PQexec", "PQgetResult"], &[]),
    wait(Socket, "a blocking HTTP request", &["reqwest::blocking", "ureq::"], &[]),
    wait(Channel, "a tokio channel or lock, used synchronously", &["blocking_recv", "blocking_send", "blocking_lock", "blocking_read", "blocking_write"], &[]),
    wait(Executor, "a nested executor (futures::executor::block_on)", &["futures_executor::", "futures-executor-"], &[]),
    wait(Executor, "a nested executor (block_on)", &["::block_on", "pollster::"], &[]),
    wait(Join, "a wait for rayon", &["rayon_core::", "rayon-core-"], &[]),
    wait(Output, "a write to standard output or error", &["stdio::_print", "stdio::_eprint", "stdio::Stdout", "stdio::Stderr"], &[]),
    wait(Input, "a read of standard input", &["stdio::Stdin", "stdio::unix::Stdin"], &[]),
    wait(Child, "a wait for a child process", &["std::process::", "std::sys::process::"], &["wait"]),
    wait(Lock, "a DashMap shard lock", &["dashmap::", "dashmap-"], &[]),
    wait(Channel, "a channel", &["sync::mpsc::", "sync::mpmc::", "sync/mpmc/", "crossbeam_channel::", "flume::"], &[]),
    wait(Join, "a thread join", &["JoinInner<", "Thread::join", "pthread_join", "thread::scoped::scope"], &[]),
    wait(Condvar, "a condition variable", &["Condvar", "condvar.rs", "condvar/futex.rs", "Barrier::wait", "pthread_cond_"], &[]),
    wait(Incidental, "one of tokio's own locks", &["tokio::loom::"], &[]),
    wait(Lock, "a parking_lot lock", &["parking_lot::raw_", "lock_api::"], &[]),
    wait(Lock, "a read-write lock", &["RwLock", "rwlock/futex.rs", "pthread_rwlock_"], &[]),
    wait(Lock, "a mutex", &["Mutex", "mutex/futex.rs", "pthread_mutex_lock", "sync::once", "OnceLock", "LazyLock"], &[]),
    wait(Sleep, "a sleep", &["std::thread::sleep", "thread::functions::sleep"], &["nanosleep"]),
    wait(Socket, "socket I/O", &["std::net::", "os::unix::net::"], &["recv", "send", "connect", "accept"]),
    wait(File, "file I/O", &["std::fs::", "sqlite3"], &["open", "fsync", "flock", "stat", "getdents", "copy"]),
    wait(Destructor, "a destructor", &["::drop_in_place"], &[]),
];

impl KnownWait {
    pub fn marks(&self, frame: &Frame) -> bool {
        let has = |text: &Option<std::sync::Arc<str>>, mark: &str| {
            text.as_deref().is_some_and(|text| text.contains(mark))
        };
        let in_file = |mark: &str| match mark.strip_prefix('/') {
            Some(start) => frame.file.as_deref().is_some_and(|file| file.starts_with(start)),
            None => has(&frame.file, mark),
        };
        self.marks.iter().any(|mark| has(&frame.function, mark) || in_file(mark))
    }
}

/// What the user's innermost frame has called into.
pub(crate) fn recognize(
    stack: Option<&Stack>,
    syscall: Option<&str>,
) -> Option<&'static KnownWait> {
    let by_frames =
        stack.and_then(|stack| *stack.known_wait.get_or_init(|| first_marked(&stack.frames)));
    let by_syscall =
        syscall.and_then(|name| KNOWN.iter().position(|known| known.syscalls.contains(&name)));
    by_frames.into_iter().chain(by_syscall).min().map(|index| &KNOWN[index])
}

fn first_marked(frames: &[Frame]) -> Option<usize> {
    let called = frames.iter().position(|frame| frame.origin == Origin::User);
    let called = &frames[..called.unwrap_or(frames.len())];
    KNOWN.iter().position(|known| match known.kind {
        Destructor => false,
        // The resolver calls into plug-ins, which may be anyone's code.
        Dns => frames.iter().any(|frame| frame.origin != Origin::User && known.marks(frame)),
        _ => called.iter().any(|frame| known.marks(frame)),
    })
}

/// The first of `kinds` that any frame is in, however far out: what the wait is a part of.
pub(crate) fn enclosing(frames: &[Frame], kinds: &[WaitKind]) -> Option<&'static KnownWait> {
    // Every task on a current-thread runtime is somewhere inside tokio's own `block_on`.
    let is_library = |frame: &&Frame| !frame.is_in_tokio("");
    let is_in =
        |known: &&KnownWait| frames.iter().filter(is_library).any(|frame| known.marks(frame));
    KNOWN.iter().filter(|known| kinds.contains(&known.kind)).find(is_in)
}

impl WaitKind {
    /// What to do instead, on a worker.
    pub fn fix(self) -> &'static str {
        match self {
            Checkout => {
                "wait for the connection as a task: run the checkout and the query in Bulkhead::run"
            }
            Validation => {
                "give the connection's validity check a timeout, and check out in Bulkhead::run"
            }
            Lock => {
                "do not hold this lock across an await or a slow call; if it must be, use tokio::sync's"
            }
            Condvar => {
                "wait as a task, with tokio::sync::Notify or a Bulkhead in front of this call"
            }
            Channel => "use a tokio::sync channel and await it",
            Executor => "await the future instead of calling block_on",
            Join => "send the result back through tokio::sync::oneshot and await that",
            Destructor => "close the value explicitly, or drop it inside spawn_blocking",
            Output => {
                "write through a non-blocking logger, or find out why the reader of the output is slow"
            }
            Input => {
                "read standard input on a thread of its own and send the lines through a channel"
            }
            Dns => "use tokio::net::lookup_host, or an async resolver",
            Sleep => "use tokio::time::sleep(..).await",
            Child => "use tokio::process::Command and await it",
            Socket => "use an async client or tokio::net, or move the call into spawn_blocking",
            File => "use tokio::fs, or move the call into spawn_blocking",
            Shutdown => "drop the runtime off the workers, or call shutdown_background",
            Incidental => "check the machine for memory pressure, swapping or a slow disk",
        }
    }
}
