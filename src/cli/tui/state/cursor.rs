//! Which moment is on screen.

use std::sync::Arc;
use std::time::Instant;

use crate::cli::tui::history::{Moment, Track};
use crate::findings::Finding;
use crate::snapshot::{Ms, ms};

#[derive(Default)]
pub enum Cursor {
    #[default]
    Latest,
    /// It holds the moment, which therefore stays when the history around it is thinned.
    Paused(Arc<Moment>),
    Playing {
        shown: Arc<Moment>,
        from: Ms,
        since: Instant,
    },
}

impl Cursor {
    pub fn held(&self) -> Option<&Arc<Moment>> {
        match self {
            Self::Latest => None,
            Self::Paused(shown) | Self::Playing { shown, .. } => Some(shown),
        }
    }

    pub fn moment<'a>(&'a self, track: &'a Track) -> &'a Arc<Moment> {
        self.held().unwrap_or(&track.latest)
    }

    /// What still goes on is rejoined; what is over is played, from its start if need be.
    pub fn toggle(&mut self, track: &Track, goes_on: bool) {
        let play = |moment: &Arc<Moment>| Self::Playing {
            shown: moment.clone(),
            from: moment.at,
            since: Instant::now(),
        };
        *self = match &*self {
            Self::Paused(_) if goes_on => Self::Latest,
            Self::Paused(shown) if shown.at < track.latest.at => play(shown),
            Self::Paused(_) | Self::Latest if !goes_on => play(track.moment_at(0.0)),
            _ => Self::Paused(self.moment(track).clone()),
        };
    }

    pub fn play_on(&mut self, track: &Track) {
        if let Self::Playing { shown, from, since } = self {
            let at = *from + ms(since.elapsed());
            if at >= track.latest.at {
                *self = Self::Latest;
            } else if track.moment_at(at).at > shown.at {
                *shown = track.moment_at(at).clone();
            }
        }
    }

    /// Moves by at least one moment, however sparse they are.
    pub fn scrub(&mut self, track: &Track, by: Ms) {
        let at = self.moment(track).at;
        let mut to = track.moment_at(at + by);
        if by > 0.0 && to.at <= at {
            to = track.moments.after(at).first().unwrap_or(&track.latest);
        }
        *self = match by > 0.0 && to.at >= track.latest.at {
            true => Self::Latest,
            false => Self::Paused(to.clone()),
        };
    }

    /// Goes to where the next or the previous finding begins, and returns it.
    pub fn jump<'a>(&mut self, track: &'a Track, forward: bool) -> Option<&'a Finding> {
        let at = self.moment(track).at;
        let (onset, finding) = match forward {
            true => track.onsets().find(|(onset, _)| onset.at > at),
            false => track.onsets().rfind(|(onset, _)| onset.at < at),
        }?;
        *self = Self::Paused(onset.clone());
        Some(finding)
    }
}
