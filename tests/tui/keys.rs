//! Moving in time, in tables and between processes.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;

use blockwatch::cli::Headless;
use blockwatch::{Kind, Report};

use crate::support::blockwatch;
use crate::{LARGE, SMALL, assert_shows, live, streams};

/// The keys that save to `path`. Ctrl-U clears the suggested name.
fn save(path: &Path) -> String {
    format!("w\x15{}\n", path.display())
}

fn recording(path: &Path) -> Headless {
    let mut screen = Headless::showing(path.to_str().unwrap(), File::open(path).unwrap(), SMALL);
    screen.read(usize::MAX);
    screen
}

fn recording_of(stream: &str) -> Headless {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, stream).unwrap();
    recording(file.path())
}

fn report(path: &Path) -> Report {
    serde_json::from_slice(
        &blockwatch().arg("report").arg(path).arg("--json").output().unwrap().stdout,
    )
    .unwrap()
}

#[test]
fn a_pause_holds_the_screen_while_the_stream_goes_on() {
    let mut screen = live(streams::deadlock(), 10, SMALL);
    screen.press(" ");
    screen.read(90);
    assert_shows(&mut screen, &["PAUSED", "NOTHING WAS STUCK", "0:01.0 of 0:10.0", "!LIVE"]);
    screen.press(" ");
    assert_shows(&mut screen, &["● LIVE", "DISPATCHER DEADLOCK", "and counting"]);
}

#[test]
fn time_is_the_same_for_a_process_a_recording_and_a_pipe() {
    let mut pipe = Headless::showing("-", streams::deadlock(), SMALL);
    pipe.read(100);
    for mut screen in
        [live(streams::deadlock(), 100, SMALL), recording_of(&streams::deadlock().text()), pipe]
    {
        screen.press("hh");
        assert_shows(&mut screen, &["0:08.0 of", "DISPATCHER DEADLOCK", "!and counting"]);
        screen.press("Hn");
        assert_shows(&mut screen, &["0:02.0 of", "BLOCKED WORKER", "src/settings.rs:17"]);
        screen.press("n");
        assert_shows(&mut screen, &["0:03.0 of", "BUSY WORKER"]);
        screen.press("LN");
        assert_shows(&mut screen, &["0:06.", "DISPATCHER DEADLOCK"]);
        screen.press("n");
        assert_shows(&mut screen, &["no finding begins after this"]);
    }
}

#[test]
fn a_recording_opens_at_its_worst_moment() {
    let mut screen = recording_of(&streams::cascade().text());
    assert_shows(&mut screen, &["PAUSED", "0:08.0 of 0:10.0", "BLOCKING POOL CASCADE"]);
    screen.press("L");
    assert_shows(&mut screen, &["RECORDED", "over; lasted 4.0 s", "!LIVE"]);
    screen.press(" ");
    assert_shows(&mut screen, &["REPLAY"]);
}

#[test]
fn a_cut_recording_says_so() {
    let stream = streams::deadlock().text();
    let mut screen = recording_of(&stream[..stream.len() - 100]);
    screen.press("2");
    assert_shows(&mut screen, &["dispatcher deadlock", "is cut off after 9.9 s"]);
}

#[test]
fn what_is_saved_ends_at_the_moment_on_screen() {
    let directory = tempfile::tempdir().unwrap();
    let [early, whole] = ["early", "whole"].map(|name| directory.path().join(name));

    let mut screen = live(streams::deadlock(), 100, LARGE);
    screen.press(&save(&whole));
    screen.press(&format!("Hn{}", save(&early)));
    assert_shows(&mut screen, &["saved "]);

    let kinds = |path| report(path).findings.iter().map(|finding| finding.kind).collect::<Vec<_>>();
    assert_eq!(kinds(&early), [Kind::BlockedWorker]);
    assert_eq!(kinds(&whole), [Kind::DispatcherDeadlock, Kind::BlockedWorker, Kind::BusyWorker]);
    assert_eq!(report(&whole).notices, [""; 0]);
    assert_eq!(recording(&whole).text(), recording_of(&streams::deadlock().text()).text());

    screen.press(&save(&whole));
    assert_shows(&mut screen, &["exists; choose another name"]);
    assert_eq!(kinds(&whole).len(), 3);
}

#[test]
fn a_thinned_history_keeps_its_findings_and_saves_their_counts() {
    let ballast = format!("\"calls\":[{}],\"at_ms\"", ["{}"; 2000].join(","));
    let heavy = streams::deadlock().text().replace("\"at_ms\"", &ballast);
    let directory = tempfile::tempdir().unwrap();
    let [early, whole] = ["early", "whole"].map(|name| directory.path().join(name));
    let mut screen = live(Cursor::new(heavy), 100, LARGE);
    screen.press(&save(&whole));
    assert_shows(&mut screen, &["saved ", "!thinned"]);
    assert_eq!(report(&whole).findings.len(), 3);

    screen.press("NN");
    assert_shows(&mut screen, &["0:03.0 of", "BUSY WORKER"]);
    screen.press(&save(&early));
    assert_shows(&mut screen, &["old detail was thinned"]);
}

#[test]
fn tables_sort_and_filter() {
    let mut screen = live(streams::crowd(streams::CROWD_WARM_UP, 100), usize::MAX, SMALL);
    screen.press("4s");
    assert_shows(&mut screen, &["HELD↓", "▶ shard-06"]);
    screen.press("r");
    assert_shows(&mut screen, &["HELD↑", "▶ shard-49"]);
    screen.press("/SHARD-1\n");
    assert_shows(&mut screen, &["matches 10 of 50", "!shard-49"]);
    screen.press("\x1b");
    assert_shows(&mut screen, &["shard-49"]);

    screen.press("5/part_73 get_42\n\n");
    assert_shows(&mut screen, &["→ src/api/part_73.rs:42", "not on this machine"]);
    screen.press("\x1b/zzz\n\n");
    assert_shows(&mut screen, &["matches 0 of 10001"]);
}

#[test]
fn the_selection_stays_with_its_row() {
    let mut screen = live(streams::deadlock(), 40, LARGE);
    screen.press("2j");
    // A snapshot comes between the key and its frame.
    screen.read(1);
    assert_shows(&mut screen, &["▶ ▲ busy worker"]);
    screen.read(59);
    assert_shows(&mut screen, &["dispatcher deadlock", "▶ ▲ busy worker"]);
}

#[test]
fn no_selection_on_the_overview_hides_a_new_error() {
    let mut screen = live(streams::deadlock(), 40, SMALL);
    screen.press("j");
    assert_shows(&mut screen, &["BUSY WORKER", "finding 2 of 2"]);
    screen.read(60);
    assert_shows(&mut screen, &["DISPATCHER DEADLOCK", "finding 1 of 3"]);
}

#[test]
fn of_several_processes_in_a_recording_the_worst_is_shown_first() {
    let mailer = streams::healthy()
        .text()
        .replace("\"pid\":4242", "\"pid\":977")
        .replace("/srv/shop", "/srv/mailer");
    let mut screen = recording_of(&(streams::deadlock().text() + &mailer));
    assert_shows(&mut screen, &["shop pid 4242", "DISPATCHER DEADLOCK"]);
    screen.press("p");
    assert_shows(&mut screen, &["▶      977  mailer", "✖ dispatcher deadlock"]);
    screen.press("\n");
    assert_shows(&mut screen, &["mailer pid 977", "NOTHING WAS STUCK"]);
}

#[test]
fn a_stream_that_has_ended_never_looks_live() {
    let stream = streams::deadlock().text();
    let cut = stream.strip_suffix("{\"end\":{}}\n").unwrap();
    for (target, stream, word) in
        [("4242", &*stream, "EXITED"), ("4242", cut, "GONE"), ("-", cut, "ENDED")]
    {
        let mut screen = Headless::showing(target, Cursor::new(stream.to_owned()), SMALL);
        screen.read(usize::MAX);
        assert_shows(
            &mut screen,
            &[word, "NOT LIVE", "DISPATCHER DEADLOCK", "!● LIVE", "!and counting"],
        );
    }
}
