//! The local socket of a watched process, in a directory that only its user can enter.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[cfg(unix)]
pub(crate) use std::os::unix::net::{UnixListener as Listener, UnixStream as Stream};
#[cfg(windows)]
pub(crate) use uds_windows::{UnixListener as Listener, UnixStream as Stream};

/// Names the directory of the sockets, in place of the usual ones.
pub(crate) const DIR_VARIABLE: &str = "BLOCKWATCH_DIR";

/// Where the sockets of user `uid` may be, best first.
///
/// `/tmp` comes before `XDG_RUNTIME_DIR` because a service and a login shell agree on it.
pub(crate) fn directories(uid: u32) -> Vec<PathBuf> {
    directories_given(uid, |name| env::var_os(name).map(PathBuf::from), env::temp_dir())
}

/// The same, for a process with another environment.
pub(crate) fn directories_given(
    uid: u32,
    variable: impl Fn(&str) -> Option<PathBuf>,
    temporary: PathBuf,
) -> Vec<PathBuf> {
    if let Some(chosen) = variable(DIR_VARIABLE) {
        return vec![chosen];
    }
    let shared = ["/tmp", "/dev/shm"].map(PathBuf::from).into_iter().filter(|_| cfg!(unix));
    let parents =
        shared.chain(variable("XDG_RUNTIME_DIR")).chain([variable("TMPDIR").unwrap_or(temporary)]);
    parents.map(|parent| parent.join(format!("blockwatch-{uid}"))).collect()
}

pub(crate) fn path_in(directory: &Path, pid: u32) -> PathBuf {
    directory.join(format!("{pid}.sock"))
}

/// Binds this process's socket in the first directory that is safe and writable.
pub(crate) fn listen() -> io::Result<(Listener, PathBuf)> {
    let mut first_error = None;
    for directory in directories(user_id()) {
        match listen_in(&directory) {
            Ok(bound) => return Ok(bound),
            Err(error) => {
                let located = format!("{}: {error}", directory.display());
                first_error.get_or_insert(io::Error::new(error.kind(), located));
            }
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}

fn listen_in(directory: &Path) -> io::Result<(Listener, PathBuf)> {
    make_private(directory)?;
    remove_stale(directory);
    let path = path_in(directory, std::process::id());
    // What is there was left by an earlier process with our id.
    let _ = fs::remove_file(&path);
    let listener = Listener::bind(&path)?;
    #[cfg(unix)]
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok((listener, path))
}

/// The sockets in `directory`, by process id.
pub(crate) fn list(directory: &Path) -> Vec<(u32, PathBuf)> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter_map(|path| {
            let pid = path.file_name()?.to_str()?.strip_suffix(".sock")?.parse().ok()?;
            Some((pid, path))
        })
        .collect()
}

fn remove_stale(directory: &Path) {
    for (pid, path) in list(directory) {
        // An id that means nothing here may belong to a process in another PID namespace.
        let refuses =
            || Stream::connect(&path).is_err_and(|e| e.kind() == io::ErrorKind::ConnectionRefused);
        if !is_known_alive(pid) && refuses() {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(unix)]
pub(crate) fn is_known_alive(pid: u32) -> bool {
    // SAFETY: signal 0 is not sent; the call only checks that the process exists.
    i32::try_from(pid).is_ok_and(|pid| pid > 0 && unsafe { libc::kill(pid, 0) } == 0)
}

#[cfg(unix)]
pub(crate) fn user_id() -> u32 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

#[cfg(unix)]
fn make_private(directory: &Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    check_owner(directory, user_id())
}

/// Refuses a directory in which someone other than `uid` could plant or swap a socket.
#[cfg(unix)]
pub(crate) fn check_owner(directory: &Path, uid: u32) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    let found = fs::symlink_metadata(directory)?;
    if found.is_dir() && found.uid() == uid && found.mode() & 0o022 == 0 {
        return Ok(());
    }
    let reason = "not a directory that only this user owns and can write to";
    Err(io::Error::new(io::ErrorKind::PermissionDenied, reason))
}

#[cfg(windows)]
pub(crate) fn is_known_alive(_pid: u32) -> bool {
    false
}

/// The temporary directory on Windows is already the user's own.
#[cfg(windows)]
pub(crate) fn user_id() -> u32 {
    0
}

#[cfg(windows)]
fn make_private(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    check_owner(directory, user_id())
}

#[cfg(windows)]
pub(crate) fn check_owner(directory: &Path, _uid: u32) -> io::Result<()> {
    fs::metadata(directory).map(drop)
}
