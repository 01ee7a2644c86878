//! Turns a thread's registers and stack memory into the addresses of its frames.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;

use std::collections::HashMap;
use std::sync::Arc;

use super::Process;
use super::modules::{self, Module};
use crate::os::{Registers, StackCopy};

const MAX_FRAMES: usize = 256;

/// How far above the stack pointer a lost frame pointer is looked for.
const MAX_FRAME_BYTES: u64 = 16 * 1024;

/// Holds copies of the unwind tables that it has needed, so drop it when it is not in use.
pub(crate) struct Unwinder {
    code: Code,
    walker: arch::Walker,
}

impl Unwinder {
    pub fn new(process: Process) -> Self {
        let code = Code { process, modules: modules::list(&process), biases: HashMap::new() };
        Self { code, walker: arch::Walker::default() }
    }

    /// Copies the unwind tables that any stack of this process needs: ours and libc's.
    pub fn preload(&mut self) {
        for function in [Self::preload as *const (), libc::nanosleep as *const ()] {
            if let Some(module) = self.code.index_of(function as u64) {
                self.walker.load(&self.code, module);
            }
        }
    }

    /// The frames of a sleeping thread. The caller checks that it did not run meanwhile.
    pub fn unwind(&mut self, registers: Registers) -> Vec<u64> {
        self.unwind_copy(&StackCopy { registers, bytes: Vec::new() })
    }

    /// Innermost first. Each address lies within the instruction that its frame is executing.
    pub fn unwind_copy(&mut self, copy: &StackCopy) -> Vec<u64> {
        let mut stack = StackMemory::new(self.code.process, copy);
        let mut walk = self.walker.walk(&mut self.code, &mut stack, copy.registers);
        if !walk.reached_root && self.code.notice_new_modules() {
            self.walker = arch::Walker::default();
            walk = self.walker.walk(&mut self.code, &mut stack, copy.registers);
        }
        // A return address points past its call, which may be the next line's first instruction.
        walk.frames.iter_mut().skip(1).for_each(|address| *address -= 1);
        walk.frames
    }

    /// The file that holds `address`, and the address that it has in that file.
    pub fn locate(&mut self, address: u64) -> Option<(Arc<str>, u64)> {
        let index = self.code.index_of(address)?;
        let Code { process, modules, biases } = &mut self.code;
        let module = &modules[index];
        let bias = biases.entry(index).or_insert_with(|| Some(module.layout(process)?.bias));
        Some((module.path.clone(), address.wrapping_sub((*bias)?)))
    }
}

struct Walk {
    frames: Vec<u64>,
    reached_root: bool,
}

/// Which addresses are code.
struct Code {
    process: Process,
    modules: Vec<Module>,
    biases: HashMap<usize, Option<u64>>,
}

impl Code {
    fn index_of(&self, address: u64) -> Option<usize> {
        let index = self.modules.partition_point(|module| module.code.end <= address);
        self.modules.get(index)?.code.contains(&address).then_some(index)
    }

    fn notice_new_modules(&mut self) -> bool {
        let now = modules::list(&self.process);
        let changed = !now.iter().map(|m| &m.code).eq(self.modules.iter().map(|m| &m.code));
        if changed {
            self.modules = now;
            self.biases.clear();
        }
        changed
    }
}

/// A stack, read in blocks as the walk needs them.
struct StackMemory<'a> {
    process: Process,
    copy: &'a StackCopy,
    block_start: u64,
    block: Vec<u8>,
}

impl<'a> StackMemory<'a> {
    fn new(process: Process, copy: &'a StackCopy) -> Self {
        Self { process, copy, block_start: 0, block: Vec::new() }
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        let within = |start: u64, bytes: &[u8]| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
        };
        if address < self.copy.registers.sp {
            return None;
        }
        within(self.copy.registers.sp, &self.copy.bytes)
            .or_else(|| within(self.block_start, &self.block))
            .or_else(|| {
                self.block.resize(16 * 1024, 0);
                let length = self.process.read(address, &mut self.block);
                self.block.truncate(length);
                self.block_start = address;
                within(address, &self.block)
            })
    }
}
