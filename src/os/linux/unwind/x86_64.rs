//! Walks an x86_64 stack by `.eh_frame`, so that the program needs no frame pointers.
//!
//! Some frames (all of std's) are nonetheless described in terms of `rbp`, which the kernel does
//! not give for a sleeping thread. It is worked out when the walk first needs it.

use std::collections::HashSet;
use std::ops::Range;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder};

use super::{Code, MAX_FRAME_BYTES, MAX_FRAMES, StackMemory, Walk};
use crate::os::Registers;

/// Stands in for `rbp`. It is below any stack, so a rule that uses it fails.
const UNKNOWN: u64 = 8;

const PROLOGUE: [u8; 4] = [0x55, 0x48, 0x89, 0xe5]; // push rbp; mov rbp, rsp

#[derive(Default)]
pub(super) struct Walker {
    unwinder: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
    loaded: HashSet<usize>,
}

impl Walker {
    pub fn walk(&mut self, code: &mut Code, stack: &mut StackMemory, start: Registers) -> Walk {
        let bp = start.frame_pointer.unwrap_or(UNKNOWN);
        let mut walk = Walk { frames: vec![start.pc], reached_root: false };
        let stuck =
            self.extend(code, stack, &mut walk, UnwindRegsX86_64::new(start.pc, start.sp, bp));
        if walk.reached_root || stuck.bp() != UNKNOWN {
            return walk;
        }

        // The prologue gives the frame's size, and so skips the stale frames in its unused slots.
        let size = frame_size(code, stuck.ip()).unwrap_or(0);
        let known = walk.frames.len();
        for offset in (size..size + MAX_FRAME_BYTES).chain(0..size).step_by(8) {
            let bp = stuck.sp() + offset;
            if stack.word(bp + 8).and_then(|address| code.index_of(address)).is_some() {
                self.extend(
                    code,
                    stack,
                    &mut walk,
                    UnwindRegsX86_64::new(stuck.ip(), stuck.sp(), bp),
                );
                if walk.reached_root {
                    break;
                }
                walk.frames.truncate(known);
            }
        }
        walk
    }

    /// Adds frames until the root or a dead end. Returns the registers of the last frame.
    fn extend(
        &mut self,
        code: &Code,
        stack: &mut StackMemory,
        walk: &mut Walk,
        mut registers: UnwindRegsX86_64,
    ) -> UnwindRegsX86_64 {
        while walk.frames.len() < MAX_FRAMES {
            let Some(module) = code.index_of(registers.ip()) else { return registers };
            self.load(code, module);
            let address = match FrameAddress::from_return_address(registers.ip()) {
                Some(address) if walk.frames.len() > 1 => address,
                _ => FrameAddress::from_instruction_pointer(registers.ip()),
            };
            let mut next = registers;
            let mut reads = 0;
            let mut read = |at| {
                reads += 1;
                stack.word(at).ok_or(())
            };
            match self.unwinder.unwind_frame(address, &mut next, &mut self.cache, &mut read) {
                Ok(Some(caller)) if code.index_of(caller).is_some() => walk.frames.push(caller),
                // The root says that it has no caller; a wrong walk merely runs into a zero.
                Ok(None) if reads == 0 && registers.bp() != 0 => break,
                Ok(None) if reads == 0 && self.is_root(address, registers) => break,
                _ => return registers,
            }
            registers = next;
        }
        walk.reached_root = true;
        registers
    }

    fn is_root(&mut self, address: FrameAddress, mut registers: UnwindRegsX86_64) -> bool {
        registers.set_bp(UNKNOWN);
        let step =
            self.unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut |_| Err(()));
        step == Ok(None)
    }

    pub fn load(&mut self, code: &Code, index: usize) {
        if !self.loaded.insert(index) {
            return;
        }
        let module = &code.modules[index];
        let Some(layout) = module.layout(&code.process) else { return };
        let copy = |range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start).min(1 << 28) as usize];
            let length = code.process.read(range.start, &mut bytes);
            bytes.truncate(length);
            (length > 0).then_some(bytes)
        };
        // The tables' pointers are relative, so addresses in memory serve as those in the file.
        let sections = ExplicitModuleSectionInfo {
            base_svma: module.code.start,
            eh_frame_hdr: copy(&layout.eh_frame_hdr),
            eh_frame_hdr_svma: Some(layout.eh_frame_hdr),
            eh_frame: copy(&layout.eh_frame),
            eh_frame_svma: Some(layout.eh_frame),
            ..ExplicitModuleSectionInfo::default()
        };
        let (name, range) = (module.path.to_string(), module.code.clone());
        self.unwinder.add_module(framehop::Module::new(name, range, module.code.start, sections));
    }
}

/// The distance from `rsp` to `rbp` in the function around `pc`, going by the nearest prologue.
fn frame_size(code: &Code, pc: u64) -> Option<u64> {
    let start = pc.saturating_sub(8192).max(code.modules[code.index_of(pc)?].code.start);
    let mut text = vec![0; (pc - start) as usize];
    code.process.read(start, &mut text);
    let prologue = text.windows(PROLOGUE.len()).rposition(|bytes| bytes == PROLOGUE)?;
    Some(reserved_by(&text[prologue + PROLOGUE.len()..]))
}

/// The bytes that the pushes and the `sub rsp` at the start of `text` take from the stack.
fn reserved_by(text: &[u8]) -> u64 {
    match text {
        [0x50..=0x57, rest @ ..] | [0x41, 0x50..=0x57, rest @ ..] => 8 + reserved_by(rest),
        [0x48, 0x83, 0xec, size, ..] => u64::from(*size),
        [0x48, 0x81, 0xec, low, high, 0, 0, ..] => u16::from_le_bytes([*low, *high]).into(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_prologue_gives_the_frame_size() {
        // push r15; push rbx; sub rsp, 0x28
        assert_eq!(super::reserved_by(&[0x41, 0x57, 0x53, 0x48, 0x83, 0xec, 0x28]), 16 + 0x28);
        // sub rsp, 0x1a0
        assert_eq!(super::reserved_by(&[0x48, 0x81, 0xec, 0xa0, 0x01, 0, 0]), 0x1a0);
    }
}
