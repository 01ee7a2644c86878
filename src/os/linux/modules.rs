//! The executable and libraries mapped into a process, and their unwind tables.
//!
//! All of it is read from the process's memory, so it holds for a binary that has since been
//! replaced on disk or that lives in another mount namespace.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use object::NativeEndian;
use object::elf::{FileHeader64, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use super::Process;

pub(super) struct Module {
    pub path: Arc<str>,
    pub code: Range<u64>,
    /// Where the ELF header is mapped.
    header: u64,
}

/// Where a module's parts are in memory.
#[cfg_attr(target_arch = "aarch64", allow(dead_code, reason = "frame records need no tables"))]
pub(super) struct Layout {
    /// What was added to the addresses in the file.
    pub bias: u64,
    pub eh_frame_hdr: Range<u64>,
    /// Runs on to the end of its segment, because nothing in memory gives its length.
    pub eh_frame: Range<u64>,
}

/// Every mapping of code from a file, and the vDSO, in order of address.
pub(super) fn list(process: &Process) -> Vec<Module> {
    let maps = fs::read(process.path("maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mut header = (0, "");
    let mut modules = Vec::new();
    for (range, executable, offset, path) in maps.lines().filter_map(mapping) {
        // Small files have several mappings at offset 0, of which the header is the first.
        if offset == 0 && header.1 != path {
            header = (range.start, path);
        }
        if executable && header.1 == path {
            modules.push(Module { path: path.into(), code: range, header: header.0 });
        }
    }
    modules
}

fn mapping(line: &str) -> Option<(Range<u64>, bool, u64, &str)> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let executable = fields.next()?.contains('x');
    let offset = hex(fields.next()?)?;
    let path = fields.nth(2)?.trim_start();
    let is_module = path.starts_with('/') || path == "[vdso]";
    is_module.then_some((hex(start)?..hex(end)?, executable, offset, path))
}

impl Module {
    pub fn layout(&self, process: &Process) -> Option<Layout> {
        let mut page = [0; 4096];
        let length = process.read(self.header, &mut page);
        let page = &page[..length];
        let endian = NativeEndian;
        let segments = FileHeader64::<NativeEndian>::parse(page).ok()?;
        let segments = segments.program_headers(endian, page).ok()?;
        let of_type = |wanted| segments.iter().filter(move |s| s.p_type(endian) == wanted);

        let bias = self.header.wrapping_sub(of_type(PT_LOAD).next()?.p_vaddr(endian) & !0xfff);
        let in_memory = |segment: &object::elf::ProgramHeader64<NativeEndian>| {
            let start = bias.wrapping_add(segment.p_vaddr(endian));
            start..start.saturating_add(segment.p_memsz(endian))
        };
        let eh_frame_hdr = of_type(PT_GNU_EH_FRAME).next().map_or(0..0, in_memory);
        // Bytes 4 to 8 of the header point to `.eh_frame`, relative to themselves.
        let distance = process.word(eh_frame_hdr.start).map_or(0, |word| word as i64 >> 32);
        let start = (eh_frame_hdr.start + 4).wrapping_add_signed(distance);
        let segment = of_type(PT_LOAD).map(in_memory).find(|segment| segment.contains(&start));
        Some(Layout { bias, eh_frame_hdr, eh_frame: segment.map_or(0..0, |s| start..s.end) })
    }
}
