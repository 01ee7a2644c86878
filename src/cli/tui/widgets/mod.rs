//! The parts that views are made of. Each gives lines of text for a width, so that no size of
//! terminal is a special case.

pub mod chart;
pub mod diagram;
pub mod source;
pub mod stack;
pub mod table;
pub mod text;
pub mod theme;
