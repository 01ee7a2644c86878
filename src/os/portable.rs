//! Systems where threads cannot be looked at. No [`Process`] can be made, so most of this is
//! never called: it only lets the rest of the crate be written once.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Registers, StackCopy, ThreadState, Tid};

/// Declares methods of a type that has no values.
macro_rules! unreachable_methods {
    ($($name:ident($($argument:ty),*) -> $output:ty;)*) => {
        $(pub fn $name(&self $(, _: $argument)*) -> $output { match self.0 {} })*
    };
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(std::convert::Infallible);

impl Process {
    pub fn own() -> io::Result<Self> {
        Err(io::Error::other("looking at threads takes Linux on x86_64 or aarch64"))
    }

    pub fn other(_: u32) -> io::Result<Self> {
        Self::own()
    }

    pub fn words<const N: usize>(&self, _: [u64; N]) -> Option<[u64; N]> {
        match self.0 {}
    }

    unreachable_methods! {
        read(u64, &mut [u8]) -> usize;
        pid() -> u32;
        idle_times(&[Tid]) -> Vec<(Tid, Duration)>;
        word(u64) -> Option<u64>;
        threads() -> io::Result<Vec<Tid>>;
        thread_count() -> Option<usize>;
        anchor(Tid) -> Option<u64>;
        thread_name(Tid) -> Option<String>;
        cpu_time(Tid) -> Option<Duration>;
        cpu_wait(Tid) -> Option<Duration>;
        state(Tid) -> Option<ThreadState>;
        coarse_state(Tid) -> Option<ThreadState>;
        withholds_syscalls(Tid) -> bool;
    }
}

pub(crate) struct Unwinder(std::convert::Infallible);

impl Unwinder {
    pub fn new(process: Process) -> Self {
        Self(process.0)
    }

    unreachable_methods! {
        preload() -> ();
        unwind(Registers) -> Vec<u64>;
        unwind_copy(&StackCopy) -> Vec<u64>;
        locate(u64) -> Option<(Arc<str>, u64)>;
    }
}

pub(crate) struct Sampler(std::convert::Infallible);

impl Sampler {
    pub fn new(_: Option<Process>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    unreachable_methods! {
        request(u64, Tid) -> io::Result<bool>;
        collect(u64) -> Option<StackCopy>;
        cancel(u64) -> ();
    }
}

pub(crate) fn thread_id() -> Tid {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static ID: Tid = NEXT.fetch_add(1, Relaxed));
    ID.with(|id| *id)
}

pub(crate) fn own_cpu_time() -> Option<Duration> {
    None
}

pub(crate) fn own_thread_locals() -> Option<Range<u64>> {
    None
}

pub(crate) fn prefer_prompt_wakeups() {}

pub(crate) fn ask_for_priority() {}

pub(crate) fn epoll_has_events(_descriptor: u64) -> bool {
    false
}

pub(crate) fn quota_throttled(_: Process) -> Duration {
    Duration::ZERO
}
