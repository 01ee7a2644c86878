//! Reads `/proc/PID/task/TID/syscall`: the call's number and six arguments, then the stack
//! pointer and program counter.

use std::borrow::Cow;

use crate::os::{Registers, Syscall, ThreadState};

pub(super) fn parse(text: &str) -> Option<ThreadState> {
    let mut fields = text.split_ascii_whitespace();
    let number = match fields.next()? {
        "running" => return Some(ThreadState::Runnable),
        number => number.parse::<i64>().ok()?,
    };
    let values: Vec<u64> = fields
        .map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok())
        .collect::<Option<_>>()?;
    let [arguments @ .., sp, pc] = values.as_slice() else { return None };
    Some(ThreadState::Asleep(Some(Syscall {
        name: name(number),
        object: arguments.first().copied().unwrap_or(0),
        timed: number == libc::SYS_futex && arguments.get(3).is_some_and(|&timeout| timeout != 0),
        registers: Registers { pc: *pc, sp: *sp, frame_pointer: None },
    })))
}

/// The calls that threads commonly sleep in, with variants of one call under one name.
fn name(number: i64) -> Cow<'static, str> {
    Cow::Borrowed(match number {
        -1 => "page fault",
        libc::SYS_futex => "futex",
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => "nanosleep",
        libc::SYS_read | libc::SYS_readv | libc::SYS_pread64 | libc::SYS_preadv => "read",
        libc::SYS_write | libc::SYS_writev | libc::SYS_pwrite64 | libc::SYS_pwritev => "write",
        libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_recvmmsg => "recv",
        libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => "send",
        libc::SYS_connect => "connect",
        libc::SYS_accept | libc::SYS_accept4 => "accept",
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => "epoll_wait",
        libc::SYS_ppoll => "poll",
        libc::SYS_pselect6 => "select",
        libc::SYS_wait4 | libc::SYS_waitid => "wait",
        libc::SYS_openat => "open",
        libc::SYS_close => "close",
        libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_msync => "fsync",
        libc::SYS_flock => "flock",
        libc::SYS_fcntl => "fcntl",
        libc::SYS_ioctl => "ioctl",
        libc::SYS_statx | libc::SYS_newfstatat | libc::SYS_fstat => "stat",
        libc::SYS_getdents64 => "getdents",
        libc::SYS_copy_file_range | libc::SYS_splice => "copy",
        libc::SYS_clone | libc::SYS_clone3 => "clone",
        libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mremap => "mmap",
        libc::SYS_mprotect | libc::SYS_madvise | libc::SYS_brk => "mmap",
        libc::SYS_rt_sigtimedwait | libc::SYS_rt_sigsuspend => "sigwait",
        libc::SYS_io_uring_enter => "io_uring_enter",
        // The kernel resumes a timed wait under this number after a stop.
        libc::SYS_restart_syscall => "restart_syscall",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => "epoll_wait",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => "poll",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => "select",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => "open",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_vfork => "clone",
        other => return format!("system call {other}").into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(text: &str) -> Syscall {
        match parse(text) {
            Some(ThreadState::Asleep(Some(call))) => call,
            other => panic!("{text:?} gave {other:?}"),
        }
    }

    #[test]
    fn reads_each_of_the_three_forms() {
        assert_eq!(parse("running\n"), Some(ThreadState::Runnable));

        let fault = call("-1 0x7ffd10 0x55aa00\n");
        assert_eq!((&*fault.name, fault.registers.sp), ("page fault", 0x7ffd10));

        let futex =
            call(&format!("{} 0xab0 0x89 0x2 0x7f00 0x0 0xff 0x10 0x20\n", libc::SYS_futex));
        assert!(futex.is_futex() && futex.timed);
        assert_eq!((futex.object, futex.registers.sp, futex.registers.pc), (0xab0, 0x10, 0x20));
    }
}
