//! berth's lead over each peer, as an SVG.

pub struct Bar {
    pub label: String,
    /// How many times better berth is.
    pub lead: f64,
    pub target: f64,
}

const LABEL_WIDTH: f64 = 360.0;
const PLOT_WIDTH: f64 = 400.0;
const ROW_HEIGHT: usize = 26;
const TOP: usize = 56;
/// Ratios add up on a scale of doublings, and one large lead does not flatten the others.
const TICKS: [f64; 7] = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0];

pub fn draw(bars: &[Bar]) -> String {
    let (lowest, highest) = (TICKS[0], TICKS[TICKS.len() - 1]);
    let x = |ratio: f64| {
        let share = (ratio.clamp(lowest, highest) / lowest).log2() / (highest / lowest).log2();
        (LABEL_WIDTH + PLOT_WIDTH * share).round()
    };
    let bottom = TOP + ROW_HEIGHT * bars.len();
    let mut parts = vec![format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 830 {}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-size="15" font-weight="bold">How many times better berth is than each peer</text>
<text x="12" y="41" fill="#555">A black mark is the target. An orange bar misses it.</text>"##,
        bottom + 28
    )];
    parts.extend(TICKS.map(|tick| {
        format!(
            r##"<path d="M{0} {TOP}V{bottom}" stroke="#ddd"/><text x="{0}" y="{1}" text-anchor="middle" fill="#555">{tick}x</text>"##,
            x(tick),
            bottom + 18
        )
    }));
    parts.extend(bars.iter().enumerate().map(|(index, Bar { label, lead, target })| {
        let (middle, even, end) = (TOP + ROW_HEIGHT * index + ROW_HEIGHT / 2, x(1.0), x(*lead));
        let colour = if lead >= target { "#2a78c2" } else { "#e08a1e" };
        format!(
            r#"<g transform="translate(0 {middle})"><text x="12" y="4">{label}</text><path d="M{even} 0H{end}" stroke="{colour}" stroke-width="16"/><path d="M{} -11V11" stroke="black" stroke-width="2"/><text x="820" y="4" text-anchor="end">{lead:.2}x</text></g>"#,
            x(*target)
        )
    }));
    parts.join("\n") + "\n</svg>\n"
}
