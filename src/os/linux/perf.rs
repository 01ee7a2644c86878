//! Samples a running thread of another process, which neither stops nor gets a signal.
//!
//! The kernel copies the registers and the top of the stack from a timer interrupt, into a buffer
//! that we map. If we die, the descriptor closes and nothing is left behind.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::{io, ptr, slice};

use crate::os::{Registers, StackCopy, Tid};

const RING_BYTES: usize = 64 * 1024;
const STACK_BYTES: u64 = 60 * 1024;
/// Where the buffer's first page says how much has been written.
const DATA_HEAD: usize = 1024;

/// The frame pointer, stack pointer and program counter, which the kernel gives in that order.
const REGISTERS: u64 = match cfg!(target_arch = "x86_64") {
    true => 1 << 6 | 1 << 7 | 1 << 8,
    false => 1 << 29 | 1 << 31 | 1 << 32,
};

/// The kernel's `perf_event_attr`, up to the size that added stack copies.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 4],
    sample_regs_user: u64,
    sample_stack_user: u64,
}

/// A request for one sample.
pub(super) struct Event {
    descriptor: OwnedFd,
    /// The address of one page of bookkeeping, which the ring follows.
    buffer: usize,
    page: usize,
}

impl Event {
    /// `Ok(None)` if the thread is gone.
    pub fn open(tid: Tid) -> io::Result<Option<Self>> {
        let (software, task_clock) = (1, 1);
        let (user_registers, user_stack) = (1 << 12, 1 << 13);
        let (disabled, exclude_kernel, exclude_hypervisor) = (1, 1 << 5, 1 << 6);
        let (close_on_exec, refresh) = (8, 0x2402);
        let attributes = Attributes {
            kind: software,
            size: size_of::<Attributes>() as u32,
            config: task_clock,
            sample_period: 250_000,
            sample_type: user_registers | user_stack,
            flags: disabled | exclude_kernel | exclude_hypervisor,
            sample_regs_user: REGISTERS,
            sample_stack_user: STACK_BYTES,
            ..Attributes::default()
        };
        // SAFETY: the kernel only reads `attributes`. The descriptor and the mapping are new, and
        // so ours alone. The `ioctl` takes a number: it enables the event for one sample.
        unsafe {
            let opened =
                libc::syscall(libc::SYS_perf_event_open, &attributes, tid, -1, -1, close_on_exec);
            if opened < 0 {
                return refused(io::Error::last_os_error());
            }
            let descriptor = OwnedFd::from_raw_fd(opened as i32);
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, descriptor.as_raw_fd());
            let buffer =
                libc::mmap(ptr::null_mut(), page + RING_BYTES, access, libc::MAP_SHARED, fd, 0);
            if buffer == libc::MAP_FAILED {
                return refused(io::Error::last_os_error());
            }
            let event = Self { descriptor, buffer: buffer as usize, page };
            libc::ioctl(event.descriptor.as_raw_fd(), refresh, 1);
            Ok(Some(event))
        }
    }

    pub fn sample(&self) -> Option<StackCopy> {
        // SAFETY: both lie within the mapping. We never mark a record as read, so the kernel does
        // not write again to the bytes before the head.
        let written = unsafe {
            let head = AtomicU64::from_ptr((self.buffer + DATA_HEAD) as *mut u64).load(Acquire);
            let ring = (self.buffer + self.page) as *const u8;
            slice::from_raw_parts(ring, (head as usize).min(RING_BYTES))
        };
        first_sample(written)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no reference into it outlives `sample`.
        unsafe { libc::munmap(self.buffer as *mut c_void, self.page + RING_BYTES) };
    }
}

fn refused(error: io::Error) -> io::Result<Option<Event>> {
    match error.raw_os_error() {
        Some(libc::ESRCH) => Ok(None),
        _ => Err(io::Error::other(format!(
            "perf_event_open is refused ({error}); run this with sudo, or set \
             kernel.perf_event_paranoid to 2; in a container, add --cap-add PERFMON"
        ))),
    }
}

fn first_sample(records: &[u8]) -> Option<StackCopy> {
    const SAMPLE: u32 = 9;
    let &[a, b, c, d, _, _, low, high] = records.first_chunk()?;
    let (record, rest) = records.split_at_checked(u16::from_ne_bytes([low, high]).max(8).into())?;
    if u32::from_ne_bytes([a, b, c, d]) != SAMPLE {
        return first_sample(rest);
    }
    let (words, _) = record.as_chunks();
    let [_header, _abi, frame_pointer, sp, pc, _size] =
        words.first_chunk()?.map(u64::from_ne_bytes);
    let copied = u64::from_ne_bytes(*words.last()?) as usize;
    Some(StackCopy {
        registers: Registers { pc, sp, frame_pointer: Some(frame_pointer) },
        bytes: record[6 * 8..].get(..copied)?.to_vec(),
    })
}
