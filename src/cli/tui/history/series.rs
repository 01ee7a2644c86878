//! Entries in order of time, within a budget of bytes: the older they are, the sparser.

use crate::snapshot::Ms;

pub trait Entry {
    fn at(&self) -> Ms;
    /// About how much memory it keeps alive.
    fn bytes(&self) -> usize;
    /// Makes this stand for `later` as well.
    fn absorb(&mut self, later: Self);
}

pub struct Series<T> {
    entries: Vec<T>,
    bytes: usize,
    pub is_thinned: bool,
}

impl<T> Default for Series<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), bytes: 0, is_thinned: false }
    }
}

impl<T: Entry> Series<T> {
    /// `entry` is no older than the last, and replaces it if they are of the same time.
    pub fn push(&mut self, entry: T, budget: usize) {
        if let Some(replaced) = self.entries.pop_if(|last| last.at() >= entry.at()) {
            self.bytes -= replaced.bytes();
        }
        self.bytes += entry.bytes();
        self.entries.push(entry);
        self.fit(budget);
    }

    /// Like `push`, but keeps one entry for each stretch of `grain`.
    pub fn push_coarsely(&mut self, mut entry: T, grain: Ms, budget: usize) {
        let place = |entry: &T| (entry.at() / grain).ceil();
        if let Some(mut last) = self.entries.pop_if(|last| place(last) == place(&entry)) {
            self.bytes -= last.bytes();
            last.absorb(entry);
            entry = last;
        }
        self.push(entry, budget);
    }

    pub fn fit(&mut self, budget: usize) {
        if self.bytes <= budget {
            return;
        }
        let mut detail = self.entries.len() as f64;
        // Going well under the budget keeps thinning rare.
        while self.bytes > budget / 4 * 3 && self.entries.len() > 2 && detail > 1e-9 {
            self.thin(detail);
            detail *= 0.75;
        }
    }

    /// Leaves one entry in each stretch of about `age / detail`. Stretches are powers of two, so
    /// that those of one round fall inside those of the next.
    fn thin(&mut self, detail: f64) {
        let now = self.entries.last().map_or(0.0, T::at);
        let mut kept: Vec<T> = Vec::with_capacity(self.entries.len());
        for entry in self.entries.drain(..) {
            let stretch = ((now - entry.at()) / detail).log2().floor().exp2();
            let place = |entry: &T| (entry.at() / stretch).floor();
            match kept.last_mut() {
                Some(last) if stretch > 0.0 && place(last) == place(&entry) => last.absorb(entry),
                _ => kept.push(entry),
            }
        }
        self.bytes = kept.iter().map(T::bytes).sum();
        self.entries = kept;
        self.is_thinned = true;
    }

    pub fn all(&self) -> &[T] {
        &self.entries
    }

    pub fn up_to(&self, at: Ms) -> &[T] {
        &self.entries[..self.entries.partition_point(|entry| entry.at() <= at)]
    }

    pub fn after(&self, at: Ms) -> &[T] {
        &self.entries[self.up_to(at).len()..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A time and a value, of which the higher survives.
    impl Entry for (Ms, u32) {
        fn at(&self) -> Ms {
            self.0
        }
        fn bytes(&self) -> usize {
            1
        }
        fn absorb(&mut self, later: Self) {
            if later.1 >= self.1 {
                *self = later;
            }
        }
    }

    #[test]
    fn a_long_history_keeps_its_size_its_worst_moment_and_its_last_seconds() {
        let mut series = Series::default();
        for tick in 0..100_000 {
            series.push((f64::from(tick) * 100.0, u32::from(tick == 1234)), 1000);
            assert!(series.all().len() <= 1000);
        }
        assert!(series.all().contains(&(123_400.0, 1)));
        assert_eq!(series.after(9_999_900.0 - 3000.0).len(), 30);
        let gaps = series.all().windows(2).map(|pair| pair[1].0 - pair[0].0);
        assert!(gaps.fold(0.0, Ms::max) < 500_000.0, "no part is lost altogether");
    }
}
