//! The one format of the socket and of recordings: a JSON record on each line.
//!
//! A stream carries what was observed, not what was concluded. Whoever reads it runs the same
//! diagnosis, in a [`Session`].

mod reader;
mod recorder;
mod session;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[cfg(feature = "cli")]
pub(crate) use reader::ReadError;
pub(crate) use reader::Reader;
pub(crate) use recorder::{DEFAULT_SIZE_CAP, Recorder};
pub(crate) use session::Session;

use crate::diagnose::History;
use crate::findings::Report;
use crate::snapshot::{Snapshot, Stack};

/// The version that this release writes, and the newest that it reads.
pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// Opens a process's stream.
    #[serde(rename = "blockwatch")]
    Header(Header),
    Stack(Arc<Stack>),
    Snapshot(Arc<Snapshot>),
    /// Stands for all the snapshots before it, for a reader that has missed them.
    Resume {
        history: Box<History>,
        snapshot: Arc<Snapshot>,
    },
    /// The records that follow are of this process, whose header has been seen.
    Process(u32),
    /// The process's stream is complete.
    End {},
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    pub format: u32,
    /// The release of blockwatch that wrote it.
    pub version: String,
    pub pid: u32,
    pub program: String,
    /// The wall-clock time that snapshots count from.
    pub started_unix_ms: u64,
    /// The process was looked at from outside.
    pub attached: bool,
}

impl Header {
    pub fn new(pid: u32, program: String, attached: bool) -> Self {
        let started = std::time::SystemTime::now() - crate::instrument::shared::now();
        let since_epoch = started.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        let version = env!("CARGO_PKG_VERSION").into();
        Self {
            format: FORMAT,
            version,
            pid,
            program,
            started_unix_ms: since_epoch.as_millis() as u64,
            attached,
        }
    }
}

impl Record {
    pub fn write_to(&self, line: &mut Vec<u8>) {
        // Only a map with keys that JSON cannot hold could fail, and there is none.
        let _ = serde_json::to_writer(&mut *line, self);
        line.push(b'\n');
    }
}

/// The processes in one stream. Only `blockwatch run` records more than one.
#[derive(Clone, Default)]
pub(crate) struct Sessions {
    /// By the order in which they began.
    sessions: Vec<Session>,
    latest_of: BTreeMap<u32, usize>,
    current: usize,
}

impl Sessions {
    const MAX_PROCESSES: usize = 100_000;

    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Header(header) => {
                // A process that starts to report by itself replaces what was seen from outside.
                let latest = self.latest_of.get(&header.pid).map(|&at| &mut self.sessions[at]);
                if let Some(session) = latest.filter(|it| it.header.attached && !header.attached) {
                    *session = Session::new(header.clone());
                }
                let known = self
                    .latest_of
                    .get(&header.pid)
                    .filter(|&&at| self.sessions[at].header == header);
                self.current = known.copied().unwrap_or(self.sessions.len());
                if known.is_none() && self.sessions.len() < Self::MAX_PROCESSES {
                    self.latest_of.insert(header.pid, self.current);
                    self.sessions.push(Session::new(header));
                }
            }
            Record::Process(pid) => {
                self.current = self.latest_of.get(&pid).copied().unwrap_or(usize::MAX)
            }
            record => {
                if let Some(session) = self.sessions.get_mut(self.current) {
                    session.apply(record);
                }
            }
        }
    }

    /// The process that the last record was of.
    pub fn current(&self) -> Option<&Session> {
        self.sessions.get(self.current)
    }

    pub fn all(&self) -> &[Session] {
        &self.sessions
    }

    pub fn report(&self) -> Report {
        let mut merged = Report { format: Report::FORMAT, ..Report::default() };
        self.sessions.iter().for_each(|session| merged.merge(session.report()));
        merged.sort();
        merged
    }
}
