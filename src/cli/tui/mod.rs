//! `blockwatch tui`: why it is hung, live or replayed.
//!
//! A thread folds the stream into [`history`]. Keys change [`state`]. [`views`] turn both into
//! lines of text with the help of [`widgets`].

mod headless;
mod history;
mod keys;
mod state;
mod terminal;
mod views;
mod widgets;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event};
pub use headless::Headless;
use history::Feed;
use state::App;
use terminal::Terminal;
pub use terminal::with_terminal;

use super::demo::Demo;
use super::source::{self, Target};
use super::{Error, Result};

/// The time between frames when no key is pressed.
const TICK: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A process's id, a recording, or - for standard input [default: the watched process]
    target: Option<Target>,
}

pub(super) fn main(arguments: Arguments) -> Result<ExitCode> {
    if !io::stdout().is_terminal() {
        return Err(Error(
            "the TUI needs a terminal; for text or JSON, use `blockwatch dump PID` or `blockwatch report FILE`".into(),
        ));
    }
    show(match arguments.target {
        Some(target) => App::showing(Feed::open(target)?),
        None => match source::watched_processes() {
            only if only.len() == 1 => App::showing(Feed::open(Target::Process(only[0].pid))?),
            others => App::picking(state::Picker::searching(others)),
        },
    })
}

pub(super) fn show_demo(demo: Demo) -> Result<ExitCode> {
    let mut app = App::showing(Feed::open(Target::Process(demo.pid()))?);
    app.demo = Some(state::RunningDemo::new(demo));
    show(app)
}

fn show(mut app: App) -> Result<ExitCode> {
    app.is_monochrome = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    with_terminal(|terminal| run(&mut app, terminal))
        .map_err(Error::while_trying("use the terminal"))?;
    Ok(ExitCode::SUCCESS)
}

fn run(app: &mut App, terminal: &mut Terminal) -> io::Result<()> {
    while !app.is_done {
        app.tick();
        terminal.draw(|frame| views::draw(app, frame.buffer_mut()))?;
        let next_frame = Instant::now() + TICK;
        while event::poll(next_frame.saturating_duration_since(Instant::now()))? {
            match event::read()? {
                Event::Resize(width, height) => {
                    terminal.resize(ratatui::layout::Rect::new(0, 0, width, height))?;
                    break;
                }
                event if app.handle(&event) || Instant::now() >= next_frame => break,
                _ => {}
            }
        }
    }
    Ok(())
}
