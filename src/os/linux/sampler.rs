//! Samples a running thread without interrupting any of its system calls.
//!
//! An ordinary signal makes a socket read with a timeout fail with `EINTR`. A timer on the
//! thread's own CPU clock does not: it expires only while the thread runs, and the kernel raises
//! the signal on the way back to user code. The handler copies registers and stack bytes, and
//! leaves the unwinding to the watchdog.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::{fs, io, mem, ptr};

use super::perf::Event;
use super::process::{Process, cpu_clock, read_memory, remote};
use crate::os::{Registers, StackCopy, Tid};

/// Frames beyond this are read from live memory, where the outer ones do not change.
const COPIED_BYTES: usize = 64 * 1024;

/// A mailbox's state is one of these, or the id of the thread that is asked to fill it.
const FREE: u32 = 0;
const FILLING: u32 = u32::MAX - 1;
const FULL: u32 = u32::MAX;

struct Mailbox {
    state: AtomicU32,
    contents: UnsafeCell<(Registers, usize, [u8; COPIED_BYTES])>,
}

// SAFETY: `contents` is written only by the handler that moved `state` to `FILLING`, and read only
// by the mailbox's one `Request`, after it has seen `FULL`.
unsafe impl Sync for Mailbox {}

static MAILBOXES: [Mailbox; 8] = [const {
    let registers = Registers { pc: 0, sp: 0, frame_pointer: None };
    Mailbox {
        state: AtomicU32::new(FREE),
        contents: UnsafeCell::new((registers, 0, [0; COPIED_BYTES])),
    }
}; 8];

/// Takes samples of a process's threads.
pub(crate) struct Sampler {
    requests: Vec<Request>,
    /// For another process, where no timer can be set: the requests to the kernel, by key.
    events: Option<HashMap<u64, Event>>,
}

struct Request {
    key: u64,
    tid: Tid,
    mailbox: &'static Mailbox,
    timer: c_int,
}

impl Sampler {
    pub fn new(process: Option<Process>) -> io::Result<Self> {
        if !process.is_some_and(|process| process.is_own()) {
            return Ok(Self { requests: Vec::new(), events: Some(HashMap::new()) });
        }
        // From these releases on, CPU timers expire in `task_work` and not in the interrupt.
        let needed = if cfg!(target_arch = "x86_64") { [5, 15] } else { [5, 17] };
        let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let version = release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
        match version.ge(needed) {
            true => Ok(Self { requests: Vec::new(), events: None }),
            false => Err(io::Error::other(format!(
                "before Linux {}.{} that could interrupt a system call",
                needed[0], needed[1]
            ))),
        }
    }

    /// Asks for a sample of `tid`, to be collected under `key`. `Ok(false)` means not now.
    pub fn request(&mut self, key: u64, tid: Tid) -> io::Result<bool> {
        if let Some(events) = &mut self.events {
            let event = if events.len() < MAILBOXES.len() { Event::open(tid)? } else { None };
            return Ok(event.map(|event| events.insert(key, event)).is_some());
        }
        let signal = our_signal()?;
        let unused = |mailbox: &&Mailbox| {
            !self.requests.iter().any(|request| ptr::eq(request.mailbox, *mailbox))
                && mailbox.state.load(Acquire) != FILLING
        };
        let Some(mailbox) = MAILBOXES.iter().find(unused) else { return Ok(false) };
        mailbox.state.store(tid, Release);
        let Some(timer) = start_timer(tid, signal) else { return Ok(false) };
        self.requests.push(Request { key, tid, mailbox, timer });
        Ok(true)
    }

    /// The sample requested under `key`, once it has been taken.
    pub fn collect(&mut self, key: u64) -> Option<StackCopy> {
        if let Some(events) = &mut self.events {
            return events.get(&key)?.sample().inspect(|_| drop(events.remove(&key)));
        }
        let mailbox = self.requests.iter().find(|request| request.key == key)?.mailbox;
        if mailbox.state.load(Acquire) != FULL {
            return None;
        }
        // SAFETY: the handler is done with a `FULL` mailbox, and only `request` hands it out again.
        let (registers, length, bytes) = unsafe { &*mailbox.contents.get() };
        let copy = StackCopy { registers: *registers, bytes: bytes[..*length].to_vec() };
        self.cancel(key);
        Some(copy)
    }

    pub fn cancel(&mut self, key: u64) {
        self.events.iter_mut().for_each(|events| drop(events.remove(&key)));
        self.requests.retain(|request| request.key != key);
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let _ = self.mailbox.state.compare_exchange(self.tid, FREE, AcqRel, Relaxed);
        // SAFETY: the timer was created for this request alone.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.timer) };
    }
}

fn start_timer(tid: Tid, signal: c_int) -> Option<c_int> {
    // SAFETY: both structures are plain data, and the kernel writes only the timer's id.
    unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = signal;
        event.sigev_notify_thread_id = tid as c_int;
        let mut timer: c_int = 0;
        if libc::syscall(libc::SYS_timer_create, cpu_clock(tid), &event, &mut timer) != 0 {
            return None;
        }
        let mut once: libc::itimerspec = mem::zeroed();
        once.it_value.tv_nsec = 100_000;
        libc::syscall(libc::SYS_timer_settime, timer, 0, &once, ptr::null_mut::<c_void>());
        Some(timer)
    }
}

/// A real-time signal that the program does not use, taken when the first sample is needed.
fn our_signal() -> io::Result<c_int> {
    static SIGNAL: OnceLock<Option<c_int>> = OnceLock::new();
    let handler = on_timer as *const () as usize;
    let handler_of = |signal| {
        // SAFETY: with no new action, `sigaction` only writes the present one to this local.
        unsafe {
            let mut present: libc::sigaction = mem::zeroed();
            (libc::sigaction(signal, ptr::null(), &mut present) == 0)
                .then_some(present.sa_sigaction)
        }
    };
    let install = |signal| {
        // SAFETY: `on_timer` has the `SA_SIGINFO` signature and is async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = handler;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
            // No other handler may pile onto a small alternate stack.
            libc::sigfillset(&mut action.sa_mask);
            libc::sigaction(signal, &action, ptr::null_mut()) == 0
        }
    };
    // Programs count up from `SIGRTMIN`, and debuggers down from `SIGRTMAX`.
    let mut candidates = (libc::SIGRTMIN()..libc::SIGRTMAX() - 4).rev();
    SIGNAL
        .get_or_init(|| candidates.find(|&s| handler_of(s) == Some(libc::SIG_DFL) && install(s)))
        .filter(|&signal| handler_of(signal) == Some(handler))
        .ok_or_else(|| io::Error::other("the program handles the real-time signals itself"))
}

extern "C" fn on_timer(_signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    let tid = super::thread_id();
    let claim =
        |mailbox: &&Mailbox| mailbox.state.compare_exchange(tid, FILLING, AcqRel, Relaxed).is_ok();
    let Some(mailbox) = MAILBOXES.iter().find(claim) else { return };
    // SAFETY: the kernel passes a valid `ucontext_t`; `FILLING` makes the contents ours alone; and
    // `errno` is this thread's own, put back so that the interrupted code sees no change.
    unsafe {
        let errno = *libc::__errno_location();
        let (registers, length, bytes) = &mut *mailbox.contents.get();
        *registers = registers_of(&(*context.cast::<libc::ucontext_t>()).uc_mcontext);
        *length = read_memory(std::process::id(), &[remote(registers.sp, COPIED_BYTES)], bytes);
        *libc::__errno_location() = errno;
    }
    mailbox.state.store(FULL, Release);
}

#[cfg(target_arch = "x86_64")]
fn registers_of(machine: &libc::mcontext_t) -> Registers {
    let register = |index: c_int| machine.gregs[index as usize] as u64;
    Registers {
        pc: register(libc::REG_RIP),
        sp: register(libc::REG_RSP),
        frame_pointer: Some(register(libc::REG_RBP)),
    }
}

#[cfg(target_arch = "aarch64")]
fn registers_of(machine: &libc::mcontext_t) -> Registers {
    Registers { pc: machine.pc, sp: machine.sp, frame_pointer: Some(machine.regs[29]) }
}
