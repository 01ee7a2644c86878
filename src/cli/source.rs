//! Where a stream comes from: a process, a recording, or standard input.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fmt};

use super::attach::Attachment;
use super::{Error, Result};
use crate::os::socket;
use crate::stream::{Header, ReadError, Reader, Record};
use crate::watch::DEFAULT_THRESHOLD;

/// A watched process sends something at least every second.
pub(super) const SILENCE: Duration = Duration::from_secs(5);

pub(super) type Records = Reader<Box<dyn BufRead + Send>>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    Process(u32),
    File(PathBuf),
    Stdin,
}

impl FromStr for Target {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.parse() {
            Ok(pid) => Self::Process(pid),
            Err(_) => Self::file(text.as_ref()),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(pid) => write!(formatter, "process {pid}"),
            Self::File(path) => path.display().fmt(formatter),
            Self::Stdin => formatter.write_str("standard input"),
        }
    }
}

impl Target {
    pub fn file(path: &Path) -> Self {
        if path == Path::new("-") { Self::Stdin } else { Self::File(path.into()) }
    }

    /// With `timeout`, reading a process that has gone silent fails instead of waiting.
    pub fn open(&self, timeout: Option<Duration>) -> Result<Records> {
        match self {
            Self::Process(pid) => {
                let (stream, timeout) = match connect(*pid) {
                    Some(stream) => (stream, timeout),
                    // Here silence means only that we are reading a large binary's debug info.
                    None => (attach(*pid)?, timeout.filter(|&timeout| timeout < SILENCE)),
                };
                stream
                    .set_read_timeout(timeout)
                    .map_err(Error::while_trying(format!("read {self}")))?;
                Ok(records(stream))
            }
            Self::File(path) => {
                File::open(path).map(records).map_err(Error::while_trying(format!("read {self}")))
            }
            Self::Stdin => Ok(records(io::stdin())),
        }
    }

    pub fn read_error(&self, error: ReadError) -> Error {
        match (self, error) {
            (Self::Process(_), error) if is_timeout(&error) => Error(format!(
                "{self} does not answer; if it is stopped or in a debugger, let it continue"
            )),
            (Self::Process(_), ReadError::Empty) => {
                Error(format!("{self} hung up; it is exiting, or has 16 viewers already"))
            }
            (_, error) => Error(format!("cannot read {self}: {error}")),
        }
    }
}

pub(super) fn is_timeout(error: &ReadError) -> bool {
    use io::ErrorKind::{TimedOut, WouldBlock};
    matches!(error, ReadError::Io(error) if matches!(error.kind(), WouldBlock | TimedOut))
}

pub(super) fn records(source: impl Read + Send + 'static) -> Records {
    Reader::new(Box::new(BufReader::with_capacity(1 << 16, source)))
}

/// The stream of a process that serves none, made by watching it from outside.
fn attach(pid: u32) -> Result<socket::Stream> {
    let attachment = Attachment::new(pid)?;
    let watch = |(from, to)| attachment.watch(DEFAULT_THRESHOLD, to).map(|_| from);
    socket::Stream::pair()
        .and_then(watch)
        .map_err(Error::while_trying(format!("watch process {pid}")))
}

fn connect(pid: u32) -> Option<socket::Stream> {
    let as_seen_here =
        socket::directories(socket::user_id()).into_iter().map(|dir| (dir, socket::user_id(), pid));
    as_seen_here.chain(as_seen_by_process(pid)).find_map(|(directory, owner, pid)| {
        socket::check_owner(&directory, owner).ok()?;
        socket::Stream::connect(socket::path_in(&directory, pid)).ok()
    })
}

/// Reaches a process in a container or with a private `/tmp`, and lets root reach anyone's.
fn as_seen_by_process(pid: u32) -> Vec<(PathBuf, u32, u32)> {
    let about = |name: &str| std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let status = String::from_utf8_lossy(&about("status")).into_owned();
    let numbers = |key: &str| -> Vec<u32> {
        let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
    };
    let (Some(&owner), Some(&own_pid)) = (numbers("Uid:").get(1), numbers("NSpid:").last()) else {
        return Vec::new();
    };
    let environment = about("environ");
    let variable = |name: &str| {
        let mut pairs =
            environment.split(|&byte| byte == 0).filter_map(|pair| str::from_utf8(pair).ok());
        pairs.find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    let inside = |directory: PathBuf| match directory.strip_prefix("/") {
        Ok(rest) => Path::new(&format!("/proc/{pid}/root")).join(rest),
        Err(_) => Path::new(&format!("/proc/{pid}/cwd")).join(directory),
    };
    let directories = socket::directories_given(owner, variable, env::temp_dir());
    directories.into_iter().map(|directory| (inside(directory), owner, own_pid)).collect()
}

/// This user's watched processes. One that is stopped has no program name.
pub(super) fn watched_processes() -> Vec<Header> {
    let user = socket::user_id();
    let directories =
        socket::directories(user).into_iter().filter(|dir| socket::check_owner(dir, user).is_ok());
    let mut sockets: Vec<_> = directories.flat_map(|directory| socket::list(&directory)).collect();
    sockets.sort();
    sockets.dedup_by_key(|(pid, _)| *pid);
    let greet = |(pid, path): (u32, PathBuf)| {
        let stream = socket::Stream::connect(path).ok()?;
        stream.set_read_timeout(Some(Duration::from_millis(500))).ok()?;
        Some(match records(stream).next() {
            Ok(Some(Record::Header(header))) => header,
            _ => Header { pid, ..Header::default() },
        })
    };
    sockets.into_iter().filter_map(greet).collect()
}
