//! Everything that the views know about the moment on screen.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use super::status::Status;
use crate::cli::tui::history::{History, Moment, Totals, Track};
use crate::cli::tui::state::RunningDemo;
use crate::cli::tui::widgets::chart::Axis;
use crate::cli::tui::widgets::source::Sources;
use crate::cli::tui::widgets::stack;
use crate::cli::tui::widgets::text::{Line, Lines, columns, heading, line, section};
use crate::cli::tui::widgets::theme::MUTED;
use crate::findings::{Finding, Kind, Severity};
use crate::snapshot::{Frame, Ms};

/// What ended this lately is still the news: a service that stutters is not well between stalls.
const RECENT_MS: Ms = 10_000.0;
/// The lengths of a chart, in seconds.
const SCALES: [(Ms, &str); 11] = [
    (10.0, "10 s"),
    (20.0, "20 s"),
    (30.0, "30 s"),
    (60.0, "minute"),
    (120.0, "2 min"),
    (300.0, "5 min"),
    (900.0, "15 min"),
    (3600.0, "hour"),
    (21_600.0, "6 h"),
    (86_400.0, "24 h"),
    (604_800.0, "week"),
];
/// Charts grow with the history up to this scale.
const USUAL_SCALE: usize = 5;

pub struct Scene<'a> {
    pub track: &'a Track,
    pub moment: &'a Moment,
    pub totals: Option<&'a Totals>,
    /// What goes on and what is over, most urgent first.
    pub findings: Vec<&'a Finding>,
    pub notices: Vec<&'a str>,
    pub is_live: bool,
    pub is_tall: bool,
    pub processes: usize,
    pub demo: Option<&'a RunningDemo>,
    pub throughput: Vec<(Ms, f64)>,
    sources: &'a Sources,
    scale: usize,
}

impl<'a> Scene<'a> {
    /// Brings `zoom` back within the scales that there are.
    pub fn new(
        history: &'a History,
        track: &'a Track,
        moment: &'a Moment,
        status: &Status,
        (demo, sources): (Option<&'a RunningDemo>, &'a Sources),
        zoom: &mut isize,
    ) -> Self {
        let totals = track.totals.up_to(moment.at).last();
        let current: HashSet<&str> =
            moment.findings.iter().flat_map(Finding::with_symptoms).map(|one| &*one.id).collect();
        let earlier = totals
            .iter()
            .flat_map(|totals| &totals.findings)
            .filter(|one| !current.contains(&*one.id));
        let mut findings: Vec<_> = moment.findings.iter().chain(earlier).collect();
        findings.sort_by_cached_key(|one| {
            (
                age_class(one, moment.at),
                one.severity(),
                one.kind,
                Reverse(one.duration_ms as u64),
                &one.id,
            )
        });

        let throughput = demo.map(|demo| demo.throughput(track.latest.at)).unwrap_or_default();
        let began = throughput.first().map_or(track.began(), |(at, _)| at.min(track.began()));
        let covers = |(seconds, _): &(Ms, &str)| seconds * 1000.0 >= track.latest.at - began;
        let fitting = SCALES[..USUAL_SCALE].iter().position(covers).unwrap_or(USUAL_SCALE);
        let scale = fitting.saturating_add_signed(*zoom).min(SCALES.len() - 1);
        *zoom = scale as isize - fitting as isize;

        let notices = totals.map_or(&moment.snapshot.notices, |totals| &totals.notices);
        let notices = history.flaws.iter().chain(notices).map(String::as_str).collect();
        let (is_live, processes) = (matches!(status, Status::Live), history.tracks.len());
        Self {
            track,
            moment,
            totals,
            findings,
            notices,
            is_live,
            is_tall: false,
            processes,
            demo,
            throughput,
            sources,
            scale,
        }
    }

    pub fn is_news(&self, finding: &Finding) -> bool {
        age_class(finding, self.moment.at) < 2
    }

    pub fn axis(&self, columns: usize) -> Axis<'a> {
        Axis::new(self.track, self.moment.at, SCALES[self.scale].0 * 1000.0, columns)
    }

    pub fn scale(&self) -> Line {
        line(format!("last {}", SCALES[self.scale].1), MUTED)
    }

    /// The source around `site`, and the stack that leads there.
    pub fn code(&self, site: Option<&Frame>, frames: &[Frame], width: usize) -> Lines {
        self.code_within(if self.is_tall { 10 } else { 2 }, site, frames, width)
    }

    pub fn code_within(
        &self,
        around: usize,
        site: Option<&Frame>,
        frames: &[Frame],
        width: usize,
    ) -> Lines {
        // A checkout's site has no directory of its own.
        let in_stack = |site: &Frame| frames.iter().find(|frame| frame.is_same_line(site));
        let source = |width| self.source(site.and_then(in_stack).or(site), around, width);
        columns(width, source, |width| section("Stack", stack::draw(frames, site, width), width))
    }

    pub fn source(&self, site: Option<&Frame>, around: usize, width: usize) -> Lines {
        let Some(site) = site.filter(|site| site.file.is_some()) else { return Lines::new() };
        let started =
            UNIX_EPOCH.checked_add(Duration::from_millis(self.track.header.started_unix_ms));
        match self.sources.draw(site, started.filter(|_| self.is_live), around, width) {
            Some(lines) => section("Source", lines, width),
            None => {
                vec![Line::default(), heading("Source", line("not on this machine", MUTED), width)]
            }
        }
    }
}

/// 0 if it goes on, 1 if it is recent, 2 if it is past. A short stall counts as recent even while
/// it goes on, or the order would change with every snapshot.
fn age_class(finding: &Finding, now: Ms) -> u8 {
    let is_stall = matches!(finding.kind, Kind::BlockedWorker | Kind::BusyWorker);
    let is_minor =
        (is_stall && finding.duration_ms < 1000.0) || finding.severity() == Severity::Note;
    match finding.ongoing {
        true => is_minor.into(),
        false => 1 + u8::from(now - finding.started_ms - finding.duration_ms > RECENT_MS),
    }
}
