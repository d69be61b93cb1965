//! Lines and tables for a terminal. No text that passes through here can steer it.

use std::fmt;

use crate::telemetry::takes_colour;

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Wary = 33,
    Command = 36,
}

pub struct Cell {
    text: String,
    tone: Tone,
}

impl Tone {
    pub fn of(self, text: impl ToString) -> Cell {
        // `escape_debug` knows every character that is not printable, such as those that turn text around.
        let shown = |character: char| match character {
            '\\' | '\'' | '"' => character.to_string(),
            _ => character.escape_debug().to_string(),
        };
        Cell { text: text.to_string().chars().map(shown).collect(), tone: self }
    }
}

pub struct Page<'a, 'f> {
    out: &'a mut fmt::Formatter<'f>,
    has_colour: bool,
}

impl<'a, 'f> Page<'a, 'f> {
    pub fn new(out: &'a mut fmt::Formatter<'f>) -> Self {
        Self { out, has_colour: takes_colour(&std::io::stdout()) }
    }

    pub fn line(&mut self, cells: &[Cell]) -> fmt::Result {
        self.row(cells, &[])
    }

    /// After a blank line. With no rows it is left out.
    pub fn table<const N: usize>(
        &mut self,
        heads: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> fmt::Result {
        let rows = Vec::from_iter([heads.map(|head| Tone::Faint.of(head))].into_iter().chain(rows));
        if rows.len() == 1 {
            return Ok(());
        }
        self.line(&[])?;
        self.columns(&rows)
    }

    pub fn columns<const N: usize>(&mut self, rows: &[[Cell; N]]) -> fmt::Result {
        let width = |column: usize| rows.iter().map(|row| row[column].text.chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        rows.iter().try_for_each(|row| self.row(row, &widths))
    }

    fn row(&mut self, cells: &[Cell], widths: &[usize]) -> fmt::Result {
        let mut gap = 0;
        for (column, Cell { text, tone }) in cells.iter().enumerate() {
            if !text.is_empty() {
                write!(self.out, "{:1$}", "", std::mem::take(&mut gap))?;
                match self.has_colour && *tone != Tone::Plain {
                    true => write!(self.out, "\x1b[{}m{text}\x1b[0m", *tone as u8)?,
                    false => self.out.write_str(text)?,
                }
            }
            gap += widths.get(column).unwrap_or(&0).saturating_sub(text.chars().count()) + 2;
        }
        writeln!(self.out)
    }
}
