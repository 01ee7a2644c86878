//! Runs small real programs, and asks the real binary about them.
//!
//! A program is a function in the test that is about it. The test's executable is started again
//! to run that function, so that it has a process of its own to hang in.

#![allow(dead_code, reason = "each test file uses a part of this")]

#[cfg(feature = "r2d2")]
pub mod pool;

use std::io::{self, BufRead, BufReader, Write};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use blockwatch::{Finding, Frame, Kind, Report};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

const IN_PROGRAM: &str = "IN_TEST_PROGRAM";
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Polls until `attempt` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(ms(20));
    }
}

/// The binary under test, shielded from the environment of whoever runs the tests.
pub fn blockwatch() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_blockwatch"));
    command.env_remove("GITHUB_ACTIONS").env_remove("NO_COLOR");
    command
}

/// The arguments that make this executable run `program`, and the variable to set for that.
/// In that second process, this runs `program` and exits.
pub fn program_line(program: impl FnOnce()) -> (Vec<String>, (&'static str, &'static str)) {
    if env::var_os(IN_PROGRAM).is_some() {
        program();
        std::process::exit(0);
    }
    let test = thread::current().name().expect("the test's thread is named after it").to_owned();
    let executable = env::current_exe().unwrap().to_str().unwrap().to_owned();
    let options = ["--exact", "--nocapture", "--include-ignored", "--test-threads=1", "--quiet"];
    let line = [executable, test].into_iter().chain(options.map(String::from));
    (line.collect(), (IN_PROGRAM, "1"))
}

/// Runs `program`, and then keeps the process alive until its standard input is closed.
pub fn serve(program: impl FnOnce()) {
    // Named so that it does not count as a thread that could end a deadlock.
    thread::Builder::new().name("blockwatch-cues".into()).spawn(take_cues).unwrap();
    let give_up = || {
        thread::sleep(PATIENCE * 3 / 2);
        std::process::exit(3);
    };
    thread::Builder::new().name("blockwatch-limit".into()).spawn(give_up).unwrap();
    program();
    loop {
        thread::park();
    }
}

pub fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n")
}

pub struct Program {
    sockets: PathBuf,
    child: Child,
    stdout: BufReader<ChildStdout>,
    /// Holds its socket and its standard error, and whatever else a test puts there.
    pub directory: TempDir,
}

impl Program {
    /// Starts `program` in a process that lives on after it returns, until this is dropped.
    pub fn start(program: impl FnOnce()) -> Self {
        Self::start_with(program, |_| {})
    }

    pub fn start_with(program: impl FnOnce(), adjust: impl FnOnce(&mut Command)) -> Self {
        let (line, (name, value)) = program_line(|| serve(program));
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).env(name, value);
        adjust(&mut command);
        Self::spawn(command)
    }

    pub fn spawn(mut command: Command) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let chosen = command.get_envs().find(|(name, _)| *name == "BLOCKWATCH_DIR");
        let sockets = chosen
            .and_then(|(_, path)| path)
            .map_or_else(|| directory.path().join("sockets"), PathBuf::from);
        command.env("BLOCKWATCH_DIR", &sockets);
        let stderr = fs::File::create(directory.path().join("stderr")).unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child, directory, sockets }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.sockets.join(format!("{}.sock", self.pid()))
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap()
    }

    /// The binary, set to find this program.
    pub fn blockwatch(&self) -> Command {
        let mut command = blockwatch();
        command.env("BLOCKWATCH_DIR", &self.sockets);
        command
    }

    pub fn wait_until_watched(&self) {
        eventually("the program's socket", || self.socket().exists().then_some(()));
    }

    /// `blockwatch dump --json`
    pub fn dump(&self) -> Report {
        self.wait_until_watched();
        let output =
            self.blockwatch().args(["dump", &self.pid().to_string(), "--json"]).output().unwrap();
        assert!(output.status.success(), "{}\n{}", text(&output), self.stderr());
        serde_json::from_slice(&output.stdout).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, is_ready: impl Fn(&Report) -> bool) -> Report {
        let began = Instant::now();
        loop {
            let report = self.dump();
            if is_ready(&report) {
                return report;
            }
            assert!(
                began.elapsed() < PATIENCE,
                "gave up waiting, at:\n{report}\n{}",
                self.stderr()
            );
        }
    }

    /// Waits until a finding of `kind` leads.
    #[track_caller]
    pub fn finding(&self, kind: Kind) -> Finding {
        self.finding_where(|finding| finding.kind == kind)
    }

    #[track_caller]
    pub fn finding_where(&self, wanted: impl Fn(&Finding) -> bool) -> Finding {
        let report = self.wait_for(|report| report.findings.iter().any(&wanted));
        report.findings.into_iter().find(wanted).unwrap()
    }

    /// Waits for the program to [`say`] something that starts with `word`, and returns the rest.
    pub fn hear(&mut self, word: &str) -> String {
        self.printed(&format!("said: {word}"))
    }

    /// Waits for a line of its output that starts with `word`, and returns the rest.
    pub fn printed(&mut self, word: &str) -> String {
        let mut lines = (&mut self.stdout).lines().map_while(Result::ok);
        let heard = lines.find_map(|line| Some(line.strip_prefix(word)?.trim().to_owned()));
        heard.unwrap_or_else(|| {
            panic!("the program ended before saying {word:?}:\n{}", self.stderr())
        })
    }

    /// Lets the program past one [`await_cue`].
    pub fn cue(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn signal(&self, name: &str) {
        signal(self.pid(), name);
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Closes its standard input, on which it exits normally.
    pub fn finish(&mut self) -> std::process::ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn signal(pid: u32, name: &str) {
    let sent = Command::new("sh").args(["-c", &format!("kill -s {name} {pid}")]).status();
    assert!(sent.unwrap().success());
}

pub fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

static CUES: (Mutex<u32>, Condvar) = (Mutex::new(0), Condvar::new());

fn take_cues() {
    // Not through `io::stdin`, whose lock one of the programs needs.
    let input = fs::File::open("/dev/stdin").map(|file| Box::new(file) as Box<dyn io::Read>);
    for _ in BufReader::new(input.unwrap_or_else(|_| Box::new(io::stdin()))).lines() {
        *CUES.0.lock().unwrap() += 1;
        CUES.1.notify_all();
    }
    std::process::exit(0);
}

/// In a program: blocks until the test calls [`Program::cue`].
pub fn await_cue() {
    // With a timeout, because a wait without one that no thread can end would be a deadlock.
    *CUES
        .1
        .wait_timeout_while(CUES.0.lock().unwrap(), PATIENCE * 2, |cues| *cues == 0)
        .unwrap()
        .0 -= 1;
}

/// In a program: tells the test something.
pub fn say(line: impl std::fmt::Display) {
    println!("\nsaid: {line}");
}

/// A watched runtime that is never dropped. With no workers, it is a current-thread one.
pub fn runtime(workers: usize) -> &'static Runtime {
    runtime_with(workers, |builder| builder)
}

pub fn runtime_with(
    workers: usize,
    adjust: impl FnOnce(&mut Builder) -> &mut Builder,
) -> &'static Runtime {
    let mut builder =
        if workers == 0 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = adjust(builder.worker_threads(workers.max(1)).enable_all()).build().unwrap();
    runtime.block_on(async { blockwatch::watch() });
    Box::leak(Box::new(runtime))
}

/// This thread's CPU time, which a crowded machine does not inflate.
#[macro_export]
#[collapse_debuginfo(yes)]
macro_rules! cpu_time {
    () => {{
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        #[allow(unsafe_code, reason = "std has no clock of a thread's CPU time")]
        // SAFETY: the call writes one `timespec`, to this local.
        let _ = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }};
}

/// Computes for this much CPU time.
///
/// It calls no function of the tests' own, so that the caller's line is the site of every sample.
#[macro_export]
#[collapse_debuginfo(yes)]
macro_rules! compute {
    ($time:expr) => {{
        let input: Vec<u8> = (0..=255).cycle().take(2048).collect();
        let mut began = None;
        loop {
            let now = $crate::cpu_time!();
            if now - *began.get_or_insert(now) >= $time {
                break;
            }
            std::hint::black_box(miniz_oxide::deflate::compress_to_vec(&input, 9));
        }
    }};
}

/// The line of the caller's file that ends in the comment `// <mark>`.
#[track_caller]
pub fn line_marked(mark: &str) -> u32 {
    line_marked_in(Location::caller().file(), mark)
}

pub fn line_marked_in(file: &str, mark: &str) -> u32 {
    let source = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let comment = format!("// <{mark}>");
    let marked: Vec<u32> = (1..)
        .zip(source.lines())
        .filter(|(_, line)| line.ends_with(&comment))
        .map(|(n, _)| n)
        .collect();
    assert_eq!(marked.len(), 1, "{file} should have one line marked {comment}");
    marked[0]
}

/// Whether `site` is the line of the caller's file that is marked `// <mark>`.
#[track_caller]
pub fn is_at(site: Option<&Frame>, mark: &str) -> bool {
    let (file, line) = (Location::caller().file(), line_marked(mark));
    site.is_some_and(|site| site.line == Some(line) && site.file.as_deref() == Some(file))
}

#[track_caller]
pub fn assert_at(finding: &Finding, mark: &str) {
    assert!(
        is_at(finding.site.as_ref(), mark),
        "expected line {}:\n{finding:#}",
        line_marked(mark)
    );
}

#[track_caller]
pub fn assert_says(finding: &Finding, words: &str) {
    assert!(finding.to_string().contains(words), "expected {words:?} in:\n{finding:#}");
}

/// The host may always take time, so `throttled` is no fault of the program's.
pub fn faults(report: &Report) -> Vec<&Finding> {
    report.findings.iter().filter(|finding| finding.kind != Kind::Throttled).collect()
}

#[track_caller]
pub fn assert_healthy(report: &Report) {
    assert!(faults(report).is_empty(), "expected no finding:\n{report}");
}
