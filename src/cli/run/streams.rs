//! Follows the streams that the processes under `run` leave in a directory.
//!
//! Files, and not sockets, so that nothing is lost when a process exits at once or is killed.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

use crate::cli::source::{self, Records};
use crate::findings::{Finding, Report};
use crate::naming::outside;
use crate::stream::{Record, Recorder, Session};

pub(super) struct Streams {
    directory: TempDir,
    seen: HashSet<OsString>,
    open: Vec<Stream>,
    /// The processes that report by themselves.
    linked: HashSet<u32>,
    /// The reports of the processes that have ended.
    report: Report,
    recording: Recording,
}

struct Stream {
    name: OsString,
    records: Records,
    session: Option<Session>,
    has_news: bool,
}

/// Several processes' records in one file.
struct Recording {
    recorder: Option<Recorder>,
    current: Option<u32>,
    written: io::Result<()>,
}

impl Streams {
    pub fn new(recorder: Option<Recorder>) -> io::Result<Self> {
        Ok(Self {
            directory: tempfile::Builder::new().prefix("blockwatch-run-").tempdir()?,
            seen: HashSet::new(),
            open: Vec::new(),
            linked: HashSet::new(),
            report: Report { format: Report::FORMAT, ..Report::default() },
            recording: Recording { recorder, current: None, written: Ok(()) },
        })
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn is_linked(&self, pid: u32) -> bool {
        self.linked.contains(&pid)
    }

    pub fn catch_up(&mut self) {
        for entry in fs::read_dir(self.directory()).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if !self.seen.contains(&name)
                && let Ok(file) = File::open(entry.path())
            {
                self.seen.insert(name.clone());
                self.open.push(Stream {
                    name,
                    records: source::records(file),
                    session: None,
                    has_news: false,
                });
            }
        }
        for stream in &mut self.open {
            stream.catch_up(&mut self.recording, &mut self.linked);
        }
        self.open.retain(|stream| !stream.is_superseded(&self.linked));
        for ended in self
            .open
            .extract_if(.., |stream| stream.session.as_ref().is_some_and(|session| session.ended))
        {
            self.report.merge(ended.session.iter().map(Session::report).next().unwrap_or_default());
            if fs::remove_file(self.directory.path().join(&ended.name)).is_ok() {
                self.seen.remove(&ended.name);
            }
        }
    }

    /// Looks only at the processes that have sent something since it was last called.
    pub fn has_new_finding(&mut self, wanted: impl Fn(&Finding) -> bool) -> bool {
        let changed = self.open.iter_mut().filter_map(|stream| {
            stream.session.as_ref().filter(|_| std::mem::take(&mut stream.has_news))
        });
        changed.flat_map(Session::current_findings).any(|finding| wanted(&finding))
    }

    pub fn running(&self) -> Vec<u32> {
        self.open.iter().filter_map(|stream| Some(stream.session.as_ref()?.header.pid)).collect()
    }

    /// The report of every process, and whether the recording was written whole.
    pub fn finish(mut self) -> (Report, io::Result<()>) {
        for mut session in self.open.into_iter().filter_map(|stream| stream.session) {
            // A process that was killed may not have got to naming its stacks.
            let named = outside::name_all(&session.header.program, session.unnamed_stacks());
            for stack in &named {
                let mut line = Vec::new();
                Record::Stack(stack.clone()).write_to(&mut line);
                self.recording.add(session.header.pid, &line);
            }
            session.add_stacks(named);
            self.report.merge(session.report());
        }
        self.report.sort();
        (self.report, self.recording.written)
    }
}

impl Stream {
    /// A process may be seen from outside before it calls `watch`. Its own account replaces that.
    fn is_superseded(&self, linked: &HashSet<u32>) -> bool {
        let header = self.session.as_ref().map(|session| &session.header);
        header.is_some_and(|header| header.attached && linked.contains(&header.pid))
    }

    fn catch_up(&mut self, recording: &mut Recording, linked: &mut HashSet<u32>) {
        while let Ok(Some(record)) = self.records.next() {
            if let (None, Record::Header(header)) = (&self.session, &record) {
                self.session = Some(Session::new(header.clone()));
                linked.extend((!header.attached).then_some(header.pid));
                if !self.is_superseded(linked) {
                    recording.current = Some(header.pid);
                }
            }
            if self.is_superseded(linked) {
                return;
            }
            let Some(session) = &mut self.session else { continue };
            recording.add(session.header.pid, self.records.line());
            session.apply(record);
            self.has_news = true;
        }
    }
}

impl Recording {
    fn add(&mut self, pid: u32, line: &[u8]) {
        let Some(recorder) = self.recorder.as_mut().filter(|_| self.written.is_ok()) else {
            return;
        };
        let mut lines = Vec::new();
        if self.current.replace(pid) != Some(pid) {
            Record::Process(pid).write_to(&mut lines);
        }
        lines.extend(line);
        self.written = recorder.append(&lines);
    }
}
