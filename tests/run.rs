//! `blockwatch run`: exit statuses, outputs, the configuration file and baselines.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod support;

use std::process::Command;
use std::{env, fs, thread};

use blockwatch::{Kind, Report};
use support::pool::{Database, pool};
use support::*;
use tempfile::TempDir;

/// A directory to run a program in.
struct Project {
    directory: TempDir,
    line: Vec<String>,
    variable: (&'static str, &'static str),
}

impl Project {
    fn new(program: impl FnOnce()) -> Self {
        let (line, variable) = program_line(program);
        Self { directory: tempfile::tempdir().unwrap(), line, variable }
    }

    fn command(&self, options: &str) -> Command {
        let mut command = blockwatch();
        command.current_dir(&self.directory).env(self.variable.0, self.variable.1);
        command.env("BLOCKWATCH_DIR", self.directory.path().join("sockets"));
        command.arg("run").args(options.split_whitespace()).arg("--");
        command
    }

    #[track_caller]
    fn expect(&self, options: &str, status: i32) -> String {
        expect(self.command(options).args(&self.line), status)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.directory.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    fn report(&self) -> Report {
        serde_json::from_str(&self.read("report.json")).unwrap()
    }
}

#[track_caller]
fn expect(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{}", text(&output));
    text(&output)
}

fn load_config() {
    blockwatch::blocking("<config> & \"more\"", || thread::sleep(ms(100))); // <sleep>
}

fn sleeps_and_exits() {
    runtime(0).block_on(async { load_config() });
}

#[test]
fn a_broken_budget_is_status_1_in_every_format() {
    let project = Project::new(sleeps_and_exits);
    let printed =
        project.expect("--max-block 10ms --report report.json --junit junit.xml --github", 1);
    let line = line_marked("sleep");
    assert!(
        printed.contains(&format!("max_block at tests/run.rs:{line} in run::load_config")),
        "{printed}"
    );
    assert!(printed.contains(&format!(
        "\n::error file=tests/run.rs,line={line},title=blockwatch max_block::"
    )));

    let report = project.report();
    assert_at(&report.findings[0], "sleep");
    assert_eq!(report.violations[0].rule, "max_block");

    let junit = project.read("junit.xml");
    assert!(junit.contains("failures=\"1\"") && junit.contains("&lt;config&gt; &amp;"), "{junit}");
    assert!(
        project.expect("--max-block 5s --junit junit.xml", 0).contains("blockwatch: no violations")
    );
    assert!(project.read("junit.xml").contains("failures=\"0\""));
}

#[test]
fn the_commands_own_failure_and_output_come_through() {
    let project = Project::new(|| {
        sleeps_and_exits();
        println!("to stdout");
        eprintln!("to stderr");
        std::process::exit(42);
    });
    let output = project.command("--max-block 10ms").args(&project.line).output().unwrap();
    assert_eq!(output.status.code(), Some(42));
    assert!(String::from_utf8_lossy(&output.stdout).ends_with("to stdout\n"));
    assert!(output.stderr.starts_with(b"to stderr\n"));
}

#[test]
fn a_wrong_call_or_nothing_watched_is_status_2() {
    let project = Project::new(|| ());
    assert!(expect(project.command("").arg("true"), 2).contains("nothing was watched"));
    assert!(
        expect(project.command("").arg("no-such-program"), 2)
            .contains("cannot run no-such-program")
    );
    expect(project.command("").args([env!("CARGO"), "--version"]), 2);
    assert!(project.expect("--max-block fast", 2).contains("\"fast\" is not a duration"));
    assert!(project.expect("--report missing/report.json", 2).contains("no directory missing"));
    assert!(project.expect("--baseline missing.json", 2).contains("--save-baseline"));
}

#[test]
fn every_process_under_the_command_is_followed() {
    let project = Project::new(sleeps_and_exits);
    let thrice = ["sh", "-c", r#""$@" & "$@"; wait; "$@""#, "sh"];
    expect(
        project.command("--report report.json --record all.jsonl").args(thrice).args(&project.line),
        0,
    );
    let report = project.report();
    assert_eq!((report.processes.len(), faults(&report).len()), (3, 3));

    let replayed = blockwatch()
        .current_dir(&project.directory)
        .args(["report", "all.jsonl", "--json"])
        .output();
    assert_eq!(
        serde_json::from_slice::<Report>(&replayed.unwrap().stdout).unwrap().findings,
        report.findings
    );
}

#[test]
fn nothing_is_lost_when_a_process_is_killed_before_naming_its_stacks() {
    let project = Project::new(|| {
        runtime(0).block_on(async {
            load_config();
            signal(std::process::id(), "KILL");
        });
    });
    project.expect("--max-block 10ms --report report.json", 128 + 9);
    let report = project.report();
    assert_at(&report.findings[0], "sleep");
    assert_eq!(
        report.findings[0].site.as_ref().unwrap().function.as_deref(),
        Some("run::load_config")
    );
}

#[test]
fn signals_are_passed_on() {
    let project = Project::new(|| {
        runtime(0).block_on(async {
            let mut terminate =
                tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).unwrap();
            say("ready");
            terminate.recv().await;
            std::process::exit(7);
        });
    });
    let mut command = project.command("");
    command.args(&project.line);
    let mut run = Program::spawn(command);
    run.hear("ready");
    run.signal("TERM");
    assert_eq!(run.finish().code(), Some(7));
}

fn requests(count: usize) {
    let (runtime, pool) = (runtime(2), pool(2, Database::Healthy));
    let request = async move || (pool.get(), tokio::time::sleep(ms(200)).await).1;
    runtime.block_on(async {
        (0..count).map(|_| request()).collect::<tokio::task::JoinSet<_>>().join_all().await
    });
}

#[test]
fn a_deadlocked_command_is_ended_after_saying_why() {
    let project = Project::new(|| requests(8));
    let under_a_shell = ["sh", "-c", r#""$@"; echo went on"#, "sh"];
    // The output is complete only when every process that had it is gone.
    let printed = expect(project.command("").args(under_a_shell).args(&project.line), 1);
    assert!(
        printed.find("error: dispatcher deadlock").unwrap()
            < printed.find("ending the command").unwrap()
    );
    assert!(!printed.contains("went on"));
}

#[test]
fn a_risk_fails_unless_it_is_allowed() {
    let project = Project::new(|| requests(1));
    assert!(project.expect("", 1).contains("this hangs at 4 requests at once"));
    project.write(
        "blockwatch.toml",
        "[[allow]]\nlabel = \"db\"\nreason = \"one request at a time\"\n",
    );
    project.expect("", 0);
}

#[test]
fn a_test_that_expects_its_findings_does_not_fail_the_run() {
    let project = Project::new(|| {
        assert!(
            blockwatch::test().report(async || load_config()).find(Kind::BlockedWorker).is_some()
        )
    });
    project.expect("--max-block 10ms", 0);
}

#[test]
fn allow_rules_match_by_label_function_or_file_and_unused_ones_are_listed() {
    let project = Project::new(sleeps_and_exits);
    let with_rule = |rule: &str, status| {
        // As an editor on Windows may save it.
        let config = format!(
            "\u{feff}[budget]\nmax_block = \"10ms\"\n\n[[allow]]\n{rule}\nreason = \"old\"\n"
        );
        project.write("blockwatch.toml", config.replace('\n', "\r\n"));
        project.expect("", status)
    };
    for rule in [
        r#"label = '<config> & "more"'"#,
        "function = 'run::load_config'",
        "function = 'run::sleeps_and_exits'",
        "file = 'tests/'",
    ] {
        assert!(!with_rule(rule, 0).contains("unused allow rule"));
    }
    for rule in ["function = 'run::load'", "file = 'test'", "label = 'other'\nfile = 'tests'"] {
        assert!(with_rule(rule, 1).contains("unused allow rule"));
    }
}

#[test]
fn an_allowed_call_hides_no_other_in_the_same_poll() {
    let project = Project::new(|| {
        runtime(0).block_on(async {
            blockwatch::blocking("migrate", || thread::sleep(ms(500)));
            thread::sleep(ms(200)); // <beside>
        });
    });
    project.write("blockwatch.toml", "[[allow]]\nlabel = 'migrate'\nreason = 'runs once'\n");
    project.expect("--max-block 50ms --report report.json", 1);
    let report = project.report();
    let [violation] = &report.violations[..] else { panic!("{report}") };
    assert!(is_at(violation.site.as_ref(), "beside"), "{report}");
}

#[test]
fn a_mistake_in_the_configuration_is_named() {
    let project = Project::new(|| panic!("it should not get to run"));
    let mistakes = [
        ("[budget]\nmax_blok = \"10ms\"", "max_blok"),
        ("[budget]\nmax_block = \"10 mz\"", "\"10 mz\" is not a duration"),
        ("[budget]\nmax_block = 10", "a duration in quotes"),
        ("max_block = \"10ms\"", "expected one of `baseline`, `budget`, `allow`"),
        ("[[allow]]\nlabel = \"x\"", "missing field `reason`"),
        ("[[allow]]\nreason = \"x\"", "needs a `label`"),
    ];
    for (config, words) in mistakes {
        project.write("blockwatch.toml", config);
        let printed = project.expect("", 2);
        assert!(
            printed.contains(words)
                && printed.contains("blockwatch.toml")
                && printed.contains("line "),
            "{printed}"
        );
    }
}

#[test]
fn a_baseline_fails_only_what_is_new_or_worse() {
    let project = Project::new(|| match env::var("VERSION").as_deref() {
        Ok("moved") => {
            runtime(0).block_on(async { blockwatch::blocking("old", || thread::sleep(ms(100))) });
        }
        Ok("worse") => {
            runtime(0).block_on(async { blockwatch::blocking("old", || thread::sleep(ms(900))) })
        }
        Ok("new") => sleeps_and_exits(),
        _ => runtime(0).block_on(async { blockwatch::blocking("old", || thread::sleep(ms(200))) }),
    });
    project.write("blockwatch.toml", "baseline = \"known.json\"\n[budget]\nmax_block = \"10ms\"\n");
    assert!(project.expect("--save-baseline known.json", 0).contains("saved 1 known case"));
    let version =
        |name, status| expect(project.command("").args(&project.line).env("VERSION", name), status);
    version("moved", 0);
    assert!(version("worse", 1).contains("worse than the baseline"));
    assert!(version("new", 1).contains("load_config"));
}

#[test]
fn the_portable_path_judges_wrapped_code_with_its_stack() {
    let project = Project::new(sleeps_and_exits);
    let mut command = project.command("--max-block 10ms --report report.json");
    expect(command.args(&project.line).env("BLOCKWATCH_PORTABLE", "1"), 1);
    let report = project.report();
    assert_at(&report.findings[0], "sleep");
    assert_eq!(
        report.findings[0].callers[0].site.function.as_deref(),
        Some("run::sleeps_and_exits")
    );
}
