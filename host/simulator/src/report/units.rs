//! Numbers as people read them.

pub(super) fn percent(value: f64) -> String {
    format!("{value:.1}%")
}

pub(super) fn count(value: f64) -> String {
    value.to_string()
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn rate(per_second: f64) -> String {
    format!("{} mh/s", scaled(per_second))
}

pub(super) fn scaled(value: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (size, prefix) = prefixes.into_iter().find(|&(size, _)| value >= size).unwrap_or((1.0, ""));
    format!("{}{prefix}", rounded(value / size))
}

pub(super) fn time(seconds: f64) -> String {
    if seconds > 0.0 && seconds < 1.0 {
        return format!("{} ms", rounded(seconds * 1e3));
    }
    let (size, unit) = time_unit(seconds);
    format!("{} {unit}", rounded(seconds / size))
}

/// The largest unit of which there are at least two, in seconds and by name.
pub(super) fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units =
        [(365.0 * 86_400.0, "years"), (86_400.0, "days"), (3_600.0, "hours"), (60.0, "min")];
    units.into_iter().find(|&(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"))
}

/// To about three figures, with no zeros after the point.
fn rounded(value: f64) -> f64 {
    let scale = match value {
        ..10.0 => 100.0,
        ..100.0 => 10.0,
        _ => 1.0,
    };
    (value * scale).round() / scale
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_get_a_fitting_unit() {
        assert_eq!([0.0, 12.345, 18_240.0, 3e6].map(scaled), ["0", "12.3", "18.2k", "3M"]);
        let times = [0.0, 0.25, 90.0, 7_200.0, 365.0 * 86_400.0].map(time);
        assert_eq!(times, ["0 s", "250 ms", "90 s", "2 hours", "365 days"]);
    }
}
