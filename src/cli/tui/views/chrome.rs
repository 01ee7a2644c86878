//! What surrounds every view: the tabs, the timeline and the line of keys.

use std::cmp::Reverse;

use super::scene::Scene;
use super::status::Status;
use crate::cli::tui::history::Flow;
use crate::cli::tui::state::{App, Cursor, Prompt, Tab};
use crate::cli::tui::widgets::chart::{Axis, runs};
use crate::cli::tui::widgets::text::{
    Line, Lines, clock, fit, gap, join, line, program, spread, tail,
};
use crate::cli::tui::widgets::theme::{self, ACCENT, BOLD, INVERSE, MUTED, PLAIN};
use crate::findings::Severity;

pub fn titled(title: &str, body: Lines) -> Lines {
    let title =
        join([line(" blockwatch ", ACCENT.patch(INVERSE)), line(format!(" {title}"), BOLD)]);
    [vec![title], body].concat()
}

pub fn tabs(scene: &Scene, current: Tab, width: usize) -> Line {
    let tab = |(number, tab): (usize, Tab)| match tab == current {
        true => line(format!(" {number} {tab:?} "), ACCENT.patch(INVERSE)),
        false => join([line(format!(" {number} "), MUTED), line(format!("{tab:?} "), PLAIN)]),
    };
    let tabs = join((1..).zip(Tab::ALL).map(tab));
    let header = &scene.track.header;
    let (name, remark) = match scene.demo.map(|demo| &demo.service) {
        Some(demo) => (
            format!("{:?}", demo.scenario).to_lowercase(),
            if demo.fixed { " demo, fixed" } else { " demo" }.into(),
        ),
        None => {
            let how = if header.attached && width >= 100 { ", from outside" } else { "" };
            (program(&header.program).into(), format!(" pid {}{how}", header.pid))
        }
    };
    let room = width.saturating_sub(tabs.width() + remark.len());
    let name = line(name, BOLD);
    let name = if name.width() > room { fit(name, room) } else { name };
    spread(tabs, join([name, line(remark, MUTED)]), width)
}

/// All of the history, with its findings and the moment on screen.
pub fn timeline(scene: &Scene, status: &Status, width: usize) -> Line {
    let (track, at) = (scene.track, scene.moment.at);
    let (began, end) = (track.began(), track.latest.at);
    let second = (track.header.started_unix_ms as f64 + at) as u64 / 1000;
    let time_of_day =
        format!("  {:02}:{:02}:{:02} UTC", second / 3600 % 24, second / 60 % 60, second % 60);
    let out_of = if at < end { format!(" of {}", clock(end)) } else { String::new() };
    let time = join([gap(1), line(clock(at), BOLD), line(out_of + &time_of_day, MUTED)]);
    let chip = status.chip();

    let columns = width.saturating_sub(chip.width() + 1 + time.width());
    let length = (end - began).max(1.0);
    let severities =
        Axis::new(track, end, length, columns).peaks(|pulse| pulse.severity.map(Reverse));
    let cursor = (((at - began) / length * columns as f64) as usize).min(columns.saturating_sub(1));
    let cell = |(column, severity): (usize, Option<Reverse<_>>)| match severity {
        _ if column == cursor => ('●', BOLD),
        Some(Reverse(Severity::Error)) => ('■', theme::BAD),
        Some(Reverse(severity)) => ('━', theme::of_severity(severity).1),
        None => ('─', MUTED),
    };
    join([chip, gap(1), runs(severities.into_iter().enumerate().map(cell)), time])
}

pub fn footer(app: &mut App, width: usize) -> Line {
    let typing = |label: &str, text: &str, keys: &[(&str, &str)]| {
        let (label, keys) = (line(label, ACCENT.patch(BOLD)), hints(keys, width / 3));
        let text = tail(text, width.saturating_sub(label.width() + keys.width() + 2));
        spread(join([label, line(text, PLAIN), line(" ", INVERSE)]), keys, width)
    };
    match (&app.prompt, &app.message) {
        (Some(Prompt::Save(name)), _) => {
            typing("save as ", name, &[("Enter", "save"), ("Esc", "cancel")])
        }
        (Some(Prompt::Filter), _) => {
            typing("filter /", &app.focus().filter, &[("Enter", "keep"), ("Esc", "clear")])
        }
        (_, Some((message, _))) => fit(line(message, BOLD), width),
        _ => {
            let always = hints(&[("?", "help"), ("q", "quit")], width);
            spread(
                hints(&useful_keys(app), width.saturating_sub(always.width() + 2)),
                always,
                width,
            )
        }
    }
}

/// Most useful first, since a narrow screen shows only some.
fn useful_keys(app: &App) -> Vec<(&'static str, &'static str)> {
    let table = [("Enter", "open"), ("/", "filter"), ("s", "sort")];
    match (&app.help, &app.picker) {
        (Some(_), _) => return vec![("Esc", "back")],
        (_, Some(picker)) => {
            let back = app.feed.is_some().then_some(("Esc", "back"));
            let choose = [("↑↓", "select")]
                .into_iter()
                .chain(table)
                .filter(|_| !picker.processes.is_empty());
            return choose.chain(back).collect();
        }
        _ => {}
    }
    let mut keys = Vec::new();
    if let Some(demo) = &app.demo {
        keys.extend([
            ("f", if demo.service.fixed { "undo the fix" } else { "apply the fix" }),
            ("d", "next demo"),
        ]);
    }
    match (app.page, app.tab) {
        (Some(_), _) => keys.extend([("Esc", "back"), ("↑↓", "scroll")]),
        (None, tab) if app.tables[tab as usize].selected_id.is_none() => keys.push(("Tab", "view")),
        (None, Tab::Overview) => keys.extend([("Enter", "details"), ("Tab", "view")]),
        (None, _) => keys.extend(table),
    }
    let is_paused = matches!(app.cursor, Cursor::Paused(_));
    let is_over = app.cursor.held().is_none()
        && app.feed.as_ref().is_some_and(|feed| feed.history().flow != Flow::Open);
    let space = if is_over {
        "replay"
    } else if is_paused {
        "go on"
    } else {
        "pause"
    };
    keys.extend([
        ("Space", space),
        ("←→", "scrub"),
        ("n N", "findings"),
        ("w", "save"),
        ("+ -", "zoom"),
    ]);
    keys
}

fn hints(keys: &[(&str, &str)], width: usize) -> Line {
    let mut shown = Line::default();
    for (key, does) in keys {
        let space = gap(if shown.spans.is_empty() { 0 } else { 2 });
        let hint = join([space, line(key, ACCENT.patch(BOLD)), line(format!(" {does}"), MUTED)]);
        if shown.width() + hint.width() > width {
            break;
        }
        shown.spans.extend(hint.spans);
    }
    shown
}
