//! Finds the files that hold another process's symbols.
//!
//! The path in its memory map may lead nowhere, or to another file: the process may be in a
//! container, its binary may have been replaced, and its debug info may be kept apart.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ObjectSection, ReadCache};

const DELETED: &str = " (deleted)";
const DEBUG_DIRECTORY: &str = "usr/lib/debug";

pub(crate) struct Files {
    /// The executable's path, as the process knew it.
    pub program: String,
    pid: Option<u32>,
    /// Held open, so that both can still be read after the process has ended.
    executable: Option<File>,
    root: Option<File>,
}

impl Files {
    pub fn on_disk(program: &str) -> Self {
        Self { program: program.into(), pid: None, executable: None, root: None }
    }

    pub fn of_process(pid: u32) -> Self {
        let link = |name| format!("/proc/{pid}/{name}");
        let program = fs::read_link(link("exe")).unwrap_or_default();
        Self {
            program: program.to_string_lossy().trim_end_matches(DELETED).into(),
            pid: Some(pid),
            executable: File::open(link("exe")).ok(),
            root: File::open(link("root")).ok(),
        }
    }

    /// Whether the executable has `text` among its constants.
    pub fn executable_mentions(&self, text: &str) -> bool {
        let search = |elf: &Elf| {
            memchr::memmem::find(elf.section_by_name(".rodata")?.data().ok()?, text.as_bytes())
        };
        self.mapped(&self.program).and_then(|path| with_elf(&path, search)).is_some()
    }

    /// What to do if the executable's frames will have no names.
    pub fn advice(&self) -> Option<String> {
        let path = self.with_symbols(&self.program)?;
        with_elf(&path, |elf| elf.symbol_table().map(drop)).is_none().then(|| {
            let place = match with_elf(&path, by_build_id) {
                Some(file) => format!(", or put its debug file at /{}", file.display()),
                None => String::new(),
            };
            format!(
                "{} has no symbols, so waits cannot be told apart or named; build it with \
                 debug = \"limited\" and strip = false{place}",
                self.program
            )
        })
    }

    pub(super) fn load(&self, module: &str) -> Option<Loader> {
        Loader::new(self.with_symbols(module)?).ok()
    }

    fn with_symbols(&self, module: &str) -> Option<PathBuf> {
        let mapped = self.mapped(module)?;
        // No finding points into libc, and to inflate its debug info takes longer than all else.
        let is_libc = module.rsplit('/').next().is_some_and(|name| name.starts_with("libc.so"));
        let separate = |elf: &Elf| match is_libc || elf.has_debug_symbols() {
            true => None,
            false => self.debug_file(elf, module.trim_end_matches(DELETED).as_ref()),
        };
        with_elf(&mapped, separate).or(Some(mapped))
    }

    /// The very file that the process has mapped as `module`.
    fn mapped(&self, module: &str) -> Option<PathBuf> {
        match &self.executable {
            Some(file) if module.trim_end_matches(DELETED) == self.program => Some(path_of(file)),
            // Only root may follow these links.
            _ if module.ends_with(DELETED) => {
                let links = fs::read_dir(format!("/proc/{}/map_files", self.pid?)).ok()?;
                let mut links = links.flatten().map(|entry| entry.path());
                links.find(|link| fs::read_link(link).is_ok_and(|to| to == Path::new(module)))
            }
            _ => self.in_each_root(module.as_ref()).next(),
        }
    }

    /// The files at `path` as the process sees it, and as we do.
    fn in_each_root(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let theirs = self.root.as_ref().zip(path.strip_prefix("/").ok());
        let theirs = theirs.map(|(root, rest)| path_of(root).join(rest));
        theirs.into_iter().chain([path.to_owned()]).filter(|path| path.is_file())
    }

    /// Looks where gdb does, and takes only a file of the same build.
    fn debug_file(&self, elf: &Elf, module: &Path) -> Option<PathBuf> {
        let (build_id, link) = (elf.build_id().ok()?, elf.gnu_debuglink().ok()?);
        let mut places = Vec::from_iter(by_build_id(elf).map(|file| Path::new("/").join(file)));
        if let Some((name, _)) = link {
            let (name, beside) = (str::from_utf8(name).ok()?, module.parent()?);
            let central = Path::new("/").join(DEBUG_DIRECTORY).join(beside.strip_prefix("/").ok()?);
            places.extend([beside, &beside.join(".debug"), &central].map(|dir| dir.join(name)));
        }
        let is_same_build = |path: &PathBuf| match (build_id, link) {
            (Some(id), _) => with_elf(path, |it| Some(it.build_id().ok()?? == id)) == Some(true),
            (None, link) => {
                let checksum = fs::read(path).map(|bytes| crc32fast::hash(&bytes));
                checksum.ok() == link.map(|(_, expected)| expected)
            }
        };
        places.iter().flat_map(|place| self.in_each_root(place)).find(is_same_build)
    }
}

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

fn with_elf<T>(path: &Path, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    read(&object::File::parse(&ReadCache::new(File::open(path).ok()?)).ok()?)
}

fn by_build_id(elf: &Elf) -> Option<PathBuf> {
    let (first, rest) = elf.build_id().ok()??.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_DIRECTORY}/.build-id/{first:02x}/{rest}.debug").into())
}

/// A path that leads to an open file, whatever has become of its name.
#[cfg(unix)]
fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

#[cfg(not(unix))]
fn path_of(_: &File) -> PathBuf {
    PathBuf::new()
}
