//! `blockwatch tui`: worker saturation and findings, live or replayed.

use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode};
use ratatui::widgets::Paragraph;

use super::demo::Demo;
use super::source::{self, Target};
use super::{Error, Result};
use crate::instrument::lock;
use crate::stream::Sessions;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A process's id, a recording, or - for standard input [default: the watched process]
    target: Option<Target>,
}

pub(super) fn main(arguments: Arguments) -> Result<ExitCode> {
    let first = || source::watched_processes().first().map(|header| Target::Process(header.pid));
    show(&arguments.target.or_else(first).ok_or_else(|| Error("no process is watched".into()))?, "")
}

pub(super) fn show_demo(demo: Demo) -> Result<ExitCode> {
    show(&Target::Process(demo.pid()), &format!("{:?}, fixed: {}\n", demo.scenario, demo.fixed))
}

fn show(target: &Target, title: &str) -> Result<ExitCode> {
    let mut records = target.open(None)?;
    let sessions = Arc::new(Mutex::new(Sessions::default()));
    let fed = sessions.clone();
    std::thread::spawn(move || {
        while let Ok(Some(record)) = records.next() {
            lock(&fed).apply(record);
        }
    });
    let shown = ratatui::run(|terminal| {
        loop {
            let text = format!("{title}{}", lock(&sessions).report());
            terminal.draw(|frame| frame.render_widget(Paragraph::new(text), frame.area()))?;
            if event::poll(Duration::from_millis(200))?
                && matches!(event::read()?, Event::Key(key) if key.code == KeyCode::Char('q'))
            {
                return Ok::<_, std::io::Error>(ExitCode::SUCCESS);
            }
        }
    });
    shown.map_err(Error::while_trying("use the terminal"))
}
