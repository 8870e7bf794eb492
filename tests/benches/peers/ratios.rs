//! The summary: each peer's cost divided by bsup's, as a table and as a chart.

use std::sync::Mutex;

struct Ratio {
    work: String,
    peer: String,
    /// Above 1, bsup is ahead.
    times: f64,
}

static RATIOS: Mutex<Vec<Ratio>> = Mutex::new(Vec::new());

/// The chart's measures, in pixels.
const WIDTH: f64 = 940.0;
const ROW: f64 = 22.0;
const TOP: f64 = 56.0;
const BARS: std::ops::Range<f64> = 490.0..WIDTH - 50.0;

/// The chart has a background of its own, so that it can be read on a dark page.
const STYLE: &str = "text{font:13px sans-serif;fill:#222}.end{text-anchor:end}.middle{text-anchor:middle}\
    line{stroke:#ddd}.even{stroke:#222}.ahead{fill:#2a6fb0}.behind{fill:#d9822b}";

pub fn add(work: &str, peer: &str, times: f64) {
    let (work, peer) = (work.into(), peer.into());
    RATIOS.lock().unwrap().push(Ratio { work, peer, times });
}

pub fn print() {
    let ratios = RATIOS.lock().unwrap();
    if !ratios.is_empty() {
        println!("\n| Work | Peer | The peer's cost, divided by bsup's |\n|---|---|--:|");
    }
    for Ratio { work, peer, times } in &*ratios {
        println!("| {work} | {peer} | {} |", rounded(*times));
    }
}

/// An SVG image with a bar for each ratio. The scale is logarithmic, so that twice as slow is as
/// long a bar as twice as fast.
pub fn chart() -> String {
    let ratios = RATIOS.lock().unwrap();
    let doublings = || ratios.iter().map(|ratio| ratio.times.log2());
    // Half a step is left for the figure beside the longest bar to the left.
    let least = (doublings().fold(0.0, f64::min) - 0.5).floor();
    let most = doublings().fold(1.0, f64::max).ceil();
    let step = (BARS.end - BARS.start) / (most - least);
    let x_of = |times: f64| (BARS.start + (times.log2() - least) * step).round();
    let bottom = TOP + ROW * ratios.len() as f64;
    let height = bottom + 10.0;

    let title = "The peer's time, CPU or memory, divided by bsup's. Above 1, bsup is ahead.";
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">"#
        ),
        format!("<title>{title}</title><style>{STYLE}</style>"),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text("middle", WIDTH / 2.0, 22.0, title),
    ];
    for power in least as i32..=most as i32 {
        let times = 2_f64.powi(power);
        let (x, class) = (x_of(times), if power == 0 { "even" } else { "" });
        parts.push(text("middle", x, TOP - 6.0, &times.to_string()));
        parts.push(format!(
            r#"<line class="{class}" x1="{x}" x2="{x}" y1="{TOP}" y2="{bottom}"/>"#
        ));
    }
    for (row, Ratio { work, peer, times }) in ratios.iter().enumerate() {
        let (y, even, tip) = (TOP + ROW * row as f64 + 4.0, x_of(1.0), x_of(*times));
        let (class, anchor, gap) = match *times >= 1.0 {
            true => ("ahead", "", 4.0),
            false => ("behind", "end", -4.0),
        };
        let (x, width) = (even.min(tip), (tip - even).abs());
        let label = format!("{work} ({peer})");
        parts.extend([
            text("end", BARS.start - 10.0, y + 12.0, &label),
            format!(r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="14"/>"#),
            text(anchor, tip + gap, y + 12.0, &rounded(*times)),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}

fn text(class: &str, x: f64, y: f64, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    let words = words.replace('`', "");
    format!(r#"<text class="{class}" x="{x}" y="{y}">{words}</text>"#)
}

/// To two figures, which is all that a second run would repeat.
fn rounded(times: f64) -> String {
    let decimals = usize::from(times < 10.0) + usize::from(times < 1.0);
    format!("{times:.decimals$}")
}
