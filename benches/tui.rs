//! What the TUI costs with 256 workers, 50 pools and 10,000 sites, on a 200x60 screen.
//!
//! `cargo bench --bench tui [-- frames|live|day]`

#[path = "../tests/tui/streams.rs"]
mod streams;
#[path = "../tests/support/mod.rs"]
mod support;

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("this benchmark reads /proc, so it needs Linux");
}

#[cfg(target_os = "linux")]
fn main() {
    let chosen = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let parts: [(&str, fn()); 3] =
        [("day", linux::day), ("frames", linux::frames), ("live", linux::live)];
    for (_, run) in
        parts.iter().filter(|(name, _)| chosen.as_deref().is_none_or(|chosen| chosen == *name))
    {
        run();
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, Write};
    use std::process::Command;
    use std::time::{Duration, Instant};
    use std::{fs, thread};

    use blockwatch::cli::Headless;
    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use crate::cpu_time;
    use crate::streams::{self, CROWD_WARM_UP, Stream};

    const SIZE: (u16, u16) = (200, 60);

    /// CPU time from the state to the escape sequences, with a new snapshot before each frame.
    pub fn frames() {
        let mut screen = Headless::showing("1", streams::crowd(10_000, 100), SIZE);
        screen.read(3000);
        println!("\nframe, after 5 minutes      median       p99");
        for (view, keys) in [
            ("overview", "1"),
            ("a finding", "\n"),
            ("findings", "2"),
            ("workers", "3"),
            ("pools", "4"),
            ("sites", "5"),
            ("sites, filtered", "/part_7\n"),
        ] {
            screen.press(keys);
            let frame = |_| {
                screen.read(1);
                let began = cpu_time!();
                screen.draw();
                cpu_time!() - began
            };
            print_times(view, (0..200).map(frame).collect());
        }
        for (what, keys) in [("sorting the sites", "s"), ("typing in their filter", "/p\x1b")] {
            screen.press("\x1b");
            screen.press("5");
            let frame = |_| {
                let (keys, undo) = keys.split_at(keys.len().min(2));
                screen.press(keys);
                let began = cpu_time!();
                screen.draw();
                let took = cpu_time!() - began;
                screen.press(undo);
                took
            };
            print_times(what, (0..200).map(frame).collect());
        }
    }

    fn print_times(what: &str, mut times: Vec<Duration>) {
        times.sort();
        let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100 - 1]);
        println!("{what:<24}{median:>10.2?}{p99:>10.2?}");
    }

    /// The real binary in a terminal, fed ten snapshots a second.
    pub fn live() {
        println!("\nlive                        share of a core");
        for (what, stream, warm_up) in [
            ("4 workers, deadlocked", streams::deadlock(), 5),
            ("the crowd", streams::crowd(450, 100), CROWD_WARM_UP + 50),
        ] {
            println!("{what:<28}{:.2}%", share_of_core(stream, warm_up) * 100.0);
        }
    }

    fn share_of_core(mut stream: Stream, warm_up: u64) -> f64 {
        let directory = tempfile::tempdir().unwrap();
        let pipe = directory.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let terminal = native_pty_system()
            .openpty(PtySize { cols: SIZE.0, rows: SIZE.1, ..PtySize::default() })
            .unwrap();
        let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_blockwatch"));
        command.args(["tui".as_ref(), pipe.as_os_str()]);
        let mut child = terminal.slave.spawn_command(command).unwrap();
        let mut output = terminal.master.try_clone_reader().unwrap();
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));

        let mut pipe = fs::File::options().write(true).open(pipe).unwrap();
        let mut steps = std::iter::from_fn(|| stream.step()).collect::<Vec<_>>();
        // Its end would end the thread whose time is to be read.
        steps.pop();
        let (first, timed) = steps.split_at(warm_up as usize);
        pipe.write_all(&first.concat()).unwrap();
        thread::sleep(Duration::from_secs(1));
        let pid = child.process_id().unwrap();
        let (began, before) = (Instant::now(), process_time(pid));
        for (index, step) in (1..).zip(timed) {
            pipe.write_all(step).unwrap();
            thread::sleep((Duration::from_millis(100) * index).saturating_sub(began.elapsed()));
        }
        let share = (process_time(pid) - before).div_duration_f64(began.elapsed());
        child.kill().unwrap();
        child.wait().unwrap();
        share
    }

    fn process_time(pid: u32) -> Duration {
        let of_thread = |thread: io::Result<fs::DirEntry>| {
            let figures = fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
            Duration::from_nanos(figures.split(' ').next().unwrap().parse().unwrap())
        };
        fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(of_thread).sum()
    }

    /// A snapshot a second, as a process records itself.
    pub fn day() {
        const HOUR: u64 = 3600;
        let mut screen = Headless::showing("1", streams::crowd(24 * HOUR, 1000), SIZE);
        println!("\nreplayed   resident memory");
        for hour in 1..=24 {
            screen.read(HOUR as usize);
            screen.draw();
            if hour == 1 || hour % 3 == 0 {
                let status = fs::read_to_string("/proc/self/status").unwrap();
                let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
                let kib: u64 = resident.trim_end_matches("kB").trim().parse().unwrap();
                println!("{hour:>6} h   {} MiB", kib >> 10);
            }
        }
    }
}
