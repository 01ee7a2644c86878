//! Time drawn from left to right: charts of levels, lanes of activity, and plain meters.

use std::ops::Range;

use ratatui::style::Style;
use ratatui::text::Span;

use super::text::{Line, Lines, join, line};
use super::theme::{ACCENT, BAD, GOOD, MUTED, PLAIN, WARNING};
use crate::cli::tui::history::Track;
use crate::cli::tui::history::pulse::{Activity, Level, Pulse, Resource, Strain};
use crate::snapshot::Ms;

const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A stretch of a process's past, cut into columns.
pub struct Axis<'a> {
    pub columns: usize,
    start: Ms,
    step: Ms,
    /// Each with the columns that it touches.
    pulses: Vec<(Range<usize>, &'a Pulse)>,
}

impl<'a> Axis<'a> {
    pub fn new(track: &'a Track, end: Ms, length: Ms, columns: usize) -> Self {
        let step = length / columns.max(1) as Ms;
        // Columns stand at fixed times, so that a chart slides and does not shimmer.
        let start = ((end / step).ceil() - columns as Ms) * step;
        let mut axis = Self { columns, start, step, pulses: Vec::new() };
        let shown = track.pulses(step).after(start).iter().take_while(|pulse| pulse.from < end);
        axis.pulses = shown.map(|pulse| (axis.touched(pulse.from, pulse.at), pulse)).collect();
        axis
    }

    fn touched(&self, from: Ms, to: Ms) -> Range<usize> {
        let column = |at: Ms| ((at - self.start) / self.step).clamp(0.0, self.columns as Ms);
        column(from).floor() as usize..column(to).ceil() as usize
    }

    /// For each column, the most that `read` finds in it.
    pub fn peaks<T: Ord + Copy>(&self, read: impl Fn(&Pulse) -> Option<T>) -> Vec<Option<T>> {
        self.fold(self.pulses.iter().map(|(columns, pulse)| (columns.clone(), read(pulse))))
    }

    fn fold<T: Ord + Copy>(
        &self,
        values: impl Iterator<Item = (Range<usize>, Option<T>)>,
    ) -> Vec<Option<T>> {
        let mut peaks = vec![None; self.columns];
        for (columns, value) in values {
            peaks.get_mut(columns).into_iter().flatten().for_each(|peak| *peak = value.max(*peak));
        }
        peaks
    }

    pub fn levels(&self, of: Resource, height: usize) -> Lines {
        bars(&self.peaks(|pulse| pulse.level(of)), height, level_style)
    }

    /// A chart of values that are no part of the stream, scaled to the highest.
    pub fn rates(&self, samples: &[(Ms, f64)], height: usize) -> Lines {
        let top = samples
            .iter()
            .filter(|(at, _)| *at >= self.start)
            .map(|(_, rate)| *rate)
            .fold(1.0, f64::max);
        let spans = samples.windows(2).map(|pair| {
            (self.touched(pair[0].0, pair[1].0), Some(Level::new(pair[1].1 / top, false)))
        });
        bars(&self.fold(spans), height, |_| ACCENT)
    }

    /// The worst that any of these workers did.
    pub fn lane(&self, runtime: u64, workers: Range<usize>) -> Line {
        let worst =
            |pulse: &Pulse| pulse.workers(runtime).get(workers.clone())?.iter().max().copied();
        runs(self.peaks(worst).into_iter().map(|activity| activity.map_or((' ', PLAIN), mark)))
    }
}

pub fn mark(activity: Activity) -> (char, Style) {
    match activity {
        Activity::Idle => ('·', MUTED),
        Activity::Running(percent) => (EIGHTHS[1 + usize::from(percent) * 3 / 100], GOOD),
        Activity::Busy => ('▒', WARNING),
        Activity::Blocked => ('▇', BAD),
    }
}

pub fn name(activity: Activity) -> &'static str {
    match activity {
        Activity::Idle => "idle",
        Activity::Running(_) => "running",
        Activity::Busy => "busy",
        Activity::Blocked => "blocked",
    }
}

pub fn legend() -> Line {
    let entry = |activity| {
        let (mark, style) = mark(activity);
        join([line(format!("  {mark} "), style), line(name(activity), MUTED)])
    };
    let mut all =
        join([Activity::Idle, Activity::Running(50), Activity::Busy, Activity::Blocked].map(entry));
    all.spans[0].content = all.spans[0].content.trim_start().to_owned().into();
    all
}

pub fn level_style(level: Level) -> Style {
    match level.strain {
        Strain::Calm => GOOD,
        Strain::High => WARNING,
        Strain::Overrun => BAD,
    }
}

/// Top row first. It stops an eighth short, to keep clear of what is above.
fn bars(levels: &[Option<Level>], height: usize, style: fn(Level) -> Style) -> Lines {
    let cell = |row: usize, level: Option<Level>| match level {
        Some(Level { percent: 0, .. }) if row == 0 => ('·', MUTED),
        Some(level) => {
            let eighths = (usize::from(level.percent) * (height * 8 - 1)).div_ceil(100);
            (EIGHTHS[eighths.saturating_sub(row * 8).min(8)], style(level))
        }
        _ => (' ', PLAIN),
    };
    (0..height).rev().map(|row| runs(levels.iter().map(|&level| cell(row, level)))).collect()
}

/// A bar filled to `share`, from 0 to 1, with a tick at `tick`.
pub fn meter(share: f64, tick: Option<f64>, style: Style, width: usize) -> Line {
    let filled = (share * width as f64).ceil() as usize;
    let tick = tick.map(|tick| (tick * width as f64) as usize);
    runs((0..width).map(|column| match (column < filled, Some(column) == tick) {
        (_, true) => ('┃', PLAIN),
        (true, _) => ('■', style),
        (false, _) => ('·', MUTED),
    }))
}

/// Neighbours of one style share a span.
pub fn runs(cells: impl Iterator<Item = (char, Style)>) -> Line {
    let mut spans: Vec<Span> = Vec::new();
    for (symbol, style) in cells {
        match spans.last_mut() {
            Some(last) if last.style == style => last.content.to_mut().push(symbol),
            _ => spans.push(Span::styled(symbol.to_string(), style)),
        }
    }
    spans.into()
}
