//! Every key, what it does, and how the help describes it.

use crossterm::event::KeyCode::{self, BackTab, Char, Down, End, Enter, Esc, Home};
use crossterm::event::KeyCode::{Left, PageDown, PageUp, Right, Up};

use super::state::Tab;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Move(isize),
    Turn(isize),
    Show(Tab),
    Open,
    Close,
    Filter,
    Sort,
    Reverse,
    Pause,
    /// By this many seconds.
    Scrub(f64),
    NextFinding,
    PreviousFinding,
    Zoom(isize),
    Save,
    Processes,
    Fix,
    Scenario,
    Help,
    Quit,
}

pub struct Binding {
    pub label: &'static str,
    pub does: &'static str,
    keys: &'static [(KeyCode, Action)],
}

const fn bind(
    label: &'static str,
    does: &'static str,
    keys: &'static [(KeyCode, Action)],
) -> Binding {
    Binding { label, does, keys }
}

use Action::*;

#[rustfmt::skip]
pub const GROUPS: &[(&str, &[Binding])] = &[
    ("Move", &[
        bind("Tab 1-5", "change the view", &[
            (KeyCode::Tab, Turn(1)), (BackTab, Turn(-1)), (Char('1'), Show(Tab::Overview)),
            (Char('2'), Show(Tab::Findings)), (Char('3'), Show(Tab::Workers)),
            (Char('4'), Show(Tab::Pools)), (Char('5'), Show(Tab::Sites)),
        ]),
        bind("↑ ↓ k j", "select, or scroll", &[(Up, Move(-1)), (Char('k'), Move(-1)), (Down, Move(1)), (Char('j'), Move(1))]),
        bind("PgUp PgDn", "by 15 rows", &[(PageUp, Move(-15)), (PageDown, Move(15))]),
        bind("g G", "first, last row", &[(Char('g'), Move(isize::MIN)), (Char('G'), Move(isize::MAX))]),
        bind("Enter", "open the selection", &[(Enter, Open)]),
        bind("Esc", "go back", &[(Esc, Close)]),
    ]),
    ("Tables", &[
        bind("/", "filter", &[(Char('/'), Filter)]),
        bind("s", "sort by the next column", &[(Char('s'), Sort)]),
        bind("r", "reverse the order", &[(Char('r'), Reverse)]),
    ]),
    ("Demo", &[
        bind("f", "apply or undo the fix", &[(Char('f'), Fix)]),
        bind("d", "next scenario", &[(Char('d'), Scenario)]),
    ]),
    ("Time", &[
        bind("Space", "pause, or go on", &[(Char(' '), Pause)]),
        bind("← → h l", "back, forward 1 s", &[(Left, Scrub(-1.0)), (Char('h'), Scrub(-1.0)), (Right, Scrub(1.0)), (Char('l'), Scrub(1.0))]),
        bind("H L", "back, forward 1 min", &[(Char('H'), Scrub(-60.0)), (Char('L'), Scrub(60.0))]),
        bind("Home End", "the start, the latest", &[(Home, Scrub(f64::NEG_INFINITY)), (End, Scrub(f64::INFINITY))]),
        bind("n N", "next, previous finding", &[(Char('n'), NextFinding), (Char('N'), PreviousFinding)]),
        bind("+ -", "zoom the charts", &[(Char('+'), Zoom(-1)), (Char('='), Zoom(-1)), (Char('-'), Zoom(1))]),
        bind("w", "save as a recording", &[(Char('w'), Save)]),
    ]),
    ("Other", &[
        bind("p", "choose a process", &[(Char('p'), Processes)]),
        bind("?", "this help", &[(Char('?'), Help)]),
        bind("q", "quit", &[(Char('q'), Quit)]),
    ]),
];

pub fn action(key: KeyCode) -> Option<Action> {
    let mut all = GROUPS.iter().flat_map(|(_, bindings)| *bindings).flat_map(|one| one.keys);
    all.find(|(bound, _)| *bound == key).map(|(_, action)| *action)
}
