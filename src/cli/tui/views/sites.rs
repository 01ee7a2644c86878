//! The table of the lines at which workers have stalled, by the time that they took.

use std::fmt::Write;

use super::scene::Scene;
use super::{Focus, Room, finding};
use crate::cli::tui::history::pulse::Activity;
use crate::cli::tui::state::{Rank, id_of};
use crate::cli::tui::widgets::chart::{self, meter};
use crate::cli::tui::widgets::table::{Column, Table};
use crate::cli::tui::widgets::text::{
    Line, Lines, clock, flush_right, gap, join, line, site, wrap,
};
use crate::cli::tui::widgets::theme::{ACCENT, BOLD, MUTED, PLAIN};
use crate::findings::text::{counted, span};
use crate::findings::{Kind, SiteStats};
use crate::snapshot::{Frame, Ms};

/// Totals that are further behind the moment than this say so.
const LAG_MS: Ms = 2000.0;

fn activity(one: &SiteStats) -> Activity {
    if one.kind == Kind::BusyWorker { Activity::Busy } else { Activity::Blocked }
}

fn state(one: &SiteStats) -> Line {
    line(chart::name(activity(one)), chart::mark(activity(one)).1)
}

fn place(one: &SiteStats, width: usize) -> Line {
    one.site.as_ref().map_or(line("no stack was taken", MUTED), |at| site(at, PLAIN, width))
}

pub(super) fn draw(scene: &Scene, focus: Focus, room: Room) -> Lines {
    let (rows, at) = scene.totals.map_or((&[][..], 0.0), |totals| (&totals.sites, totals.at));
    let most = rows.first().map_or(1.0, SiteStats::total_ms);
    let share = |one: &SiteStats, width| {
        meter(one.total_ms() / most, None, chart::mark(activity(one)).1, width)
    };
    let caller = |one: &SiteStats, width| {
        one.caller.as_ref().map(|at| site(at, PLAIN, width)).unwrap_or_default()
    };
    let time = |title, of: fn(&SiteStats) -> Ms| {
        Column::number(title, 8, move |one| line(span(of(one)), PLAIN))
    };
    let columns = vec![
        time("TOTAL", SiteStats::total_ms).by(|one| Rank::Number(one.total_ms())),
        Column::text("", 12, share).from(100),
        Column::number("TIMES", 7, |one: &SiteStats| line(one.durations.count.to_string(), PLAIN))
            .by(|one| Rank::Number(one.durations.count as f64)),
        time("MEDIAN", |one| one.durations.p50_ms)
            .by(|one| Rank::Number(one.durations.p50_ms))
            .from(120),
        time("P99", |one| one.durations.p99_ms)
            .by(|one| Rank::Number(one.durations.p99_ms))
            .from(120),
        time("LONGEST", |one| one.durations.max_ms).by(|one| Rank::Number(one.durations.max_ms)),
        Column::text("HOW", 7, |one: &SiteStats, _| state(one)),
        Column::text("SITE", 20, place).by(|one| Rank::of_site(one.site.as_ref())).stretch(3),
        Column::text("CALLED FROM", 16, caller).stretch(2).from(140),
    ];
    let table = Table {
        rows,
        at,
        columns,
        id: |one| id_of((&one.finding, &one.caller)),
        words: |one| {
            // One allocation, as this is done for thousands of rows at each key.
            let mut words = String::with_capacity(256);
            words.extend([chart::name(activity(one)), " ", one.label.as_deref().unwrap_or("")]);
            for Frame { file, line, function, .. } in one.site.iter().chain(&one.caller) {
                let [file, function] = [file, function].map(|part| part.as_deref().unwrap_or(""));
                words.extend([" ", function, " ", file]);
                let _ = write!(words, ":{}", line.unwrap_or(0));
            }
            words
        },
    };
    let if_empty = match scene.totals {
        None if scene.track.totals.is_thinned => "Totals from this far back are no longer kept.",
        _ => {
            "No worker has stalled so far. Jobs of the blocking pool are meant to block, so they do not count here; view 3 lists them."
        }
    };
    let lags = !rows.is_empty() && scene.moment.at - at > LAG_MS;
    let lag = Lines::from_iter(
        lags.then(|| flush_right(line(format!("totals up to {}", clock(at)), MUTED), room.width)),
    );
    let room = Room { height: room.height.saturating_sub(lag.len()), ..room };
    [lag, focus.draw(&table, if_empty, room, |one| details(scene, one, room.width))].concat()
}

fn details(scene: &Scene, one: &SiteStats, width: usize) -> Lines {
    let durations = &one.durations;
    let [total, median, p99, longest] =
        [one.total_ms(), durations.p50_ms, durations.p99_ms, durations.max_ms].map(span);
    let at = |lead: &str, frame: &Frame, style| {
        join([line(lead, MUTED), site(frame, style, width.saturating_sub(lead.chars().count()))])
    };
    let mut lines = vec![join([
        state(one),
        line(format!(" {} for {total} in all", counted(durations.count, "time")), BOLD),
    ])];
    lines.extend(one.site.as_ref().map(|frame| at("→ ", frame, ACCENT.patch(BOLD))));
    lines.extend(one.caller.as_ref().map(|frame| at("  called from ", frame, PLAIN)));
    lines.extend(one.label.as_ref().map(|label| line(format!("  labelled {label:?}"), PLAIN)));
    lines.extend(wrap(
        gap(2),
        &format!("median {median}, p99 {p99}, longest {longest}"),
        PLAIN,
        width,
    ));
    // A site that is a symptom is cured by curing its cause.
    let cause = scene
        .findings
        .iter()
        .find(|lead| lead.with_symptoms().iter().any(|part| part.id == one.finding));
    lines.extend(cause.into_iter().flat_map(|cause| finding::fix(cause, width)));
    lines.extend(scene.code(one.site.as_ref(), one.frames(), width));
    lines
}
