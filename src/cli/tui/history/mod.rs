//! The past of each process in a stream, in bounded memory, whatever the stream comes from.

mod feed;
mod moment;
pub mod pulse;
mod save;
mod series;

use std::sync::Arc;
use std::time::Instant;

pub use feed::{Feed, Flow};
pub use moment::{Moment, Totals};
use pulse::Pulse;
use series::Series;

use crate::findings::{Finding, Severity};
use crate::snapshot::Ms;
use crate::stream::{Header, Record};

/// The bytes of history that all processes share.
const BUDGET: usize = 64 << 20;
const MAX_TRACKS: usize = 256;
/// Pulses are also kept merged to these lengths, so that a long chart costs what a short one does.
const GRAINS: [Ms; 4] = [400.0, 1600.0, 6400.0, 25_600.0];

/// One process's past. It has at least one moment.
pub struct Track {
    pub header: Header,
    pub latest: Arc<Moment>,
    pub moments: Series<Arc<Moment>>,
    pulses: Series<Pulse>,
    coarse_pulses: [Series<Pulse>; GRAINS.len()],
    pub totals: Series<Totals>,
    /// The last of its gravest moments.
    pub worst: Arc<Moment>,
    /// Whether its stream ended as it should.
    pub has_ended: bool,
    /// What had happened before the first moment.
    prologue: Option<Record>,
    /// Some snapshots were never received.
    has_gaps: bool,
}

impl Track {
    fn new(header: Header, first: Arc<Moment>, prologue: Option<Record>) -> Self {
        Self {
            header,
            latest: first.clone(),
            moments: Series::default(),
            pulses: Series::default(),
            coarse_pulses: Default::default(),
            totals: Series::default(),
            worst: first,
            has_ended: false,
            prologue,
            has_gaps: false,
        }
    }

    fn push(&mut self, moment: Arc<Moment>, totals: Option<Totals>, budget: usize) {
        let previous = self.pulses.all().last().map(|last| match last.at < moment.at {
            true => last.at,
            false => last.from,
        });
        let pulse = Pulse::of(&moment, previous);
        for (coarse, grain) in self.coarse_pulses.iter_mut().zip(GRAINS) {
            coarse.push_coarsely(pulse.clone(), grain, budget / 32);
        }
        self.pulses.push(pulse, budget / 8);
        totals.into_iter().for_each(|totals| self.totals.push(totals, budget / 4));
        if moment.gravity() >= self.worst.gravity() {
            self.worst = moment.clone();
        }
        self.latest = moment.clone();
        self.moments.push(moment, budget / 2);
    }

    fn fit(&mut self, budget: usize) {
        self.pulses.fit(budget / 8);
        self.coarse_pulses.iter_mut().for_each(|coarse| coarse.fit(budget / 32));
        self.totals.fit(budget / 4);
        self.moments.fit(budget / 2);
    }

    /// The coarsest pulses that are no longer than `step`.
    pub fn pulses(&self, step: Ms) -> &Series<Pulse> {
        let fitting = GRAINS.iter().rposition(|&grain| grain <= step);
        fitting.map_or(&self.pulses, |index| &self.coarse_pulses[index])
    }

    pub fn began(&self) -> Ms {
        self.pulses.all().first().map_or(0.0, |first| first.from.max(0.0))
    }

    /// The last moment up to `at`, or else the first.
    pub fn moment_at(&self, at: Ms) -> &Arc<Moment> {
        self.moments.up_to(at).last().or(self.moments.all().first()).unwrap_or(&self.latest)
    }

    /// The moments at which a finding begins, each with that finding.
    pub fn onsets(&self) -> impl DoubleEndedIterator<Item = (&Arc<Moment>, &Finding)> {
        let all = self.moments.all();
        all.iter().enumerate().filter_map(|(index, moment)| {
            let earlier = all[..index].last().map(|earlier| &**earlier);
            Some((moment, moment.finding_new_since(earlier)?))
        })
    }

    pub fn has_had_error(&self) -> bool {
        self.worst.severity() == Some(Severity::Error)
    }
}

/// All that has been read of a stream.
pub struct History {
    pub tracks: Vec<Track>,
    pub flow: Flow,
    pub heard: Instant,
    /// Time in the stream passes much faster than here, so it is a recording in a pipe.
    pub is_racing: bool,
    /// How far the stream has come since an instant.
    pace: (Ms, Instant),
    /// What is wrong with the stream itself.
    pub flaws: Vec<String>,
}

impl History {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            tracks: Vec::new(),
            flow: Flow::Open,
            heard: now,
            is_racing: false,
            pace: (0.0, now),
            flaws: Vec::new(),
        }
    }

    fn note_pace(&mut self, advance: Ms) {
        const RACING_MS_A_SECOND: Ms = 5000.0;
        self.pace.0 += advance;
        let is_racing = self.pace.0 > RACING_MS_A_SECOND;
        self.is_racing |= is_racing;
        if self.pace.1.elapsed().as_secs() >= 1 {
            (self.is_racing, self.pace) = (is_racing, (0.0, Instant::now()));
        }
    }

    /// The chosen process, or else the one with the gravest finding.
    pub fn track(&self, chosen: Option<&Header>) -> Option<&Track> {
        let gravest = || self.tracks.iter().max_by_key(|track| track.worst.gravity());
        self.tracks.iter().find(|track| Some(&track.header) == chosen).or_else(gravest)
    }

    fn budget_of_each(&self) -> usize {
        BUDGET / self.tracks.len().next_power_of_two()
    }

    fn add(&mut self, track: Track) {
        if self.tracks.len() >= MAX_TRACKS {
            let worth = |track: &Track| (!track.has_ended, track.worst.gravity());
            let least = (0..self.tracks.len()).min_by_key(|&index| worth(&self.tracks[index]));
            self.tracks.remove(least.unwrap_or(0));
        }
        self.tracks.push(track);
        let budget = self.budget_of_each();
        self.tracks.iter_mut().for_each(|track| track.fit(budget));
    }
}
