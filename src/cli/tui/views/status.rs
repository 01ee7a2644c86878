//! Whether what is on screen is happening now. Nothing else may look as if it were.

use std::time::Duration;

use crate::cli::source::Target;
use crate::cli::tui::history::{Feed, Flow, History, Track};
use crate::cli::tui::state::Cursor;
use crate::cli::tui::widgets::text::{Line, fit, line};
use crate::cli::tui::widgets::theme::{ACCENT, BAD, GOOD, INVERSE, WARNING};
use crate::findings::text::span;
use crate::snapshot::ms;

/// A watched process speaks every second at the least.
const SILENCE: Duration = Duration::from_millis(2500);

pub enum Status {
    Live,
    Paused,
    Playing,
    Loading,
    /// The end of a recording.
    Recorded,
    /// The word for it, and why nothing newer is shown.
    Stale(&'static str, String),
}

impl Status {
    pub fn of(feed: &Feed, history: &History, track: &Track, cursor: &Cursor) -> Self {
        let (pid, quiet) = (track.header.pid, history.heard.elapsed());
        let last_state =
            |what: String| format!("{what}; this is its state {} ago", span(ms(quiet).max(1000.0)));
        match (cursor, &history.flow, feed.target()) {
            (Cursor::Paused(_), ..) => Self::Paused,
            (Cursor::Playing { .. }, ..) => Self::Playing,
            (_, Flow::Failed(why), _) => Self::Stale("BROKEN", why.clone()),
            (_, Flow::Open, _) if feed.is_recording() => Self::Loading,
            _ if feed.is_recording() => Self::Recorded,
            (.., Target::Process(_)) if track.has_ended => {
                Self::Stale("EXITED", last_state(format!("process {pid} has exited")))
            }
            (_, Flow::Closed, Target::Process(_)) => {
                Self::Stale("GONE", last_state(format!("process {pid} died or hung up")))
            }
            (_, flow, _) if track.has_ended || *flow != Flow::Open => Self::Stale(
                "ENDED",
                format!("the stream of process {pid} has ended; this is its last state"),
            ),
            _ if quiet > SILENCE => Self::Stale(
                "SILENT",
                last_state(format!("process {pid} is silent, perhaps stopped")),
            ),
            _ if history.is_racing => Self::Loading,
            _ => Self::Live,
        }
    }

    pub fn chip(&self) -> Line {
        let (mark, word, style) = match self {
            Self::Live => ('●', "LIVE", GOOD),
            Self::Paused => ('‖', "PAUSED", WARNING),
            Self::Playing => ('▶', "REPLAY", ACCENT),
            Self::Loading => ('…', "READING", ACCENT),
            Self::Recorded => ('■', "RECORDED", ACCENT),
            Self::Stale(word, _) => ('✖', *word, BAD),
        };
        line(format!(" {mark} {word} "), style.patch(INVERSE))
    }

    pub fn banner(&self, width: usize) -> Option<Line> {
        let Self::Stale(_, why) = self else { return None };
        let mut banner = fit(line(format!(" NOT LIVE: {why}"), WARNING), width);
        banner.spans.iter_mut().for_each(|part| part.style = WARNING.patch(INVERSE));
        Some(banner)
    }
}
