//! Takes the terminal, and gives it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::{panic, process};

use crossterm::event::{DisableMouseCapture, EnableMouseCapture};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;

pub type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// Runs `show` with the terminal taken.
pub fn with_terminal<T>(show: impl FnOnce(&mut Terminal) -> io::Result<T>) -> io::Result<T> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        leave();
        report(panic);
        // Or another thread would go on drawing.
        process::exit(101);
    }));
    #[cfg(unix)]
    leave_on_signals()?;
    let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
    let shown = enter().and_then(|()| show(&mut Terminal::new(backend)?));
    leave();
    shown
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture, cursor::Hide)
}

/// A terminal that has gone away cannot be restored, and need not be.
fn leave() {
    let _ = execute!(io::stdout(), DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
    let _ = terminal::disable_raw_mode();
}

#[cfg(unix)]
fn leave_on_signals() -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
    use signal_hook::low_level::{emulate_default_handler, raise};

    let mut signals =
        signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            if signal != SIGTSTP {
                // A terminal that takes no output must not keep the program alive.
                std::thread::spawn(move || {
                    std::thread::sleep(std::time::Duration::from_secs(5));
                    emulate_default_handler(signal)
                });
            }
            let _no_drawing = io::stdout().lock();
            leave();
            let _ = emulate_default_handler(signal);
            // It was only stopped. A resize is what has everything drawn again.
            let _ = enter();
            let _ = raise(SIGWINCH);
        }
    });
    Ok(())
}

/// Ctrl-Z, which raw mode turns into a mere key.
pub fn suspend() {
    #[cfg(unix)]
    let _ = signal_hook::low_level::raise(signal_hook::consts::SIGTSTP);
}
