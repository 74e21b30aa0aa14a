//! Line charts over time, in SVG.

use html_escape::encode_text;
use itertools::Itertools;

use super::units;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 46.0;
const RIGHT: f64 = 14.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 24.0;

pub(super) struct Chart {
    /// In seconds.
    duration: f64,
    /// The value at the top.
    ceiling: f64,
    body: String,
}

impl Chart {
    /// Axes for values from zero to at least `most`, which are labelled with `unit` after them.
    pub(super) fn new(duration: f64, most: f64, unit: &str) -> Self {
        let most = most.max(1.0);
        let step = round_step(most / 5.0);
        let lines = (most / step).ceil() as u32;
        let mut chart = Self { duration, ceiling: step * f64::from(lines), body: String::new() };
        for value in (0..=lines).map(|line| step * f64::from(line)) {
            let (y, label) = (chart.y(value), units::scaled(value));
            chart.body += &format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}H{}"/><text class="y" x="{}" y="{y:.1}">{label}{unit}</text>"#,
                WIDTH - RIGHT,
                LEFT - 7.0,
            );
        }
        let (size, unit) = units::time_unit(duration);
        let step = round_step(duration / size / 8.0);
        for tick in 0..=(duration / size / step) as u32 {
            let value = step * f64::from(tick);
            let (x, y) = (chart.x(value * size), HEIGHT - 6.0);
            let label = if tick == 0 { format!("0 {unit}") } else { units::scaled(value) };
            chart.body += &format!(r#"<text class="x" x="{x:.1}" y="{y}">{label}</text>"#);
        }
        chart
    }

    /// `points` are seconds and values. `name` shows under the pointer.
    pub(super) fn line(
        &mut self,
        class: &str,
        name: &str,
        points: impl Iterator<Item = (f64, f64)>,
    ) {
        let points: Vec<_> =
            points.map(|(at, value)| (self.x(at), (self.y(value) * 10.0).round() / 10.0)).collect();
        // A level stretch needs only its ends.
        let is_level = |index: usize| {
            let around = points.get(index.wrapping_sub(1)).zip(points.get(index + 1));
            around.is_some_and(|(before, after)| before.1 == points[index].1 && before.1 == after.1)
        };
        let kept = (0..points.len()).filter(|&index| !is_level(index)).map(|index| points[index]);
        let path = kept.map(|(x, y)| format!("{x:.1},{y}")).join(" ");
        let name = encode_text(name);
        self.body += &format!(
            r#"<polyline class="{class}" points="{path}"><title>{name}</title></polyline>"#
        );
    }

    pub(super) fn dot(&mut self, class: &str, name: &str, at: f64, value: f64) {
        let (x, y, name) = (self.x(at), self.y(value), encode_text(name));
        self.body += &format!(
            r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="4.5"><title>{name}</title></circle>"#
        );
    }

    pub(super) fn figure(self, caption: &str) -> String {
        let (caption, body) = (encode_text(caption), self.body);
        format!(
            r#"<figure><figcaption>{caption}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img">{body}</svg></figure>"#
        )
    }

    fn x(&self, at: f64) -> f64 {
        LEFT + (WIDTH - LEFT - RIGHT) * (at / self.duration).min(1.0)
    }

    fn y(&self, value: f64) -> f64 {
        TOP + (HEIGHT - TOP - BOTTOM) * (1.0 - value / self.ceiling)
    }
}

/// The least of 1, 2, 5, 10, 20, 50… or a tenth of those, that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&it| it >= rough).unwrap_or(10.0 * power)
}
