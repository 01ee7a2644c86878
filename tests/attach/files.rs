//! Symbols are found wherever the process's files are.

use std::path::Path;

use super::*;

const BINARY: &str = env!("CARGO_BIN_EXE_blockwatch");

/// Files are written by other programs: one that we held open could not be run while another
/// test forks.
fn shell(directory: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script, "sh"]).env("BINARY", BINARY).current_dir(directory);
    command
}

fn prepare(directory: &Path, script: &str) {
    let output = shell(directory, script).output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
}

fn start_carrier(directory: &Path) -> Program {
    start_demo(Command::new(directory.join("shop")), "carrier")
}

#[track_caller]
fn assert_named(program: &Program) {
    assert_at_code(&finding(program, Kind::CarrierDeadlock), "wait_while");
}

#[test]
fn a_binary_that_was_replaced_on_disk_is_still_read() {
    let directory = tempfile::tempdir().unwrap();
    prepare(directory.path(), r#"cp "$BINARY" shop"#);
    let program = start_carrier(directory.path());
    prepare(directory.path(), "rm shop; cp /bin/sh shop");
    assert_named(&program);
}

#[test]
fn without_debug_info_the_function_is_named() {
    let directory = tempfile::tempdir().unwrap();
    prepare(directory.path(), r#"objcopy --strip-debug "$BINARY" shop"#);
    let program = start_carrier(directory.path());
    let site = finding(&program, Kind::CarrierDeadlock).site.unwrap();
    assert!(site.line.is_none() && site.function.unwrap().contains("catalog"));
    assert!(dump_until(&program, |_| true).to_string().contains("debug = \"limited\""));
}

#[test]
fn a_debug_link_is_followed_only_to_the_same_build() {
    for build_id in ["", "--remove-section=.note.gnu.build-id"] {
        let directory = tempfile::tempdir().unwrap();
        let split = format!(
            r#"objcopy --only-keep-debug "$BINARY" shop.debug
            objcopy --strip-all {build_id} --add-gnu-debuglink=shop.debug "$BINARY" shop"#
        );
        prepare(directory.path(), &split);
        let program = start_carrier(directory.path());
        assert_named(&program);

        let other = std::env::current_exe().unwrap();
        prepare(directory.path(), &format!("ln -sf '{}' shop.debug", other.display()));
        let site = finding(&program, Kind::CarrierDeadlock).site.unwrap();
        assert!(site.function.is_none() && site.address.is_some(), "{site}");
        let said = dump_until(&program, |_| true).to_string();
        assert!(said.contains("has no symbols") && said.contains("strip = false"), "{said}");
    }
}

#[test]
fn a_debug_file_is_found_by_build_id_in_another_mount_namespace() {
    let directory = tempfile::tempdir().unwrap();
    let isolated = |script: &str| {
        let unshare = format!(r#"exec unshare --map-root-user --mount sh -ec '{script}' sh "$@""#);
        shell(directory.path(), &unshare)
    };
    if !isolated("mount -t tmpfs none .").output().unwrap().status.success() {
        return eprintln!("skipped: this machine allows no user namespaces");
    }
    // Neither the binary nor its debug file exists outside the namespace.
    let script = r#"mkdir private lib; mount -t tmpfs none private
        objcopy --strip-all "$BINARY" private/shop
        id=$(readelf -n "$BINARY" | sed -n "s|.*Build ID: \(..\)|\1/|p")
        mkdir -p lib/debug/.build-id/${id%/*}
        objcopy --only-keep-debug "$BINARY" lib/debug/.build-id/$id.debug
        if [ -d /usr/lib/debug ]; then mount --bind lib/debug /usr/lib/debug
        else mount -t overlay -o lowerdir=lib:/usr/lib none /usr/lib; fi
        exec private/shop "$@""#;
    assert_named(&start_demo(isolated(script), "carrier"));
}
