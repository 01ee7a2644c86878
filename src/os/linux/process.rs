//! A process's memory and threads, read through the kernel.
//!
//! A bad address here is a failed system call, never a fault, so nothing that is read can bring
//! the program down.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::syscall;
use crate::os::{ThreadState, Tid};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    pid: u32,
    own: bool,
}

impl Process {
    /// This process, if the kernel lets it look at itself.
    pub fn own() -> io::Result<Self> {
        let process = Self { pid: std::process::id(), own: true };
        let known = std::hint::black_box(0x5eed_u64);
        if process.word(&raw const known as u64) != Some(known) {
            let error = io::Error::last_os_error();
            return Err(io::Error::other(format!("process_vm_readv is refused: {error}")));
        }
        // A `/proc` of another PID namespace would list other ids than `gettid` gives.
        match fs::metadata(process.path(&format!("task/{}", super::thread_id()))) {
            Ok(_) => Ok(process),
            Err(error) => Err(io::Error::other(format!("/proc is not mounted: {error}"))),
        }
    }

    /// Fails with `NotFound`, or with `PermissionDenied` and the fix.
    pub fn other(pid: u32) -> io::Result<Self> {
        let process = Self { pid, own: false };
        super::other::check_access(&process).map(|()| process)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub(super) fn is_own(&self) -> bool {
        self.own
    }

    pub(super) fn path(&self, rest: &str) -> String {
        match self.own {
            true => format!("/proc/self/{rest}"),
            false => format!("/proc/{}/{rest}", self.pid),
        }
    }

    /// Fills `buffer` from `address`, as far as memory is mapped there. Returns the bytes read.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        read_memory(self.pid, &[remote(address, buffer.len())], buffer)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.words([address]).map(|[word]| word)
    }

    /// The 8 bytes at each address, in one system call.
    pub fn words<const N: usize>(&self, addresses: [u64; N]) -> Option<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        let parts = addresses.map(|address| remote(address, 8));
        let read = read_memory(self.pid, &parts, bytes.as_flattened_mut());
        (read == N * 8).then(|| bytes.map(u64::from_ne_bytes))
    }

    pub fn threads(&self) -> io::Result<Vec<Tid>> {
        let entries = fs::read_dir(self.path("task"))?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// Much cheaper than listing the threads.
    pub fn thread_count(&self) -> Option<usize> {
        let links = fs::metadata(self.path("task")).ok()?.nlink();
        Some(links.saturating_sub(2) as usize)
    }

    /// An address in the thread's control block, at a fixed distance from its thread-locals.
    ///
    /// glibc registers a robust-futex list there for every thread that it starts.
    pub fn anchor(&self, tid: Tid) -> Option<u64> {
        let (mut head, mut length) = (0_u64, 0_usize);
        // SAFETY: the kernel writes one pointer and one size, to these two locals.
        let status = unsafe {
            libc::syscall(libc::SYS_get_robust_list, tid as libc::c_long, &mut head, &mut length)
        };
        (status == 0 && head != 0).then_some(head)
    }

    pub fn thread_name(&self, tid: Tid) -> Option<String> {
        self.thread_file(tid, "comm", |name| Some(name.trim_end_matches('\n').to_owned()))
    }

    /// The CPU time that the thread has used.
    pub fn cpu_time(&self, tid: Tid) -> Option<Duration> {
        match self.own {
            true => read_clock(cpu_clock(tid)),
            false => self.schedstat(tid, 0),
        }
    }

    /// The time that the thread has waited for a CPU, not counting a wait that still goes on.
    pub fn cpu_wait(&self, tid: Tid) -> Option<Duration> {
        self.schedstat(tid, 1)
    }

    fn schedstat(&self, tid: Tid, field: usize) -> Option<Duration> {
        let nanos = |text: &str| text.split(' ').nth(field)?.parse().ok();
        self.thread_file(tid, "schedstat", nanos).map(Duration::from_nanos)
    }

    /// `None` if the thread is gone.
    pub fn state(&self, tid: Tid) -> Option<ThreadState> {
        self.thread_file(tid, "syscall", syscall::parse).or_else(|| self.coarse_state(tid))
    }

    pub fn withholds_syscalls(&self, tid: Tid) -> bool {
        let opened = File::open(self.path(&format!("task/{tid}/syscall")));
        opened.is_err() && self.coarse_state(tid).is_some()
    }

    /// The state without the system call. This alone tells a stopped thread from a sleeping one.
    pub fn coarse_state(&self, tid: Tid) -> Option<ThreadState> {
        self.thread_file(tid, "stat", |stat| match stat.rsplit_once(") ")?.1.bytes().next()? {
            b'R' => Some(ThreadState::Runnable),
            b'T' | b't' => Some(ThreadState::Stopped),
            b'Z' | b'X' => None,
            _ if !self.own && self.is_frozen(tid) => Some(ThreadState::Stopped),
            _ => Some(ThreadState::Asleep(None)),
        })
    }

    /// A thread of a paused container has the state of any sleeper, but sleeps in the freezer.
    fn is_frozen(&self, tid: Tid) -> bool {
        let freezers = ["__refrigerator", "do_freezer_trap", "get_signal"];
        self.thread_file(tid, "wchan", |place| Some(freezers.contains(&place))) == Some(true)
    }

    fn thread_file<T>(
        &self,
        tid: Tid,
        name: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let mut buffer = [0; 256];
        let mut file = File::open(self.path(&format!("task/{tid}/{name}"))).ok()?;
        let length = file.read(&mut buffer).ok()?;
        parse(&String::from_utf8_lossy(&buffer[..length]))
    }
}

pub(super) fn remote(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: length }
}

/// Safe to call from a signal handler, apart from changing `errno`.
pub(super) fn read_memory(pid: u32, parts: &[libc::iovec], buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the kernel writes only within `buffer`, and checks the addresses in `parts` itself.
    let read =
        unsafe { libc::process_vm_readv(pid as _, &local, 1, parts.as_ptr(), parts.len() as _, 0) };
    usize::try_from(read).unwrap_or(0)
}

/// The kernel's `MAKE_THREAD_CPUCLOCK(tid, CPUCLOCK_SCHED)`.
pub(super) fn cpu_clock(tid: Tid) -> libc::clockid_t {
    (!(tid as libc::clockid_t) << 3) | 6
}

pub(super) fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, to this local.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
