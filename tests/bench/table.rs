//! Contenders take turns, and their medians go into a Markdown table.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use crate::Options;
use crate::chart::Bar;
use crate::measure::{Figure, Sample};

const WARM_UPS: usize = 2;

pub struct Row<'a> {
    pub name: String,
    /// Each is tried once, after the runs that warm up, and the best is kept.
    settings: &'a [&'a str],
    best: OnceCell<&'a str>,
    run: Box<dyn Fn(&str) -> Sample + 'a>,
    samples: Vec<Sample>,
}

pub fn row<'a>(name: &str, run: impl Fn() -> Sample + 'a) -> Row<'a> {
    tuned(name, &[], move |_| run())
}

pub fn tuned<'a>(
    name: &str,
    settings: &'a [&'a str],
    run: impl Fn(&str) -> Sample + 'a,
) -> Row<'a> {
    let (name, run) = (name.to_owned(), Box::new(run));
    Row { name, settings, best: OnceCell::new(), run, samples: Vec::new() }
}

impl<'a> Row<'a> {
    fn tune(&self) -> &'a str {
        let Some(first) = self.settings.first() else { return "" };
        (0..WARM_UPS).for_each(|_| drop((self.run)(first)));
        if let [only] = self.settings {
            return only;
        }
        let merit = |settings: &&'a str| {
            let (figure, value) = (self.run)(settings).pop_first().unwrap();
            eprintln!("{}: {value:.1} {} with {settings}", self.name, figure.format().0);
            (if figure == Figure::Rate { value } else { -value }, *settings)
        };
        self.settings.iter().map(merit).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1
    }

    /// The lowest, the median and the highest.
    fn spread(&self, figure: Figure) -> Option<[f64; 3]> {
        let values = self.samples.iter().map(|sample| sample.get(&figure).copied());
        let mut values: Vec<f64> = values.collect::<Option<_>>()?;
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Some([values[0], values[last / 2].midpoint(values[last.div_ceil(2)]), values[last]])
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

impl Target {
    fn verdict(self, value: f64) -> String {
        let (bound, limit, is_met) = match self {
            Self::AtLeast(limit) => ("at least", limit, value >= limit),
            Self::AtMost(limit) => ("at most", limit, value <= limit),
            Self::None => return String::new(),
        };
        let verdict = if is_met { "met" } else { "**missed**" };
        format!(" (target {bound} {}: {verdict})", (limit * 100.0).round() / 100.0)
    }
}

pub struct Table<'a>(Vec<Row<'a>>);

impl<'a> Table<'a> {
    pub fn measure(title: &str, options: &Options, rows: impl Into<Vec<Row<'a>>>) -> Self {
        let mut rows: Vec<Row> = rows.into();
        rows.retain(|row| row.name.contains(&options.only));
        for run in 1..=options.runs {
            for row in &mut rows {
                let untried = row.settings.last().copied().filter(|_| options.smoke);
                let settings = row.best.get_or_init(|| untried.unwrap_or_else(|| row.tune()));
                eprintln!("run {run} of {}: {}", options.runs, row.name);
                row.samples.push((row.run)(settings));
            }
        }
        let table = Self(rows);
        if !table.0.is_empty() {
            println!("\n{title}. Median of {} runs.\n", options.runs);
            table.print();
        }
        table
    }

    fn print(&self) {
        let figures = BTreeSet::from_iter(self.0.iter().flat_map(|row| row.samples[0].keys()));
        let mut headings = Vec::from_iter(figures.iter().map(|figure| figure.format().0));
        headings.insert(1, "lowest to highest");
        println!("| | {} |\n| --- |{}", headings.join(" | "), " --: |".repeat(headings.len()));
        for row in &self.0 {
            let mut cells = vec![row.name.clone()];
            for (column, figure) in figures.iter().enumerate() {
                let digits = figure.format().1;
                let texts = row.spread(**figure).map(|all| all.map(|it| format!("{it:.digits$}")));
                cells.push(texts.as_ref().map_or(String::new(), |texts| texts[1].clone()));
                let range = texts.map(|[lowest, _, highest]| format!("{lowest} to {highest}"));
                cells.extend((column == 0).then(|| range.unwrap_or_default()));
            }
            println!("| {} |", cells.join(" | "));
        }
        println!();
        for row in self.0.iter().filter(|row| !row.settings.is_empty()) {
            println!("- {} ran with `{}`", row.name, row.best.get().unwrap());
        }
    }

    fn median(&self, name: &str, figure: Figure) -> Option<f64> {
        Some(self.0.iter().find(|row| row.name == name)?.spread(figure)?[1])
    }

    /// Prints one row's figure beside its target, unless `--only` left the row out.
    pub fn check(&self, name: &str, figure: Figure, target: Target) {
        if let Some(value) = self.median(name, figure) {
            println!("- {name}, {}: {value:.1}{}", figure.format().0, target.verdict(value));
        }
    }

    /// The same for the ratio of two rows.
    pub fn compare(&self, [own, other]: [&str; 2], figure: Figure, target: Target) -> Option<f64> {
        let ratio = self.median(own, figure)? / self.median(other, figure)?;
        let what = figure.format().0.split(',').next().unwrap();
        println!("- {own} against {other}, {what}: {ratio:.2}x{}", target.verdict(ratio));
        Some(ratio)
    }

    /// The same against a peer, with a bar for the chart, where more is always better.
    pub fn bar(&self, label: &str, rows: [&str; 2], figure: Figure, target: Target) -> Option<Bar> {
        let ratio = self.compare(rows, figure, target)?;
        let (lead, target) = match target {
            Target::AtLeast(target) => (ratio, target),
            Target::AtMost(target) => (1.0 / ratio, 1.0 / target),
            Target::None => return None,
        };
        Some(Bar { label: label.to_owned(), lead, target })
    }
}
