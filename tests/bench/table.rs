//! Contenders take turns, and their medians go into a Markdown table.

use crate::measure::Sample;

pub struct Table(Vec<(&'static str, Vec<Sample>)>);

impl Table {
    pub fn measure<const N: usize>(
        title: &str,
        runs: u8,
        contenders: [(&'static str, &dyn Fn() -> Sample); N],
    ) -> Self {
        let mut rows = Vec::from_iter(contenders.iter().map(|(name, _)| (*name, Vec::new())));
        for run in 1..=runs {
            eprintln!("run {run} of {runs}");
            for ((_, measure), (_, samples)) in contenders.iter().zip(&mut rows) {
                samples.push(measure());
            }
        }
        println!("\n{title}, median of {runs} runs\n");
        println!(
            "| | events/s | lowest | highest | CPU per event | peak memory |\n| --- | --: | --: | --: | --: | --: |"
        );
        for (name, samples) in &rows {
            let [lowest, rate, highest] = spread(samples, |sample| sample.events_per_second);
            let cpu = spread(samples, |sample| sample.cpu_us_per_event)[1];
            let memory = spread(samples, |sample| sample.peak_mib)[1];
            let memory = if memory > 0.0 { format!("{memory:.0} MiB") } else { String::new() };
            println!(
                "| {name} | {rate:.0} | {lowest:.0} | {highest:.0} | {cpu:.1} µs | {memory} |"
            );
        }
        println!();
        Self(rows)
    }

    /// Prints the ratio of two rows.
    pub fn compare(&self, row: usize, other: usize, target: Option<f64>) {
        let rate = |row: usize| spread(&self.0[row].1, |sample| sample.events_per_second)[1];
        let ratio = rate(row) / rate(other);
        let verdict = target.map_or(String::new(), |target| {
            format!(" (target {target}x: {})", if ratio >= target { "met" } else { "missed" })
        });
        println!("- {} against {}: {ratio:.2}x{verdict}", self.0[row].0, self.0[other].0);
    }
}

/// The lowest, the median and the highest.
fn spread(samples: &[Sample], figure: impl Fn(&Sample) -> f64) -> [f64; 3] {
    let mut figures = Vec::from_iter(samples.iter().map(figure));
    figures.sort_by(f64::total_cmp);
    [figures[0], figures[figures.len() / 2], figures[figures.len() - 1]]
}
