//! A comparison in words, as a table and as a page.

mod chart;
mod page;
mod units;

use crate::{Comparison, Figures, seconds};

/// One line of the table.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// What it shows.
    pub label: &'static str,
    /// One for each contender.
    pub cells: Vec<Cell>,
}

/// What one contender has in one row.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    /// With its unit.
    pub text: String,
    /// Whether none is better, and some other is worse.
    pub is_best: bool,
}

#[derive(Clone, Copy)]
enum Better {
    Higher,
    Lower,
    Neither,
}

struct Measure {
    label: &'static str,
    /// A row is left out if no contender has a value.
    value: fn(&Figures) -> Option<f64>,
    show: fn(f64) -> String,
    better: Better,
}

const fn measure(
    label: &'static str,
    value: fn(&Figures) -> Option<f64>,
    show: fn(f64) -> String,
    better: Better,
) -> Measure {
    Measure { label, value, show, better }
}

const MEASURES: [Measure; 10] = {
    use Better::{Higher, Lower, Neither};
    use units::{count, percent, rate, time};
    [
        measure("Pool fill at first freeze", |it| Some(it.fill_at_first_freeze), percent, Higher),
        measure("Pool fill at the end", |it| Some(it.final_fill), percent, Neither),
        measure("Freezes", |it| Some(it.freezes), count, Lower),
        measure("Handoffs", |it| Some(it.handoffs), count, Lower),
        measure("Moves among those", |it| above_zero(it.moves), count, Neither),
        measure("Hottest ingest load", |it| Some(it.hottest_ingest_rate), rate, Lower),
        measure("Publishers waited, in all", |it| Some(it.waited_seconds), time, Lower),
        measure("Longest wait", |it| Some(it.longest_wait_seconds), time, Lower),
        measure("Added indexer's load / its share", |it| it.added_indexer_share, percent, Neither),
        measure("Failed policy calls", |it| above_zero(it.policy_failures), count, Lower),
    ]
};

impl Comparison<'_> {
    /// What was run, in one line.
    pub fn summary(&self) -> String {
        let (scenario, first, last) = (self.scenario, self.seeds.start(), self.seeds.end());
        let seeds = match first == last {
            true => format!("seed {first}"),
            false => format!("medians of seeds {first} to {last}"),
        };
        format!(
            "{}, {}, {}; {seeds}",
            units::counted(scenario.indexers().count(), "indexer"),
            units::counted(scenario.publisher_count(), "publisher"),
            units::time(seconds(scenario.duration())),
        )
    }

    /// The scenario's name.
    pub fn title(&self) -> &str {
        &self.scenario.name
    }

    /// The contenders side by side: their policies, and then their figures.
    pub fn rows(&self) -> Vec<Row> {
        let names = |label, name: fn(&crate::Standing) -> Option<&String>| {
            let text = |it| name(it).map_or("none", String::as_str).to_owned();
            let cells = self.results.iter().map(|it| Cell { text: text(it), is_best: false });
            Row { label, cells: cells.collect() }
        };
        let policies = [
            names("Placement", |it| Some(&it.placement_policy)),
            names("Freezing", |it| it.freeze_policy.as_ref()),
            names("Rebalancing", |it| it.rebalance_policy.as_ref()),
        ];
        policies.into_iter().chain(MEASURES.iter().filter_map(|it| self.row(it))).collect()
    }

    fn row(&self, measure: &Measure) -> Option<Row> {
        let values: Vec<_> = self.results.iter().map(|it| (measure.value)(&it.medians)).collect();
        values.iter().flatten().next()?;
        let values = values.into_iter().map(Option::unwrap_or_default);
        let best = match measure.better {
            Better::Higher => values.clone().reduce(f64::max),
            Better::Lower => values.clone().reduce(f64::min),
            Better::Neither => None,
        };
        // What looks the same is the same.
        let (best, texts) = (best.map(measure.show), values.map(measure.show).collect::<Vec<_>>());
        let best = best.filter(|best| texts.iter().any(|text| text != best));
        let cell = |text: String| Cell { is_best: best.as_ref() == Some(&text), text };
        Some(Row { label: measure.label, cells: texts.into_iter().map(cell).collect() })
    }
}

fn above_zero(count: f64) -> Option<f64> {
    (count > 0.0).then_some(count)
}
