//! Names the stacks of another process, from the files that it runs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use addr2line::Loader;

use super::files::Files;
use super::{Names, Program, Symbol};
use crate::snapshot::{Frame, Stack};

/// Names stacks whose frames give a module and an address in it.
pub(crate) struct Namer {
    files: Files,
    /// A module's position here makes its addresses differ from those of the others.
    modules: HashMap<Arc<str>, (u64, Option<Loader>)>,
    names: Names,
}

impl Namer {
    pub fn new(files: Files) -> Self {
        let names = Names::new(Program::of(Path::new(&files.program)));
        Self { files, modules: HashMap::new(), names }
    }

    /// The frames up to the start of the task.
    pub fn name(&mut self, unnamed: &Stack) -> Stack {
        let keys = self.learn(unnamed);
        self.names.name(&keys, unnamed)
    }

    pub fn all_frames(&mut self, unnamed: &Stack) -> Vec<Frame> {
        let keys = self.learn(unnamed);
        self.names.all_frames(&keys, unnamed)
    }

    fn learn(&mut self, unnamed: &Stack) -> Vec<u64> {
        self.names.forget_if_full();
        let key_of = |frame: &Frame| {
            let Some((module, address)) = frame.module.clone().zip(frame.address) else { return 0 };
            let next = self.modules.len() as u64 + 1;
            let (position, loader) =
                self.modules.entry(module).or_insert_with_key(|path| (next, self.files.load(path)));
            let key = *position << 48 ^ address;
            if let Some(loader) = loader.as_ref().filter(|_| !self.names.knows(key)) {
                self.names.learn(key, &symbols_at(loader, address));
            }
            key
        };
        unnamed.frames.iter().map(key_of).collect()
    }
}

/// Names the stacks of a process that has ended.
pub(crate) fn name_all<'a>(
    program: &str,
    stacks: impl Iterator<Item = &'a Arc<Stack>>,
) -> Vec<Arc<Stack>> {
    let mut namer = Namer::new(Files::on_disk(program));
    stacks.map(|stack| Arc::new(namer.name(stack))).collect()
}

fn symbols_at(loader: &Loader, address: u64) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    if let Ok(mut frames) = loader.find_frames(address) {
        while let Ok(Some(frame)) = frames.next() {
            symbols.push(Symbol {
                function: frame
                    .function
                    .and_then(|function| Some(function.demangle().ok()?.into_owned())),
                path: frame.location.as_ref().and_then(|location| location.file).map(Into::into),
                line: frame.location.and_then(|location| location.line),
            });
        }
    }
    // The symbol table has the outermost function's full name even where debug info does not.
    if let Some(name) = loader.find_symbol(address) {
        let function = Some(addr2line::demangle_auto(name.into(), None).into_owned());
        let outermost = symbols.pop().unwrap_or_default();
        symbols.push(Symbol { function, ..outermost });
    }
    symbols
}
