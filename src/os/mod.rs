//! The operating system. All of the crate's `unsafe` is in this module.
//!
//! On Linux (x86_64 and aarch64) a [`Process`] looks at threads from outside them. Elsewhere
//! there is no such value to be had, and the watchdog makes do with what wrappers tell it.

#![allow(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has threads to show"))]

#[cfg(feature = "cli")]
pub(crate) mod children;
pub(crate) mod socket;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "linux/mod.rs"]
mod system;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "portable.rs"]
mod system;
pub(crate) use system::*;

use std::io::{self, Write};
use std::thread;

/// A kernel thread id on Linux, and a counter elsewhere.
pub(crate) type Tid = u32;

/// What a thread is doing at the moment of asking.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ThreadState {
    /// On a CPU, or waiting for one.
    Runnable,
    /// Asleep, in a call that the kernel may or may not disclose.
    Asleep(Option<Syscall>),
    /// Held by a debugger or a stop signal.
    Stopped,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Syscall {
    /// `page fault` for a thread that sleeps outside any call.
    pub name: std::borrow::Cow<'static, str>,
    /// The first argument: a futex's address, or a descriptor.
    pub object: u64,
    /// For a futex wait, whether it has a timeout.
    pub timed: bool,
    pub registers: Registers,
}

impl Syscall {
    pub fn is_futex(&self) -> bool {
        self.name == "futex"
    }

    pub fn is_epoll(&self) -> bool {
        self.name == "epoll_wait"
    }
}

/// Where a stack walk starts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// The kernel does not give this for a sleeping thread.
    pub frame_pointer: Option<u64>,
}

/// A running thread's registers, and the top of its stack as it was then.
pub(crate) struct StackCopy {
    pub registers: Registers,
    pub bytes: Vec<u8>,
}

/// Starts one of blockwatch's own threads. It takes none of the program's signals.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    // An explicit size, because `RUST_MIN_STACK` may be tiny and reading debug info recurses.
    let builder = thread::Builder::new().name(format!("{THREAD_PREFIX}{name}"));
    with_signals_blocked(|| builder.stack_size(2 << 20).spawn(body))
}

/// How the names of blockwatch's own threads begin.
pub(crate) const THREAD_PREFIX: &str = "blockwatch-";

/// Writes to standard error without std's lock on it, which a stuck thread may hold.
pub(crate) fn write_stderr(text: &str) {
    #[cfg(unix)]
    let mut stderr = {
        use std::os::fd::FromRawFd;
        // SAFETY: descriptor 2 is only written to, and `ManuallyDrop` keeps it from being closed.
        std::mem::ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(2) })
    };
    #[cfg(not(unix))]
    let mut stderr = io::stderr();
    let _ = stderr.write_all(text.as_bytes());
}

/// Has glibc give freed memory back to the system, which it otherwise keeps for reuse.
///
/// That locks each of the program's heaps in turn. So it is left out where they are large enough
/// for the pause to matter, and for our share of them not to.
pub(crate) fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const SMALL_KIB: u64 = 512 << 10;
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let heaps = status.lines().find_map(|line| {
            line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok()
        });
        if heaps.is_some_and(|kib: u64| kib < SMALL_KIB) {
            // SAFETY: takes no pointer, and touches no memory that is in use.
            unsafe { libc::malloc_trim(0) };
        }
    }
}

/// Runs `hook` when the process exits normally.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    unsafe extern "C" {
        fn atexit(hook: extern "C" fn()) -> std::ffi::c_int;
    }
    // SAFETY: `hook` is a plain function that lives as long as this code does.
    unsafe { atexit(hook) };
}

/// A new thread inherits its creator's mask, so this leaves it no moment to take a signal.
#[cfg(unix)]
fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are plain data, and the first mask is put back before returning.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        for fault in [libc::SIGSEGV, libc::SIGBUS] {
            libc::sigdelset(&mut all, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let result = body();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

#[cfg(not(unix))]
fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    body()
}
