//! A table's order, filter and selection.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::snapshot::{Frame, Ms};

/// What tells a row from the others, wherever it moves.
pub fn id_of(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// What a cell sorts by: numbers from the greatest, names from A and then by line or index.
pub enum Rank<'a> {
    Number(f64),
    Name(&'a str, u32),
}

impl<'a> Rank<'a> {
    pub fn of_site(site: Option<&'a Frame>) -> Self {
        let name = site.and_then(|site| site.file.as_deref().or(site.function.as_deref()));
        Self::Name(name.unwrap_or("~"), site.and_then(|site| site.line).unwrap_or(0))
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(one), Self::Number(two)) => two.total_cmp(one),
            (Self::Name(one, first), Self::Name(two, second)) => (one, first).cmp(&(two, second)),
            _ => Ordering::Equal,
        }
    }
}

#[derive(Default)]
pub struct TableState {
    /// Presses of the sort key: which of the sortable columns decides.
    pub sort: usize,
    pub is_reversed: bool,
    pub filter: String,
    /// The indexes of the rows that pass the filter, in order.
    pub order: Vec<usize>,
    /// A place in `order`.
    pub selected: usize,
    pub first_shown: usize,
    /// The id of the selected row.
    pub selected_id: Option<u64>,
    /// The selection follows its row once the user has moved it, and until then stays on top.
    is_following: bool,
    alarm: Option<u64>,
    /// What `order` was made from, since sorting thousands of rows is too much for every frame.
    made_from: Option<(Ms, usize, usize, bool, String)>,
}

impl TableState {
    pub fn step(&mut self, by: isize) {
        self.selected =
            self.selected.saturating_add_signed(by).min(self.order.len().saturating_sub(1));
        // Or fresh rows would bring the selection back to the row that it has left.
        (self.selected_id, self.is_following) = (None, self.selected > 0);
    }

    pub fn go_to_top(&mut self) {
        (self.selected, self.is_following) = (0, false);
    }

    pub fn go_to(&mut self, id: u64) {
        (self.selected_id, self.is_following, self.made_from) = (Some(id), true, None);
    }

    /// Goes to the top when a new `alarm` is there, so that no selection hides it.
    pub fn heed(&mut self, alarm: Option<u64>) {
        if std::mem::replace(&mut self.alarm, alarm) != alarm && alarm.is_some() {
            self.go_to_top();
        }
    }

    /// Brings the order up to date with `rows`, which are as of the time `at`.
    pub fn arrange<'a, T>(
        &mut self,
        (rows, at): (&'a [T], Ms),
        id: impl Fn(&T) -> u64,
        rank: impl Fn(&'a T) -> Rank<'a>,
        words: impl Fn(&T) -> String,
    ) {
        let wanted = Some((at, rows.len(), self.sort, self.is_reversed, self.filter.clone()));
        if self.made_from != wanted {
            self.made_from = wanted;
            let filter = self.filter.to_lowercase();
            let parts: Vec<_> = filter.split_whitespace().collect();
            let passes = |row: &T| {
                let mut words = words(row);
                match filter.is_ascii() {
                    true => words.make_ascii_lowercase(),
                    false => words = words.to_lowercase(),
                }
                parts.iter().all(|part| words.contains(part))
            };
            let passing =
                rows.iter().enumerate().filter(|(_, row)| filter.is_empty() || passes(row));
            let mut ranked: Vec<_> = passing.map(|(index, row)| (rank(row), index)).collect();
            ranked.sort_by(|one, two| one.0.compare(&two.0));
            self.order = ranked.into_iter().map(|(_, index)| index).collect();
            if self.is_reversed {
                self.order.reverse();
            }
            if self.is_following {
                let found =
                    self.order.iter().position(|&index| Some(id(&rows[index])) == self.selected_id);
                self.selected = found.unwrap_or(self.selected);
            }
        }
        self.selected = self.selected.min(self.order.len().saturating_sub(1));
        self.selected_id = self.order.get(self.selected).map(|&index| id(&rows[index]));
    }

    /// Scrolls no further than it takes to show the selection in `height` rows.
    pub fn scroll_into(&mut self, height: usize) {
        let lowest = (self.selected + 1).saturating_sub(height.max(1));
        let last_page = self.order.len().saturating_sub(height);
        self.first_shown = self.first_shown.min(last_page).clamp(lowest, self.selected);
    }
}
