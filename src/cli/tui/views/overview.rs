//! The first screen: the verdict in words, what is full, and what each worker does.

use super::saturation::{self, Grid};
use super::scene::Scene;
use super::{Room, finding, findings, lanes};
use crate::cli::tui::state::{Rank, TableState, id_of};
use crate::cli::tui::widgets::chart::legend;
use crate::cli::tui::widgets::text::{
    Line, Lines, WIDE, beside, clock, gap, heading, join, line, wrap,
};
use crate::cli::tui::widgets::theme::{BOLD, GOOD, INVERSE, MUTED, PLAIN, WARNING};
use crate::findings::text::{counted, span};
use crate::findings::{Finding, Severity};
use crate::snapshot::Runtime;

/// The lines that the verdict leaves to the charts, at the least.
const CHART_LINES: usize = 9;
const ROOMY: usize = 36;
const TALLEST_CHART: usize = 7;

pub(super) fn draw(scene: &Scene, state: &mut TableState, room: Room) -> Lines {
    let Room { width, height } = room;
    let alarm =
        scene.findings.first().filter(|one| one.ongoing && one.severity() == Severity::Error);
    if scene.is_live {
        state.heed(alarm.map(|one| id_of(&one.id)));
    }
    state.arrange(
        (&scene.findings, scene.moment.at),
        |one| id_of(&one.id),
        |_| Rank::Number(0.0),
        |_| String::new(),
    );
    let chosen =
        scene.findings.get(state.selected).filter(|one| state.selected > 0 || scene.is_news(one));
    let gauges = saturation::gauges(scene);
    let workers: usize = scene.moment.snapshot.runtimes.iter().map(Runtime::workers).sum();

    let for_charts =
        (2 + gauges.len() + workers).clamp(CHART_LINES, (height * 2 / 3).max(CHART_LINES));
    let mut lines = match chosen {
        Some(one) => verdict(
            scene,
            one,
            state.selected,
            Room { height: height.saturating_sub(for_charts), ..room },
        ),
        None => all_clear(scene, width),
    };
    let headings = if height >= ROOMY { 4 } else { 2 };
    let left = height.saturating_sub(lines.len() + headings);
    let for_gauges = gauges.len().min(left.saturating_sub(workers).max((left / 2).min(10)));
    let grid = Grid::new(scene, width);
    let lanes = lanes::draw(scene, &grid, left - for_gauges);

    // What is still spare goes to the code, to blank lines, and to taller charts.
    let mut spare = left - for_gauges - lanes.len() + headings - 2;
    let code = |around| {
        chosen
            .filter(|_| height >= ROOMY)
            .map(|one| scene.code_within(around, one.site.as_ref(), &one.stack, width))
    };
    let leaves_room = |code: &Lines| code.len() + 2 <= spare;
    let code = [5, 2].into_iter().filter_map(code).find(leaves_room).unwrap_or_default();
    let blanks = (spare - code.len()).min(2);
    spare -= code.len() + blanks;
    let chart_height = (1 + spare / for_gauges.max(1)).min(TALLEST_CHART);

    lines.extend(code);
    lines.extend((blanks > 0).then(Line::default));
    lines.extend(saturation::draw(scene, &grid, gauges, for_gauges, chart_height));
    lines.extend((blanks > 1).then(Line::default));
    lines.push(heading("Workers", legend(), width));
    lines.extend(lanes);
    lines
}

/// The verdict and the fix always; the evidence and the diagram as `room` allows.
fn verdict(scene: &Scene, one: &Finding, place: usize, room: Room) -> Lines {
    let account = |width| {
        let (mut lines, fix) = (finding::verdict(scene, one, width), finding::fix(one, width));
        let others = others(scene, place, width);
        let mut spare = room.height.saturating_sub(lines.len() + fix.len() + others.len());
        // Statements come before details, and the fullest of them is shown whatever it costs.
        let mut evidence: Vec<_> = one.evidence.iter().enumerate().collect();
        evidence.sort_by_key(|(_, text)| (text.starts_with(' '), std::cmp::Reverse(text.len())));
        let mut kept = Vec::new();
        for (index, text) in evidence {
            let wrapped = finding::evidence(text, width);
            if wrapped.len() > spare && !kept.is_empty() {
                break;
            }
            spare = spare.saturating_sub(wrapped.len());
            kept.push((index, wrapped));
        }
        kept.sort_by_key(|(index, _)| *index);
        lines.extend(kept.into_iter().flat_map(|(_, wrapped)| wrapped).chain(fix).chain(others));
        lines
    };
    if room.width >= WIDE && !one.chain.is_empty() {
        return beside(room.width, account, |width| finding::chain(one, width));
    }
    let (mut lines, diagram) = (account(room.width), finding::chain(one, room.width));
    if let Some(spare) = room.height.checked_sub(lines.len() + diagram.len()) {
        lines.extend((spare > 0 && !diagram.is_empty()).then(Line::default));
        lines.extend(diagram);
    }
    lines
}

/// Says that there are more findings, or that something could not be seen.
fn others(scene: &Scene, place: usize, width: usize) -> Lines {
    let mut parts = Vec::new();
    if scene.findings.len() > 1 {
        parts.push(format!(
            "finding {} of {}: ↑↓ shows the others",
            place + 1,
            scene.findings.len()
        ));
    }
    if !scene.notices.is_empty() {
        parts.push(format!("{} in view 2", counted(scene.notices.len(), "note")));
    }
    if scene.processes > 1 {
        parts.push(format!("{} processes: p chooses", scene.processes));
    }
    if parts.is_empty() { Lines::new() } else { wrap(gap(2), &parts.join(" · "), MUTED, width) }
}

fn all_clear(scene: &Scene, width: usize) -> Lines {
    let snapshot = &scene.moment.snapshot;
    let stuck: usize =
        snapshot.runtimes.iter().map(|one| snapshot.stuck_workers(one.id).count()).sum();
    let workers: usize = snapshot.runtimes.iter().map(Runtime::workers).sum();
    let threshold = snapshot.runtimes.iter().map(|one| one.threshold_ms).fold(0.0, f64::max);
    let tense = if scene.is_live { "IS" } else { "WAS" };
    let (title, style, text) = match (workers, stuck) {
        (0, _) => ("○ NO RUNTIME".into(), MUTED, "no runtime is watched at this moment".into()),
        (_, 0) => (
            format!("✔ NOTHING {tense} STUCK"),
            GOOD,
            format!(
                "{}, none in one poll for over {}",
                counted(workers, "worker"),
                span(threshold)
            ),
        ),
        _ => (
            "▲ STUCK".into(),
            WARNING,
            format!("{stuck} of {}; the line is being looked up", counted(workers, "worker")),
        ),
    };
    let mut lines = vec![join([
        line(format!(" {title} "), style.patch(INVERSE)),
        line(format!(" {text}"), BOLD),
    ])];
    match scene.findings.len() {
        0 if stuck == 0 => lines
            .push(line(format!("  no finding in the {} watched", span(scene.moment.at)), PLAIN)),
        0 => {}
        earlier => {
            let latest = scene.findings.iter().map(|one| one.started_ms).fold(0.0, f64::max);
            lines.push(line(
                format!(
                    "  {} earlier, the last from {}: Enter opens, N goes back",
                    counted(earlier, "finding"),
                    clock(latest)
                ),
                PLAIN,
            ));
            lines.extend(scene.findings.iter().take(2).map(|one| finding::brief(one, width)));
        }
    }
    lines.extend(scene.notices.iter().take(2).flat_map(|notice| findings::notice(notice, width)));
    if scene.processes > 1 {
        lines.push(line(format!("  {} processes: p chooses", scene.processes), MUTED));
    }
    lines
}
