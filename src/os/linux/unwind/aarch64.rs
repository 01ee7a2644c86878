//! Walks an aarch64 stack along its chain of frame records, which the ABI has Rust and libc keep.
//!
//! The kernel does not give a sleeping thread's frame pointer, so the first record is searched for.

use super::{Code, MAX_FRAME_BYTES, MAX_FRAMES, StackMemory, Walk};
use crate::os::Registers;

/// Pointer authentication signs return addresses in the bits above these.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

#[derive(Default)]
pub(super) struct Walker {}

impl Walker {
    /// Frame records need no tables.
    pub fn load(&mut self, _code: &Code, _module: usize) {}

    pub fn walk(&mut self, code: &mut Code, stack: &mut StackMemory, start: Registers) -> Walk {
        let mut from = |record| follow(code, stack, start.pc, record);
        match start.frame_pointer {
            Some(record) => from(record),
            None => (start.sp..start.sp + MAX_FRAME_BYTES)
                .step_by(8)
                .map(from)
                // A thread's root is under more frames than this; a stray pair of words is not.
                .find(|walk| walk.reached_root && walk.frames.len() > 4)
                .unwrap_or(Walk { frames: vec![start.pc], reached_root: false }),
        }
    }
}

fn follow(code: &Code, stack: &mut StackMemory, pc: u64, mut record: u64) -> Walk {
    let mut frames = vec![pc];
    while record != 0 && frames.len() < MAX_FRAMES {
        let caller = stack.word(record.wrapping_add(8)).map(|address| address & ADDRESS_BITS);
        match (stack.word(record), caller) {
            (Some(next), Some(caller))
                if (next == 0 || next > record) && code.index_of(caller).is_some() =>
            {
                frames.push(caller);
                record = next;
            }
            _ => return Walk { frames, reached_root: false },
        }
    }
    Walk { frames, reached_root: true }
}
