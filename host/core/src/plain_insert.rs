//! Recognises an insert of one row that does the same when many rows go in one statement.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

/// `insert into TABLE (COLUMNS) values (ROW)`, perhaps with `on conflict … do nothing`. The row has
/// only parameters, constants and `now()`, so that it cannot depend on the rows before it.
static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"(?:\w+|"[^"]+")"#;
    let list = |item: &str| format!(r"\(\s*{item}(?:\s*,\s*{item})*\s*\)");
    // A backslash in a string may be an escape or not, by a setting.
    let atom = r"\$[1-9]\d{0,3}|(?:'[^'\\]*')+|-?\d+(?:\.\d+)?|now\(\)|current_timestamp|true|false|null|default";
    // Only built-in ones, because a domain's check can run anything.
    let types = "text|varchar|bytea|uuid|jsonb?|date|timestamp(?:tz)?|bool(?:ean)?|numeric|float[48]|int[248]?|integer|bigint";
    let (names, row) = (list(name), list(&format!(r"(?:{atom})(?:::(?:{types})(?:\[\])?)?")));
    let head = format!(r"insert\s+into\s+(?:{name}\.)?({name})(?:\s*{names}\s*|\s+)values\s*");
    let tail = format!(r"\s*on\s+conflict(?:\s*{names}\s*|\s+)do\s+nothing");
    Regex::new(&format!(r"(?i)^\s*({head})({row})((?:{tail})?)\s*;?\s*$")).expect("a valid pattern")
});
/// Quoted text, which is passed over, or a parameter.
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"'[^']*'|"[^"]*"|\$(\d+)"#).expect("a valid pattern"));

#[derive(Debug, PartialEq)]
pub struct PlainInsert<'a> {
    /// Without its schema, and as the catalogue spells it.
    pub table: String,
    pub parameters: usize,
    head: &'a str,
    row: &'a str,
    tail: &'a str,
}

impl<'a> PlainInsert<'a> {
    /// None for any other statement, and for any spelling that is not known here, such as a comment.
    pub fn parse(sql: &'a str) -> Option<Self> {
        let (_, [head, table, row, tail]) = STATEMENT.captures(sql)?.extract();
        let table =
            if table.starts_with('"') { table.replace('"', "") } else { table.to_lowercase() };
        let parameters = PARAMETER.captures_iter(row).filter_map(|found| number(&found)).max();
        Some(Self { table, parameters: parameters.unwrap_or(0), head, row, tail })
    }

    /// The statement for so many rows, whose parameters follow one another.
    pub fn for_rows(&self, rows: usize) -> String {
        let row = |index: usize| {
            PARAMETER.replace_all(self.row, |found: &Captures| match number(found) {
                Some(number) => format!("${}", index * self.parameters + number),
                None => found[0].to_owned(),
            })
        };
        [self.head, &Vec::from_iter((0..rows).map(row)).join(", "), self.tail].concat()
    }
}

fn number(parameter: &Captures) -> Option<usize> {
    parameter.get(1)?.as_str().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_get_parameters_of_their_own() {
        let sql = "INSERT INTO shop.\"Lines\"(a, \"b c\", d, e, f)\n VALUES ($2::text[], 'it''s $1', $1, -1.5, now()) on conflict (a) do nothing;\n";
        let insert = PlainInsert::parse(sql).unwrap();
        assert_eq!((&*insert.table, insert.parameters), ("Lines", 2));
        assert_eq!(
            insert.for_rows(2),
            "INSERT INTO shop.\"Lines\"(a, \"b c\", d, e, f)\n VALUES ($2::text[], 'it''s $1', $1, -1.5, now()), \
             ($4::text[], 'it''s $1', $3, -1.5, now()) on conflict (a) do nothing"
        );
        assert_eq!(PlainInsert::parse("insert into T values($1)").unwrap().table, "t");
    }

    #[test]
    fn anything_that_could_see_an_earlier_row_is_left_alone() {
        for rest in [
            "values ((select count(*) from t))",
            "values (next_number())",
            "values ($1 + 1)",
            "values ($1) on conflict (a) do update set a = 1",
            "values ($1) returning a",
            "values ($1), ($2)",
            "values ($1); delete from t",
            "values ($1) -- note",
            "values ('\\', $1)",
            "values ($0)",
            "values ($1::own_domain)",
            "values (nullable)",
            "select $1",
        ] {
            assert_eq!(PlainInsert::parse(&format!("insert into t (a) {rest}")), None, "{rest}");
        }
    }
}
