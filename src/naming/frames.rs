//! Makes a tidy frame of what debug info says, and decides whose code it is.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use crate::snapshot::{Frame, Origin};

/// What debug info, or the symbol table, says about one frame.
#[derive(Clone, Debug, Default)]
pub(crate) struct Symbol {
    /// Demangled, without a hash.
    pub function: Option<String>,
    pub path: Option<String>,
    pub line: Option<u32>,
}

/// Where the sources of std are, as its debug info gives them.
const STD_ROOTS: [&str; 3] = ["/rustc/", "/rust/deps/", "/rustlib/src/"];
/// Where dependencies are, and how many directories lie between that and a package's own.
const DEPENDENCY_ROOTS: [(&str, usize); 5] = [
    ("/registry/src/", 1),
    ("/git/checkouts/", 0),
    ("/vendor/", 0),
    ("/cargo-vendor-dir/", 0),
    ("/external/", 0),
];
const RUNTIME_CRATES: [&str; 7] = ["std", "core", "alloc", "tokio", "mio", "backtrace", "__rustc"];
/// For a binary without debug info: how the names of common dependencies begin.
const LIBRARY_CRATES: [&str; 24] = [
    "actix",
    "axum",
    "bb8",
    "crossbeam",
    "dashmap",
    "deadpool",
    "diesel",
    "flate2",
    "futures",
    "h2",
    "hashbrown",
    "hyper",
    "lock_api",
    "miniz_oxide",
    "parking_lot",
    "postgres",
    "r2d2",
    "rayon",
    "reqwest",
    "rusqlite",
    "serde",
    "sqlx",
    "tokio_",
    "tower",
];

/// The program whose frames these are.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// The crate that the executable is named after.
    main_crate: String,
}

impl Program {
    pub fn of(executable: &Path) -> Self {
        let stem = executable.file_stem().unwrap_or_default().to_string_lossy();
        // Cargo appends a hash to the names of tests and benchmarks.
        let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
        let name =
            stem.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(&*stem, |(name, _)| name);
        Self { main_crate: name.trim_end_matches(" (deleted)").replace('-', "_") }
    }

    pub fn frame(&self, symbol: &Symbol) -> Frame {
        let function = symbol
            .function
            .as_deref()
            .filter(|name| !name.starts_with('{'))
            .map(without_closures)
            .map(without_brackets);
        let function = function.as_deref();
        let path = symbol.path.as_deref().map(|path| path.replace('\\', "/"));
        let origin = self.origin(function.unwrap_or(""), path.as_deref());
        let (root, file) = match path.as_deref() {
            None => (None, None),
            Some(path) if origin == Origin::User => {
                let (root, file) = split_at_workspace(path);
                (root, Some(file))
            }
            Some(path) => {
                (None, Some(in_dependency(path).or_else(|| in_std(path)).unwrap_or(path)))
            }
        };
        Frame {
            file: file.map(Arc::from),
            line: symbol.line.filter(|&line| line > 0),
            function: function.map(Arc::from),
            origin,
            root: root.map(Arc::from),
            ..Frame::default()
        }
    }

    fn origin(&self, function: &str, path: Option<&str>) -> Origin {
        let package = crate_of(function);
        // The demo stands in for a user's program, though it is compiled into ours.
        let is_demo = function.contains("blockwatch::cli::demo::service")
            || path.is_some_and(|path| path.contains("src/cli/demo/service"));
        let own_sources =
            file!().strip_suffix("naming/frames.rs").filter(|dir| dir.starts_with('/'));
        let is_ours = package == Some("blockwatch")
            || own_sources.zip(path).is_some_and(|(ours, path)| path.starts_with(ours));
        let is_main = package == Some(&self.main_crate);
        match path {
            Some(path) if in_std(path).is_some() => Origin::Runtime,
            _ if is_demo && (is_ours || package.is_none()) => Origin::User,
            _ if is_ours => Origin::Runtime,
            Some(path) => match in_dependency(path) {
                Some(file) if file.starts_with("tokio-1") || file.starts_with("backtrace-0") => {
                    Origin::Runtime
                }
                Some(_) if !is_main => Origin::Library,
                _ if path.ends_with(".rs") => Origin::User,
                _ => Origin::Runtime,
            },
            None => match package {
                _ if is_main => Origin::User,
                Some(name) if LIBRARY_CRATES.iter().any(|known| name.starts_with(known)) => {
                    Origin::Library
                }
                Some(name) if !RUNTIME_CRATES.contains(&name) => Origin::User,
                _ => Origin::Runtime,
            },
        }
    }

    /// Without paths, an unknown crate may be anyone's. It gives way to the executable's own.
    pub fn prefer_own_crate(&self, frames: &mut [Frame]) {
        let is_main =
            |frame: &Frame| frame.function.as_deref().and_then(crate_of) == Some(&self.main_crate);
        if frames.iter().any(|frame| frame.origin == Origin::User && is_main(frame)) {
            for frame in frames
                .iter_mut()
                .filter(|frame| frame.file.is_none() && frame.origin == Origin::User)
            {
                frame.origin = if is_main(frame) { Origin::User } else { Origin::Library };
            }
        }
    }
}

/// The first crate that a function's name mentions. A C function has none.
fn crate_of(function: &str) -> Option<&str> {
    let (before, _) = function.split_once("::")?;
    before.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_').next()
}

/// An async function's body is a closure within it, which says nothing to its author.
fn without_closures(mut function: &str) -> &str {
    while let Some((outer, last)) = function.rsplit_once("::")
        && last.starts_with('{')
        && last.ends_with('}')
    {
        function = outer;
    }
    function
}

/// `<Type>::method`, as the newer symbol mangling has it, reads `Type::method` in the older.
fn without_brackets(function: &str) -> Cow<'_, str> {
    let parts = function.strip_prefix('<').and_then(|rest| rest.rsplit_once(">::"));
    match parts.filter(|(owner, method)| !owner.contains(" as ") && !method.starts_with('<')) {
        Some((owner, method)) => format!("{owner}::{method}").into(),
        None => function.into(),
    }
}

fn in_std(path: &str) -> Option<&str> {
    let is_std = STD_ROOTS.iter().any(|root| path.contains(root)) || path.starts_with("library/");
    is_std.then(|| path.rfind("library/").map_or(path, |start| &path[start..]))
}

/// The path from the dependency's own directory on.
pub(crate) fn in_dependency(path: &str) -> Option<&str> {
    DEPENDENCY_ROOTS
        .iter()
        .find_map(|&(root, between)| path.split_once(root)?.1.splitn(between + 1, '/').last())
}

/// Splits a path into its workspace and the rest, which is the same on every machine.
fn split_at_workspace(path: &str) -> (Option<&str>, &str) {
    let on_disk = Path::new(path).ancestors().skip(1).find(|dir| dir.join("Cargo.lock").is_file());
    let by_convention = || {
        let sources = ["/src/", "/tests/", "/examples/", "/benches/"];
        sources.iter().filter_map(|directory| path.rfind(directory)).max()
    };
    match on_disk.map(|root| root.as_os_str().len()).or_else(by_convention) {
        Some(end) if end > 0 && path[end..].starts_with('/') => {
            (Some(&path[..end]), &path[end + 1..])
        }
        _ => (None, path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(function: &str, path: Option<&str>) -> (Origin, String) {
        let symbol =
            Symbol { function: Some(function.into()), path: path.map(Into::into), line: Some(7) };
        let frame = Program::of(Path::new("/srv/shop-0123456789abcdef")).frame(&symbol);
        (frame.origin, frame.to_string())
    }

    #[test]
    fn frames_are_told_apart_by_path() {
        let deps = "/ci/.cargo/registry/src/index-1949cf";
        let cases = [
            (
                "shop::place::{{closure}}",
                "/ci/shop/src/a.rs".into(),
                Origin::User,
                "src/a.rs:7 in shop::place",
            ),
            (
                "r2d2::get",
                format!("{deps}/r2d2-0.8.1/src/lib.rs"),
                Origin::Library,
                "r2d2-0.8.1/src/lib.rs:7 in r2d2::get",
            ),
            (
                "poll",
                format!("{deps}/tokio-1.55.1/src/a.rs"),
                Origin::Runtime,
                "tokio-1.55.1/src/a.rs:7 in poll",
            ),
            (
                "sleep",
                "/rustc/59807/library/std/src/a.rs".into(),
                Origin::Runtime,
                "library/std/src/a.rs:7 in sleep",
            ),
            // Installed by `cargo install`, and so built where dependencies are.
            (
                "shop::main",
                format!("{deps}/shop-1.0.0/src/main.rs"),
                Origin::User,
                "src/main.rs:7 in shop::main",
            ),
        ];
        for (function, path, origin, shown) in cases {
            assert_eq!(frame(function, Some(&path)), (origin, shown.into()));
        }
    }

    #[test]
    fn without_debug_info_they_are_told_apart_by_crate() {
        assert_eq!(frame("<shop::Db as r2d2::Manage>::connect", None).0, Origin::User);
        assert_eq!(frame("parking_lot_core::park", None).0, Origin::Library);
        assert_eq!(frame("<&std::io::Stdin as std::io::Read>::read", None).0, Origin::Runtime);
        assert_eq!(frame("getaddrinfo", None).0, Origin::Runtime);
    }
}
