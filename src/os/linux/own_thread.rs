//! Facts about, and settings of, the calling thread.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::time::Duration;

use crate::os::Tid;

pub(crate) fn thread_id() -> Tid {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as Tid }
}

pub(crate) fn own_cpu_time() -> Option<Duration> {
    super::process::read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The addresses of this thread's thread-locals, for the module that holds this code and tokio.
pub(crate) fn own_thread_locals() -> Option<Range<u64>> {
    struct Search {
        known: u64,
        found: Option<Range<u64>>,
    }

    unsafe extern "C" fn visit(
        module: *mut libc::dl_phdr_info,
        _size: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid module with `dlpi_phnum` headers, and our `Search`.
        let (module, headers, search) = unsafe {
            let headers =
                std::slice::from_raw_parts((*module).dlpi_phdr, (*module).dlpi_phnum.into());
            (&*module, headers, &mut *search.cast::<Search>())
        };
        let start = module.dlpi_tls_data as u64;
        search.found = headers
            .iter()
            .filter(|header| header.p_type == libc::PT_TLS)
            .map(|header| start..start + header.p_memsz)
            .find(|block| block.contains(&search.known));
        search.found.is_some().into()
    }

    thread_local!(static KNOWN: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });
    let mut search = Search { known: KNOWN.with(|known| known.as_ptr() as u64), found: None };
    // SAFETY: `visit` has the signature that the loader expects, and `search` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.found
}

/// Asks for short time slices. Since Linux 6.12 that lets a thread which wakes briefly get on a
/// crowded CPU at once. It needs no privilege, and gives the thread no larger share.
pub(crate) fn prefer_prompt_wakeups() {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the kernel reads and writes at most `size` bytes of `settings`, which is plain data.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0);
        if read == 0 && settings.sched_policy == libc::SCHED_OTHER as u32 {
            // Under the default, but long enough for a whole tick: the rest would wait for the next.
            settings.sched_runtime = 650_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

/// Gives this thread a larger share of a crowded CPU, where the process has the right to.
pub(crate) fn ask_for_priority() {
    // SAFETY: takes no pointer. On Linux a thread's id names that thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS as _, thread_id(), -15) };
}

/// Whether an epoll instance of this process has events ready. It consumes none of them.
pub(crate) fn epoll_has_events(descriptor: u64) -> bool {
    let mut watched = libc::pollfd { fd: descriptor as c_int, events: libc::POLLIN, revents: 0 };
    // SAFETY: one valid `pollfd` is passed; a descriptor that has been closed is only reported.
    unsafe { libc::poll(&mut watched, 1, 0) == 1 && watched.revents & libc::POLLIN != 0 }
}
