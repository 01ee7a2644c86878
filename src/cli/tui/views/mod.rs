//! The screen: a frame of tabs, time and keys around one view.

mod chrome;
mod finding;
mod findings;
mod help;
mod lanes;
mod overview;
mod picker;
mod pool;
mod pools;
mod saturation;
mod scene;
mod sites;
mod status;
mod workers;

use ratatui::buffer::Buffer;

use super::history::{Flow, History};
use super::state::{App, Page, Tab, TableState};
use super::widgets::table::Table;
use super::widgets::text::{Line, Lines, cut, line, paragraph, scrolled, wrap};
use super::widgets::theme::{self, BAD, MUTED, PLAIN};
use crate::cli::source::Target;
use scene::Scene;
use status::Status;

/// The columns and rows that a view may use.
#[derive(Clone, Copy)]
struct Room {
    width: usize,
    height: usize,
}

pub fn draw(app: &mut App, buffer: &mut Buffer) {
    let area = buffer.area;
    let room =
        Room { width: usize::from(area.width).saturating_sub(2), height: area.height.into() };
    let feed = app.feed.clone();
    let history = feed.as_ref().map(|feed| feed.history());
    let below_title = Room { height: room.height.saturating_sub(2), ..room };
    let (mut lines, timeline) =
        match (&mut app.help, &mut app.picker, feed.as_ref().zip(history.as_deref())) {
            (Some(scroll), ..) => (
                chrome::titled(
                    "keys",
                    scrolled(help::draw(room.width), scroll, below_title.height),
                ),
                None,
            ),
            (_, Some(picker), _) => (picker::draw(picker, history.as_deref(), below_title), None),
            (.., Some((feed, history))) => match history.track(app.process.as_ref()) {
                Some(track) => {
                    let status = Status::of(feed, history, track, &app.cursor);
                    let (lines, timeline) = draw_process(app, history, &status, room);
                    (lines, Some(timeline))
                }
                None => {
                    (chrome::titled("", waiting(feed.target(), &history.flow, room.width)), None)
                }
            },
            _ => (Lines::new(), None),
        };
    drop(history);

    let foot: Lines = timeline.into_iter().chain([chrome::footer(app, room.width)]).collect();
    lines.resize(room.height.saturating_sub(foot.len()), Line::default());
    for (y, line) in (area.top()..area.bottom()).zip(lines.iter().chain(&foot)) {
        buffer.set_line(area.x + 1, y, line, room.width as u16);
    }
    if app.is_monochrome {
        theme::drain_colour(buffer);
    }
}

/// The lines from the top, and the timeline.
fn draw_process(app: &mut App, history: &History, status: &Status, room: Room) -> (Lines, Line) {
    let App { process, cursor, tab, tables, page, zoom, demo, sources, .. } = app;
    let Some(track) = history.track(process.as_ref()) else { return Default::default() };
    let mut scene =
        Scene::new(history, track, cursor.moment(track), status, (demo.as_ref(), sources), zoom);
    scene.is_tall = room.height >= 45;
    let mut lines = vec![chrome::tabs(&scene, *tab, room.width)];
    lines.extend(status.banner(room.width));
    // With rows to spare, a blank one above the view and one below.
    let margin = usize::from(room.height >= 30);
    lines.resize(lines.len() + margin, Line::default());
    let room = Room { height: room.height.saturating_sub(lines.len() + margin + 2), ..room };
    let focus = Focus { table: &mut tables[*tab as usize], page: page.as_mut() };
    lines.extend(match tab {
        Tab::Overview if focus.page.is_none() => overview::draw(&scene, focus.table, room),
        Tab::Overview | Tab::Findings => findings::draw(&scene, focus, room),
        Tab::Workers => workers::draw(&scene, focus, room),
        Tab::Pools => pools::draw(&scene, focus, room),
        Tab::Sites => sites::draw(&scene, focus, room),
    });
    (lines, chrome::timeline(&scene, status, room.width))
}

fn waiting(target: &Target, flow: &Flow, width: usize) -> Lines {
    let text = match flow {
        Flow::Open => paragraph(
            &format!(
                "Waiting for {target}. A large binary takes a while to read; a stopped process has to be continued."
            ),
            width,
        ),
        Flow::Closed => paragraph(&format!("Nothing was observed before {target} ended."), width),
        Flow::Failed(why) => wrap(line("✖ ", BAD), why, PLAIN, width),
    };
    [vec![Line::default()], text].concat()
}

/// What is chosen in a view that is a table.
struct Focus<'a> {
    table: &'a mut TableState,
    page: Option<&'a mut Page>,
}

impl Focus<'_> {
    /// The opened row's details; or else the table, and under it as much of them as fits.
    fn draw<T>(
        self,
        table: &Table<T>,
        if_empty: &str,
        room: Room,
        details: impl Fn(&T) -> Lines,
    ) -> Lines {
        const SMALLEST_PREVIEW: usize = 8;
        let Room { width, height } = room;
        if let Some(page) = self.page {
            return match table.find(page.row) {
                Some(row) => scrolled(details(row), &mut page.scroll, height),
                None => paragraph("This is not there at this moment. Esc goes back.", width),
            };
        }
        let most = if height >= 3 * SMALLEST_PREVIEW { height * 3 / 5 } else { height };
        let mut lines = table.draw(self.table, width, most);
        if table.rows.is_empty() {
            return [vec![Line::default()], paragraph(if_empty, width)].concat();
        }
        let left = height.saturating_sub(lines.len() + 1);
        if let Some(row) = table.selected(self.table).filter(|_| left >= SMALLEST_PREVIEW) {
            lines.push(line("═".repeat(width), MUTED));
            lines.extend(cut(details(row), left, "Enter opens"));
        }
        lines
    }
}
