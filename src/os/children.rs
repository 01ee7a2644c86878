//! The processes under `blockwatch run`: finding them, passing signals on, and ending them.

use std::io;
use std::process::ExitStatus;

/// Has orphans under this process become its children, so that [`descendants`] still finds them.
pub(crate) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    // SAFETY: sets one flag of this process, and takes no pointer.
    unsafe {
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
    }
}

/// Every process under `pid`, or `None` on a system that does not tell.
pub(crate) fn descendants(pid: u32) -> Option<Vec<u32>> {
    let parent_of = |entry: std::fs::DirEntry| {
        let child: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let parent: u32 =
            String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        Some((child, parent))
    };
    let all = std::fs::read_dir("/proc").ok().filter(|_| cfg!(target_os = "linux"))?;
    let parents: Vec<(u32, u32)> = all.flatten().filter_map(parent_of).collect();
    let mut found = vec![pid];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(parents.iter().filter(|(_, its)| *its == parent).map(|(child, _)| child));
        next += 1;
    }
    Some(found.split_off(1))
}

#[cfg(unix)]
fn signal(pid: u32, signal: i32) {
    if let Ok(pid @ 1..) = i32::try_from(pid) {
        // SAFETY: takes no pointer, and a positive id names exactly one process.
        unsafe { libc::kill(pid, signal) };
    }
}

/// A deadlocked process cannot run a handler, so it is not asked.
pub(crate) fn kill(pid: u32) {
    #[cfg(unix)]
    signal(pid, libc::SIGKILL);
    #[cfg(windows)]
    drop(
        std::process::Command::new("taskkill")
            .args(["/F", "/T", "/PID", &pid.to_string()])
            .output(),
    );
}

/// The status that a shell would give.
pub(crate) fn exit_code(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal as u8;
    }
    status.code().map_or(1, |code| u8::try_from(code).unwrap_or(1))
}

/// Catches the signals that ask a program to stop or reload, to pass them on.
pub(crate) struct Relay {
    #[cfg(unix)]
    signals: signal_hook::iterator::SignalsInfo<signal_hook::iterator::exfiltrator::WithRawSiginfo>,
}

#[cfg(unix)]
impl Relay {
    pub fn new() -> io::Result<Self> {
        use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        let signals = signal_hook::iterator::SignalsInfo::new([
            SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
        ])?;
        Ok(Self { signals })
    }

    pub fn pass_on(&mut self, child: u32) {
        /// Linux's mark of a signal from the terminal, which the child has had as well.
        const SI_KERNEL: i32 = 0x80;
        for caught in self.signals.pending().filter(|caught| caught.si_code != SI_KERNEL) {
            signal(child, caught.si_signo);
        }
    }
}

#[cfg(not(unix))]
impl Relay {
    /// The console gives Ctrl-C to the child itself. We only have to outlive it.
    pub fn new() -> io::Result<Self> {
        signal_hook::flag::register(signal_hook::consts::SIGINT, Default::default())
            .map(|_| Self {})
    }

    pub fn pass_on(&mut self, _child: u32) {}
}
