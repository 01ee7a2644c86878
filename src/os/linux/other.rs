//! What only a look at another process needs: the right to look, and how long a thread has slept.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{io, mem, thread};

use super::Process;
use crate::os::Tid;

/// Why this user may not read the process, and what would let them.
pub(super) fn refusal(process: &Process) -> io::Error {
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (owner, user) =
        (fs::metadata(process.path("mem")).map_or(0, |it| it.uid()), crate::os::socket::user_id());
    let fix = match yama.trim() {
        "3" => "kernel.yama.ptrace_scope is 3, which forbids it until the next boot",
        _ if user == 0 => "in a container, that takes --cap-add SYS_PTRACE",
        _ if owner != user => "run this with sudo, or as the user that started it",
        "1" | "2" => "run this with sudo, or set kernel.yama.ptrace_scope to 0",
        _ => "run this with sudo; in a container, add --cap-add SYS_PTRACE",
    };
    io::Error::new(io::ErrorKind::PermissionDenied, fix)
}

/// Fails unless the kernel gives us both the process's system calls and its memory.
pub(super) fn check_access(process: &Process) -> io::Result<()> {
    let opened = File::open(process.path("mem"));
    // Address 0 is never mapped, so a call that is allowed fails with `EFAULT`.
    let error = opened.err().unwrap_or_else(|| {
        process.word(0);
        io::Error::last_os_error()
    });
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM | libc::ENOSYS) => Err(refusal(process)),
        Some(libc::ENOENT | libc::ESRCH) => Err(io::ErrorKind::NotFound.into()),
        _ => Ok(()),
    }
}

impl Process {
    /// For how long each of these threads has not run, where the kernel tells.
    ///
    /// The scheduler notes when a thread last ran, on a clock that each CPU keeps for itself. The
    /// only way to read that clock is to run there, and look at our own note.
    pub fn idle_times(&self, threads: &[Tid]) -> Vec<(Tid, Duration)> {
        let place = |&tid: &Tid| {
            let stat = fs::read(self.path(&format!("task/{tid}/stat"))).ok()?;
            let stat = String::from_utf8_lossy(&stat);
            Some((stat.rsplit_once(") ")?.1.split(' ').nth(36)?.parse::<usize>().ok()?, tid))
        };
        let mut places: Vec<_> = threads.iter().filter_map(place).collect();
        places.sort_unstable();
        let on_cpu = |places: &[(usize, Tid)]| {
            let now = move_to(places[0].0).then(|| last_ran("/proc/thread-self/sched"))??;
            let idle = |&(_, tid): &(usize, Tid)| {
                Some((tid, now.checked_sub(last_ran(&self.path(&format!("task/{tid}/sched")))?)?))
            };
            Some(places.iter().filter_map(idle).collect::<Vec<_>>())
        };
        let measure =
            || places.chunk_by(|one, two| one.0 == two.0).filter_map(on_cpu).flatten().collect();
        // On a thread of its own, which can be left pinned.
        thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, measure).ok()?.join().ok())
            .unwrap_or_default()
    }
}

fn last_ran(path: &str) -> Option<Duration> {
    let text = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().find(|line| line.starts_with("se.exec_start"))?;
    let millis = line.rsplit(' ').next()?.parse::<f64>().ok().filter(|&millis| millis > 0.0)?;
    Duration::try_from_secs_f64(millis / 1000.0).ok()
}

fn move_to(cpu: usize) -> bool {
    // SAFETY: the set is plain data, `cpu` is within it, and the kernel only reads it.
    cpu < libc::CPU_SETSIZE as usize
        && unsafe {
            let mut set: libc::cpu_set_t = mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set) == 0
        }
}
