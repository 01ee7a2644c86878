//! Writes a process's history, up to the moment on screen, as a recording.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use super::{Feed, Moment, Track};
use crate::stream::{Header, Record, Session};

impl Feed {
    /// Saves up to `until`, or else everything. Returns whether the counts in it are complete.
    pub fn save(&self, of: &Header, until: Option<&Arc<Moment>>, path: &Path) -> io::Result<bool> {
        let (records, is_complete) = {
            let (folder, history) = (self.folder(), self.history());
            let track = history.track(Some(of)).ok_or(io::ErrorKind::NotFound)?;
            let until = until.unwrap_or(&track.latest);
            let is_there = |session: &&Session| Arc::ptr_eq(&session.snapshot, &until.snapshot);
            let session = folder.sessions.all().iter().find(is_there);
            let is_complete = session.is_some() || !(track.moments.is_thinned || track.has_gaps);
            (records(track, until, session), is_complete)
        };
        let mut file = BufWriter::new(File::create_new(path)?);
        let mut line = Vec::new();
        for record in records {
            record.write_to(&mut line);
            file.write_all(&line)?;
            line.clear();
        }
        file.flush().map(|()| is_complete)
    }
}

/// `session` is the state at `until`, if that is still at hand.
fn records(track: &Track, until: &Arc<Moment>, session: Option<&Session>) -> Vec<Record> {
    let mut records = vec![Record::Header(track.header.clone())];
    let mut written = HashSet::new();
    let earlier = track.moments.all().iter().take_while(|moment| moment.at < until.at);
    for moment in earlier.chain([until]) {
        let new = moment.stacks.values().filter(|stack| written.insert((stack.id, stack.named)));
        records.extend(new.cloned().map(Record::Stack));
        let is_opening = |record: &&Record| matches!(record, Record::Resume { snapshot, .. } if snapshot.at_ms == moment.snapshot.at_ms);
        let opening = track.prologue.as_ref().filter(is_opening).cloned();
        records.push(opening.unwrap_or_else(|| Record::Snapshot(moment.snapshot.clone())));
    }
    // This restores the counts of whatever was thinned out.
    let state = session.into_iter().flat_map(Session::preamble);
    records
        .extend(state.filter(|record| matches!(record, Record::Stack(_) | Record::Resume { .. })));
    records.push(Record::End {});
    records
}
