//! Names the stacks of another process, from the files that it runs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use addr2line::Loader;

use super::{Names, Program, Symbol};
use crate::snapshot::Stack;

/// Names stacks whose frames give a module and an address in it.
pub(crate) fn name_all<'a>(
    program: &str,
    stacks: impl Iterator<Item = &'a Arc<Stack>>,
) -> Vec<Arc<Stack>> {
    let mut loaders: HashMap<Arc<str>, Option<Loader>> = HashMap::new();
    let mut name = |stack: &Arc<Stack>| {
        let mut names = Names::new(Program::of(Path::new(program)));
        let positions: Vec<u64> = (0..stack.frames.len() as u64).collect();
        for (&position, frame) in positions.iter().zip(&stack.frames) {
            let Some((module, address)) = frame.module.clone().zip(frame.address) else { continue };
            if let Some(loader) =
                loaders.entry(module).or_insert_with_key(|path| Loader::new(&**path).ok())
            {
                names.learn(position, &symbols_at(loader, address));
            }
        }
        Arc::new(names.name(&positions, stack))
    };
    stacks.map(&mut name).collect()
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
