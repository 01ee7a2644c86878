//! Gives each distinct stack an id, so that it is named and sent only once.

use std::collections::HashMap;
use std::sync::Arc;

use super::episode::Addresses;
use crate::snapshot::{Frame, Stack, StackId};

/// When the table is this full it starts afresh, and stacks seen again get new ids.
pub(crate) const MAX_STACKS: usize = 1024;

pub(crate) struct RawStack {
    pub addresses: Addresses,
    /// One frame for each address.
    pub unnamed: Stack,
}

#[derive(Default)]
pub(crate) struct StackTable {
    ids: HashMap<Addresses, StackId>,
    last_id: StackId,
    new: Vec<(StackId, Addresses)>,
}

impl StackTable {
    pub fn id_of(&mut self, addresses: &Addresses) -> StackId {
        *self.ids.entry(addresses.clone()).or_insert_with(|| {
            self.last_id += 1;
            self.new.push((self.last_id, addresses.clone()));
            self.last_id
        })
    }

    pub fn take_new(
        &mut self,
        mut locate: impl FnMut(u64) -> Option<(Arc<str>, u64)>,
    ) -> Vec<RawStack> {
        if self.ids.len() >= MAX_STACKS {
            self.ids.clear();
        }
        let mut frame = |&address: &u64| match locate(address) {
            Some((module, in_file)) => Frame::unnamed(Some(module), in_file),
            None => Frame::unnamed(None, address),
        };
        let raw = |(id, addresses): (StackId, Addresses)| {
            let frames = addresses.iter().map(&mut frame).collect();
            RawStack { addresses, unnamed: Stack::new(id, false, frames) }
        };
        self.new.drain(..).map(raw).collect()
    }
}
