//! A sortable, filterable table whose columns are declared as data. Only visible rows are formatted.

use super::text::{Line, Lines, fit, flush_right, gap, join, line, spread};
use super::theme::{ACCENT, BOLD, INVERSE, MUTED};
use crate::cli::tui::state::{Rank, TableState};
use crate::snapshot::Ms;

const MARGIN: usize = 2;

type Show<'a, T> = Box<dyn Fn(&T, usize) -> Line + 'a>;

pub struct Column<'a, T> {
    title: &'static str,
    width: usize,
    /// Its share of the width that is left over.
    stretch: usize,
    is_number: bool,
    shown_from: usize,
    sorts_first: bool,
    show: Show<'a, T>,
    rank: Option<fn(&T) -> Rank<'_>>,
}

impl<'a, T> Column<'a, T> {
    /// `show` is given the row and the column's width.
    pub fn text(title: &'static str, width: usize, show: impl Fn(&T, usize) -> Line + 'a) -> Self {
        Self {
            title,
            width,
            stretch: 0,
            is_number: false,
            shown_from: 0,
            sorts_first: false,
            show: Box::new(show),
            rank: None,
        }
    }

    pub fn number(title: &'static str, width: usize, show: impl Fn(&T) -> Line + 'a) -> Self {
        Self { is_number: true, ..Self::text(title, width, move |row, _| show(row)) }
    }

    pub fn by(self, rank: fn(&T) -> Rank<'_>) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// The table is sorted by this column at first, and not by the leftmost that can sort.
    pub fn first(self) -> Self {
        Self { sorts_first: true, ..self }
    }

    pub fn stretch(self, stretch: usize) -> Self {
        Self { stretch, ..self }
    }

    /// Leaves it out of a table narrower than `width`.
    pub fn from(self, width: usize) -> Self {
        Self { shown_from: width, ..self }
    }
}

pub struct Table<'a, T> {
    pub rows: &'a [T],
    /// The time that the rows are of.
    pub at: Ms,
    pub columns: Vec<Column<'a, T>>,
    pub id: fn(&T) -> u64,
    /// What a filter looks through.
    pub words: fn(&T) -> String,
}

impl<'a, T> Table<'a, T> {
    pub fn selected(&self, state: &TableState) -> Option<&'a T> {
        self.rows.get(*state.order.get(state.selected)?)
    }

    pub fn find(&self, id: u64) -> Option<&'a T> {
        self.rows.iter().find(|row| (self.id)(row) == id)
    }

    /// The titles, and rows up to `height` lines in all.
    pub fn draw(&self, state: &mut TableState, width: usize, height: usize) -> Lines {
        let columns: Vec<_> =
            self.columns.iter().filter(|column| width >= column.shown_from).collect();
        let first = columns.iter().position(|column| column.sorts_first).unwrap_or(0);
        let in_turn = columns[first..].iter().chain(&columns[..first]);
        let sortable: Vec<_> =
            in_turn.filter_map(|column| Some((column.title, column.rank?))).collect();
        let Some(&(sorted, rank)) = sortable.get(state.sort % sortable.len().max(1)) else {
            return Lines::new();
        };
        state.arrange((self.rows, self.at), self.id, rank, self.words);

        let has_footer = state.order.len() >= height || !state.filter.is_empty();
        let room = height.saturating_sub(1 + usize::from(has_footer));
        state.scroll_into(room);
        let spare = width.saturating_sub(columns.iter().map(|column| column.width + MARGIN).sum());
        let shares = columns.iter().map(|column| column.stretch).sum::<usize>().max(1);
        let cells = |lead: Line, cell: &dyn Fn(&Column<T>, usize) -> Line| {
            let placed = columns.iter().flat_map(|column| {
                let width = column.width + spare * column.stretch / shares;
                let place = if column.is_number { flush_right } else { fit };
                [gap(MARGIN), place(cell(column, width), width)]
            });
            join([lead].into_iter().chain(placed.skip(1)))
        };

        let descends = self.rows.first().is_some_and(|row| matches!(rank(row), Rank::Number(_)))
            != state.is_reversed;
        let mut lines = vec![cells(gap(MARGIN), &|column, _| match column.title == sorted {
            true => line(format!("{sorted}{}", if descends { '↓' } else { '↑' }), BOLD),
            false => line(column.title, MUTED),
        })];
        for (place, &index) in state.order.iter().enumerate().skip(state.first_shown).take(room) {
            let lead = if place == state.selected {
                line("▶ ", ACCENT.patch(BOLD))
            } else {
                gap(MARGIN)
            };
            let mut row = cells(lead, &|column, width| (column.show)(&self.rows[index], width));
            if let Some(first) = row.spans.get_mut(1).filter(|_| place == state.selected) {
                first.style = first.style.patch(BOLD);
            }
            lines.push(row);
        }
        lines.extend(has_footer.then(|| self.footer(state, width)));
        lines
    }

    fn footer(&self, state: &TableState, width: usize) -> Line {
        let passing = state.order.len();
        let filter = match state.filter.as_str() {
            "" => Line::default(),
            filter => join([
                gap(MARGIN),
                line(format!(" /{filter} "), INVERSE),
                line(format!(" matches {passing} of {}; Esc clears", self.rows.len()), MUTED),
            ]),
        };
        spread(
            filter,
            line(format!("row {} of {passing}", passing.min(state.selected + 1)), MUTED),
            width,
        )
    }
}
