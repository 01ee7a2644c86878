//! Reads a stream into a [`History`], on a thread of its own, so that the screen never waits for it.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use super::{History, Moment, Totals, Track};
use crate::cli::report::flaws;
use crate::cli::source::{Records, Target};
use crate::cli::{Error, Result};
use crate::instrument::lock;
use crate::stream::{Record, Session, Sessions};

/// Totals take at most one part in this many of the time, and are this fresh if they are cheap.
const THRIFT: u32 = 300;
const FRESH: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub enum Flow {
    Open,
    Closed,
    Failed(String),
}

#[derive(Clone)]
pub struct Feed(Arc<Shared>);

struct Shared {
    target: Target,
    is_recording: bool,
    /// It is a file, or a pipe that may carry one.
    may_be_past: bool,
    /// Locked before `history`, where both are.
    folder: Mutex<Folder>,
    history: Mutex<History>,
}

pub(super) struct Folder {
    pub sessions: Sessions,
    /// Since totals were last made.
    snapshots: usize,
    totals_due: Instant,
}

impl Feed {
    pub fn new(target: Target) -> Self {
        let now = Instant::now();
        let folder = Folder { sessions: Sessions::default(), snapshots: 0, totals_due: now };
        let is_recording = matches!(&target, Target::File(path) if path.is_file());
        Self(Arc::new(Shared {
            may_be_past: !matches!(target, Target::Process(_)),
            target,
            is_recording,
            folder: folder.into(),
            history: History::new().into(),
        }))
    }

    /// Starts reading. It stops when the stream ends, or when this is dropped.
    pub fn open(target: Target) -> Result<Self> {
        if target == Target::Stdin && io::stdin().is_terminal() {
            return Err(Error(
                "standard input is the terminal; pipe a stream in, as in `blockwatch record PID -o - | blockwatch tui -`".into(),
            ));
        }
        let mut records = target.open(None)?;
        let feed = Self::new(target.clone());
        // A wrong file is refused, and ssh can ask for a password, before the screen is taken.
        if !matches!(target, Target::Process(_)) {
            let first = records.next().and_then(|first| records.finish().map(|_| first));
            first
                .map_err(|error| target.read_error(error))?
                .into_iter()
                .for_each(|one| feed.take(one, false));
        }
        let weak = Arc::downgrade(&feed.0);
        thread::spawn(move || {
            loop {
                let next = records.next();
                let Some(feed) = weak.upgrade().map(Self) else { return };
                match next {
                    Ok(Some(record)) => feed.take(record, !feed.is_recording()),
                    Ok(None) => return feed.close(&records),
                    Err(error) => {
                        return feed.history().flow = Flow::Failed(target.read_error(error).0);
                    }
                }
            }
        });
        Ok(feed)
    }

    pub fn target(&self) -> &Target {
        &self.0.target
    }

    /// Whether it is a file, as opposed to something that may be happening now.
    pub fn is_recording(&self) -> bool {
        self.0.is_recording
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.0.history)
    }

    pub(super) fn folder(&self) -> MutexGuard<'_, Folder> {
        lock(&self.0.folder)
    }

    /// With `by_clock`, totals are also made as time passes, and not only as snapshots add up.
    pub fn take(&self, record: Record, by_clock: bool) {
        let is_end = matches!(record, Record::End {});
        let resume = matches!(record, Record::Resume { .. }).then(|| record.clone());
        let is_moment = is_end || resume.is_some() || matches!(record, Record::Snapshot(_));
        let folder = &mut *self.folder();
        folder.sessions.apply(record);
        let Some(session) = folder.sessions.current().filter(|_| is_moment) else { return };

        folder.snapshots += 1;
        let began = Instant::now();
        let (_, sites) = self.known(session).unzip();
        let sites = sites.unwrap_or(0);
        let is_milestone = is_end || resume.is_some();
        let is_due = (by_clock && began >= folder.totals_due) || folder.snapshots >= 4 + sites;
        let with_totals = is_milestone || (is_due && session.unnamed_stacks().next().is_none());
        self.note(session, resume, with_totals);
        if with_totals {
            folder.snapshots = 0;
            folder.totals_due = began + FRESH.max(began.elapsed() * THRIFT);
        }
    }

    /// The process's latest moment, and how many sites it has.
    fn known(&self, session: &Session) -> Option<(Arc<Moment>, usize)> {
        let history = self.history();
        let track = history.tracks.iter().find(|track| track.header == session.header)?;
        Some((track.latest.clone(), track.totals.all().last().map_or(0, |last| last.sites.len())))
    }

    /// Adds the session's present state.
    fn note(&self, session: &Session, resume: Option<Record>, with_totals: bool) {
        let (known, _) = self.known(session).unzip();
        let latest = known.as_ref().map_or(0.0, |moment| moment.at);
        // In a damaged recording, time could run backwards.
        let at = session.snapshot.at_ms.clamp(latest, 1e13);
        // The costly part is done while the screen is free to draw.
        let moment = Arc::new(Moment::of(session, at, session.current_findings()));
        let totals = with_totals.then(|| Totals::of(session, at));

        let mut history = self.history();
        history.heard = Instant::now();
        if self.0.may_be_past && known.is_some() {
            history.note_pace(at - latest);
        }
        let has_gaps = known.is_some() && resume.is_some() && at > latest;
        if known.is_none() {
            history.add(Track::new(session.header.clone(), moment.clone(), resume));
        }
        let budget = history.budget_of_each();
        if let Some(track) = history.tracks.iter_mut().find(|track| track.header == session.header)
        {
            track.push(moment, totals, budget);
            track.has_ended = session.ended;
            track.has_gaps |= has_gaps;
        }
    }

    /// Call at the end of the stream.
    pub fn close(&self, records: &Records) {
        let folder = self.folder();
        for session in folder.sessions.all().iter().filter(|session| !session.ended) {
            self.note(session, None, true);
        }
        let mut history = self.history();
        if self.0.may_be_past {
            history.flaws = flaws(records, &folder.sessions);
        }
        history.flow = match records.finish() {
            Err(error) if history.tracks.is_empty() => {
                Flow::Failed(self.target().read_error(error).0)
            }
            _ => Flow::Closed,
        };
    }
}
