//! The table of findings: those that go on, then those that are over.

use super::scene::Scene;
use super::{Focus, Room, finding};
use crate::cli::tui::state::{Rank, id_of};
use crate::cli::tui::widgets::table::{Column, Table};
use crate::cli::tui::widgets::text::{Line, Lines, clock, line, site, wrap};
use crate::cli::tui::widgets::theme::{self, BOLD, MUTED, PLAIN};
use crate::findings::Finding;
use crate::findings::text::span;

/// A finding, and its place in the order of urgency.
type Row<'a> = (u32, &'a Finding);

pub(super) fn draw(scene: &Scene, focus: Focus, room: Room) -> Lines {
    let rows: Vec<Row> = (0..).zip(scene.findings.iter().copied()).collect();
    let kind = |(_, one): &Row, _| {
        let (mark, style) = theme::of_severity(one.severity());
        line(format!("{mark} {}", one.kind), style)
    };
    let state =
        |(_, one): &Row, _| if one.ongoing { line("ongoing", BOLD) } else { line("over", MUTED) };
    let place = |(_, one): &Row, width| {
        one.site.as_ref().map(|at| site(at, PLAIN, width)).unwrap_or_default()
    };
    let columns = vec![
        Column::text("FINDING", 23, kind).by(|(place, _)| Rank::Name("", *place)),
        Column::text("STATE", 7, state),
        Column::number("LONGEST", 8, |(_, one): &Row| line(span(one.duration_ms), PLAIN))
            .by(|(_, one)| Rank::Number(one.duration_ms)),
        Column::number("TIMES", 6, |(_, one): &Row| line(one.count.to_string(), PLAIN))
            .by(|(_, one)| Rank::Number(one.count as f64)),
        Column::number("BEGAN", 8, |(_, one): &Row| line(clock(one.started_ms), PLAIN))
            .by(|(_, one)| Rank::Number(one.started_ms))
            .from(100),
        Column::text("SITE", 16, place).by(|(_, one)| Rank::of_site(one.site.as_ref())).stretch(2),
        Column::text("WHAT", 20, |(_, one): &Row, _| line(&one.summary, PLAIN))
            .stretch(2)
            .from(140),
    ];
    let table = Table {
        rows: &rows,
        at: scene.moment.at,
        columns,
        id: |(_, one)| id_of(&one.id),
        words: |(_, one)| {
            format!(
                "{} {} {}",
                one.kind,
                one.summary,
                one.site.as_ref().map(ToString::to_string).unwrap_or_default()
            )
        },
    };
    let notices = match focus.page {
        Some(_) => Lines::new(),
        None => scene
            .notices
            .iter()
            .flat_map(|notice| self::notice(notice, room.width))
            .take(room.height / 3)
            .collect(),
    };
    let room = Room { height: room.height - notices.len(), ..room };
    let details = |(_, one): &Row| finding::details(scene, one, room.width);
    let mut lines = focus.draw(&table, "Nothing has been found so far.", room, details);
    lines.resize(room.height, Line::default());
    [lines, notices].concat()
}

pub fn notice(text: &str, width: usize) -> Lines {
    wrap(line("  note: ", MUTED), text, MUTED, width)
}
