//! Copies of memory, and the search for the field that behaves as expected across several.

use crate::os::Process;

/// `*(*(root + pointer) + field)`: a field of something that the root points to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Path {
    pub pointer: u64,
    pub field: u64,
}

impl Path {
    pub fn follow(&self, process: &Process, root: u64) -> Option<u64> {
        process.word(process.word(root + self.pointer)?.wrapping_add(self.field))
    }
}

#[derive(Clone, Default)]
pub(super) struct Bytes(Vec<u8>);

impl Bytes {
    pub fn copy(process: &Process, address: u64, length: usize) -> Self {
        let mut bytes = vec![0; length];
        let read = process.read(address, &mut bytes);
        bytes.truncate(read);
        Self(bytes)
    }

    pub fn offsets(&self, alignment: usize) -> impl Iterator<Item = u64> + use<> {
        (0..self.0.len() as u64).step_by(alignment)
    }

    /// The unsigned integer of `width` bytes at `offset`.
    pub fn at(&self, offset: u64, width: usize) -> Option<u64> {
        let mut word = [0; 8];
        word[..width].copy_from_slice(self.0.get(offset as usize..)?.get(..width)?);
        Some(u64::from_le_bytes(word))
    }
}

/// A structure, and the start of whatever each of its words points to.
#[derive(Clone, Default)]
pub(super) struct Image {
    pub root: Bytes,
    targets: Vec<Bytes>,
}

impl Image {
    pub fn copy(process: &Process, address: u64, (length, target_length): (usize, usize)) -> Self {
        let root = Bytes::copy(process, address, length);
        let target = |offset| match root.at(offset, 8) {
            Some(pointer) if pointer > 0xffff && pointer % 8 == 0 => {
                Bytes::copy(process, pointer, target_length)
            }
            _ => Bytes::default(),
        };
        Self { targets: root.offsets(8).map(target).collect(), root }
    }

    pub fn at(&self, path: Path, width: usize) -> Option<u64> {
        self.targets.get(path.pointer as usize / 8)?.at(path.field, width)
    }
}

/// The paths whose values of `width` bytes, one from each image, satisfy `expected`.
///
/// The copies run past the ends of the structures, into unrelated memory. A structure's own field
/// comes before its neighbour's, so the paths come with the smallest offsets first.
pub(super) fn find(
    images: &[&Image],
    width: usize,
    expected: impl Fn(&[u64]) -> bool,
) -> std::vec::IntoIter<Path> {
    let targets = images.first().map_or(&[][..], |image| &image.targets);
    let mut values = Vec::new();
    let mut found: Vec<Path> = (0..)
        .step_by(8)
        .zip(targets)
        .flat_map(|(pointer, target)| {
            target.offsets(width).map(move |field| Path { pointer, field })
        })
        .filter(|&path| {
            values.clear();
            values.extend(images.iter().map_while(|image| image.at(path, width)));
            values.len() == images.len() && expected(&values)
        })
        .collect();
    found.sort_by_key(|path| (path.field, path.pointer));
    found.into_iter()
}
