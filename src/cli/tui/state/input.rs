//! How keys and the mouse change the state.

use std::io::ErrorKind;

use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers, MouseEventKind};

use super::{App, Cursor, Page, Picker, Prompt, RunningDemo, Tab, TableState, id_of};
use crate::cli::Result;
use crate::cli::source::{Target, watched_processes};
use crate::cli::tui::history::{Flow, Track};
use crate::cli::tui::keys::{self, Action};
use crate::cli::tui::terminal;

impl App {
    /// Returns whether the screen may have changed.
    pub fn handle(&mut self, event: &Event) -> bool {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.message = None;
                // AltGr arrives as Ctrl with Alt, and types a character.
                let is_control = key.modifiers - KeyModifiers::SHIFT == KeyModifiers::CONTROL;
                match key.code {
                    KeyCode::Char('c') if is_control => self.is_done = true,
                    KeyCode::Char('z') if is_control => terminal::suspend(),
                    KeyCode::Char('u') if is_control => {
                        self.typed().into_iter().for_each(String::clear)
                    }
                    _ if is_control => {}
                    code if self.prompt.is_some() => self.type_in(code),
                    code => keys::action(code).into_iter().for_each(|action| self.act(action)),
                }
            }
            Event::Mouse(mouse) => self.act(match mouse.kind {
                MouseEventKind::ScrollUp => Action::Move(-1),
                MouseEventKind::ScrollDown => Action::Move(1),
                MouseEventKind::ScrollLeft => Action::Scrub(-1.0),
                MouseEventKind::ScrollRight => Action::Scrub(1.0),
                _ => return false,
            }),
            _ => return false,
        }
        true
    }

    /// The table that keys go to.
    pub fn focus(&mut self) -> &mut TableState {
        match &mut self.picker {
            Some(picker) => &mut picker.table,
            None => &mut self.tables[self.tab as usize],
        }
    }

    fn typed(&mut self) -> Option<&mut String> {
        if matches!(self.prompt, Some(Prompt::Filter)) {
            return Some(&mut self.focus().filter);
        }
        match &mut self.prompt {
            Some(Prompt::Save(name)) => Some(name),
            _ => None,
        }
    }

    fn type_in(&mut self, key: KeyCode) {
        let Some(text) = self.typed() else { return };
        match key {
            KeyCode::Char(letter) => text.push(letter),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Esc => {
                text.clear();
                self.prompt = None;
            }
            KeyCode::Enter => {
                if let Some(Prompt::Save(name)) = self.prompt.take() {
                    self.save(&name);
                }
            }
            _ => {}
        }
    }

    fn act(&mut self, action: Action) {
        match (action, &mut self.help, &mut self.page) {
            (Action::Quit, ..) => self.is_done = true,
            (Action::Move(by), Some(scroll), _) => *scroll = scroll.saturating_add_signed(by),
            (_, Some(_), _) => self.help = None,
            (Action::Help, ..) => self.help = Some(0),
            (Action::Move(by), _, Some(Page { scroll, .. })) => {
                *scroll = scroll.saturating_add_signed(by)
            }
            (Action::Move(by), ..) => self.focus().step(by),
            (Action::Close, ..) => self.go_back(),
            (Action::Filter | Action::Sort | Action::Reverse, ..) => self.rearrange(action),
            (Action::Open, ..) if self.picker.is_some() => self.pick(),
            _ if self.picker.is_some() => {}
            (Action::Open, ..) => {
                self.page =
                    self.page.or(self.table().selected_id.map(|row| Page { row, scroll: 0 }))
            }
            (Action::Show(tab), ..) => (self.tab, self.page) = (tab, None),
            (Action::Turn(by), ..) => {
                let index = (self.tab as isize + by).rem_euclid(Tab::ALL.len() as isize);
                self.act(Action::Show(Tab::ALL[index as usize]));
            }
            (Action::Zoom(by), ..) => self.zoom += by,
            (Action::Processes, ..) => self.offer_processes(),
            (Action::Fix, ..) => self.change_demo(RunningDemo::toggle_fix),
            (Action::Scenario, ..) => self.change_demo(RunningDemo::next_scenario),
            (Action::Pause, ..) if self.cursor.held().is_none() => _ = self.in_time(Cursor::toggle),
            (Action::Pause, ..) => self.travel(Cursor::toggle),
            (Action::Scrub(by), ..) => {
                self.travel(|cursor, track, _| cursor.scrub(track, by * 1000.0))
            }
            (Action::NextFinding, ..) => self.jump(true),
            (Action::PreviousFinding, ..) => self.jump(false),
            (Action::Save, ..) => self.prompt = self.in_time(suggest_name).map(Prompt::Save),
        }
    }

    fn go_back(&mut self) {
        if self.page.take().is_some() {
        } else if !self.focus().filter.is_empty() {
            self.focus().filter.clear();
        } else if self.picker.take_if(|_| self.feed.is_some()).is_none() {
            self.tab = Tab::Overview;
        }
    }

    fn rearrange(&mut self, action: Action) {
        if self.picker.is_none() && self.tab == Tab::Overview {
            self.tab = Tab::Findings;
        }
        self.page = None;
        let table = self.focus();
        table.go_to_top();
        match action {
            Action::Sort => (table.sort, table.is_reversed) = (table.sort + 1, false),
            Action::Reverse => table.is_reversed ^= true,
            _ => self.prompt = Some(Prompt::Filter),
        }
    }

    /// Gives `change` the cursor, the process shown, and whether more of it may come.
    fn in_time<T>(&mut self, change: impl FnOnce(&mut Cursor, &Track, bool) -> T) -> Option<T> {
        let history = self.feed.as_ref()?.history();
        let track = history.track(self.process.as_ref())?;
        (self.process, self.is_placed) = (Some(track.header.clone()), true);
        Some(change(&mut self.cursor, track, history.flow == Flow::Open && !track.has_ended))
    }

    fn jump(&mut self, forward: bool) {
        let found = self.in_time(|cursor, track, _| Some(id_of(&cursor.jump(track, forward)?.id)));
        let Some(id) = found.flatten() else {
            return self.say(format!(
                "no finding begins {} this",
                if forward { "after" } else { "before" }
            ));
        };
        for tab in [Tab::Overview, Tab::Findings] {
            self.tables[tab as usize].go_to(id);
            if self.tab == tab {
                self.page = self.page.map(|_| Page { row: id, scroll: 0 });
            }
        }
    }

    /// The overview then shows the worst of the new moment, whatever was selected.
    fn travel(&mut self, change: impl FnOnce(&mut Cursor, &Track, bool)) {
        self.in_time(change);
        self.tables[Tab::Overview as usize].go_to_top();
    }

    fn save(&mut self, name: &str) {
        let (Some(feed), Some(process)) = (&self.feed, &self.process) else { return };
        self.say(match feed.save(process, self.cursor.held(), name.as_ref()) {
            Ok(true) => format!("saved {name}"),
            Ok(false) => format!("saved {name}; its counts are low, as old detail was thinned"),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                format!("{name} exists; choose another name")
            }
            Err(error) => format!("cannot save {name}: {error}"),
        });
    }

    fn offer_processes(&mut self) {
        let Some(feed) = self.feed.as_ref().filter(|_| self.demo.is_none()) else { return };
        self.page = None;
        self.picker = Some(match feed.target() {
            Target::Process(_) => Picker::searching(watched_processes()),
            _ => Picker::among(
                feed.history().tracks.iter().map(|track| track.header.clone()).collect(),
            ),
        });
    }

    fn pick(&mut self) {
        let Some(picker) = &self.picker else { return };
        match picker.selected().cloned() {
            Some(process) if picker.is_of_machine() => self.open_process(process.pid),
            Some(process) => self.turn_to(Some(process)),
            None => {}
        }
    }

    fn change_demo(&mut self, change: fn(&mut RunningDemo) -> Result<u32>) {
        match self.demo.as_mut().map(change) {
            Some(Ok(pid)) => self.open_process(pid),
            Some(Err(error)) => self.say(error.0),
            None => {}
        }
    }
}

fn suggest_name(cursor: &mut Cursor, track: &Track, _: bool) -> String {
    format!("blockwatch-{}-{:.0}s.jsonl", track.header.pid, cursor.moment(track).at / 1000.0)
}
