//! The HTML report: one file, with no scripts and nothing to fetch.

use bytesize::ByteSize;
use html_escape::encode_text;
use itertools::Itertools;

use super::{chart::Chart, units};
use crate::{Comparison, Outcome, Standing, recorder::Sample, seconds};

const STYLE: &str = include_str!("page.css");
/// As many as the style sheet has.
const COLOURS: usize = 10;
/// Of a larger pool, only a spread from the fullest indexer to the emptiest is drawn.
const MOST_LINES: usize = 24;
const MOST_FREEZES_LISTED: usize = 12;

impl Comparison<'_> {
    /// The table, and charts of the first seed's runs.
    pub fn page(&self) -> String {
        let (title, summary) = (encode_text(self.title()), self.summary());
        let description = encode_text(self.scenario.description());
        let (table, overview, seed) = (self.table(), self.overview(), self.seeds.start());
        let details = self.results.iter().map(|it| self.details(it)).join("\n");
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · usher simulate</title>
<style>{STYLE}</style>
<header><p class="kicker">usher simulate</p><h1>{title}</h1><p>{description}</p><p class="quiet">{summary}</p></header>
{table}
<section><h2>Side by side <span class="quiet">seed {seed}</span></h2>{overview}</section>
{details}
</html>
"#
        )
    }

    fn table(&self) -> String {
        let head = self
            .results
            .iter()
            .enumerate()
            .map(|(index, it)| format!("<th>{}</th>", swatch(&colour(index), &it.policy)));
        let rows = self.rows().into_iter().map(|row| {
            let cells = row.cells.iter().map(|cell| match encode_text(&cell.text) {
                text if cell.is_best => format!("<td><strong>{text}</strong></td>"),
                text => format!("<td>{text}</td>"),
            });
            format!("<tr><th>{}</th>{}</tr>", encode_text(row.label), cells.format(""))
        });
        let errors = self.results.iter().filter_map(Standing::first_policy_error);
        let errors = errors.map(|error| format!(r#"<p class="error">{}</p>"#, encode_text(error)));
        format!(
            "<section><table><thead><tr><td></td>{}</tr></thead><tbody>{}</tbody></table>{}</section>",
            head.format(""),
            rows.format(""),
            errors.format(""),
        )
    }

    fn overview(&self) -> String {
        let chart = |caption, most, unit, value: fn(&Sample) -> f64| {
            let mut chart = self.chart(most, unit);
            for (index, it) in self.results.iter().enumerate() {
                let points = it.runs[0].samples.iter().map(|it| (seconds(it.at), value(it)));
                chart.line(&format!("bold {}", colour(index)), &it.policy, points);
            }
            chart.figure(caption)
        };
        let handoffs = chart("Handoffs so far", self.most(|it| it.handoffs), "", |it| it.handoffs);
        let fullest = chart("The fullest disk", 100.0, "%", |it| highest(&it.usage_percent));
        let legend = self.results.iter().enumerate().map(|(n, it)| swatch(&colour(n), &it.policy));
        format!(
            r#"<div class="charts">{handoffs}{fullest}</div><p class="legend">{}</p>"#,
            legend.format("")
        )
    }

    fn details(&self, standing: &Standing) -> String {
        let run = &standing.runs[0];
        let mut usage = self.chart(100.0, "%");
        let mut load = self.chart(self.most(|it| highest(&it.loads)), "");
        let mut legend = String::new();
        for (nth, index) in drawn(run).into_iter().enumerate() {
            let (name, capacity) = &run.indexers[index];
            let (label, colour) = (format!("{name} · {}", ByteSize(*capacity)), colour(nth));
            let points = |values: fn(&Sample) -> &[f32]| {
                let joined =
                    move |it: &Sample| Some((seconds(it.at), (*values(it).get(index)?).into()));
                run.samples.iter().filter_map(joined)
            };
            usage.line(&colour, &label, points(|it| &it.usage_percent));
            load.line(&colour, &label, points(|it| &it.loads));
            for freeze in run.frozen.iter().filter(|it| it.indexer == *name) {
                usage.dot(
                    &colour,
                    &format!("{name} froze"),
                    freeze.at_seconds,
                    freeze.usage_percent,
                );
            }
            legend += &swatch(&colour, &label);
        }
        let fill = run.samples.iter().map(|it| (seconds(it.at), it.fill_percent));
        usage.line("pool", "the whole pool", fill);
        legend += &swatch("pool", "the whole pool");
        if run.indexers.len() > MOST_LINES {
            legend += &format!("({MOST_LINES} of {} indexers are drawn)", run.indexers.len());
        }
        format!(
            r#"<section><h2>{} <span class="quiet">seed {}</span></h2><div class="charts">{}{}</div><p class="legend">{legend}</p>{}</section>"#,
            encode_text(&standing.policy),
            run.seed,
            usage.figure("Disk use; a dot is a freeze"),
            load.figure("Ingest load, in multihashes a second"),
            freezes(run),
        )
    }

    fn chart(&self, most: f64, unit: &str) -> Chart {
        Chart::new(seconds(self.scenario.duration()), most, unit)
    }

    /// Over all contenders, so that their charts share a scale.
    fn most(&self, value: fn(&Sample) -> f64) -> f64 {
        self.results.iter().flat_map(|it| &it.runs[0].samples).map(value).fold(0.0, f64::max)
    }
}

fn drawn(run: &Outcome) -> Vec<usize> {
    let count = run.indexers.len();
    let Some(last) = run.samples.last().filter(|_| count > MOST_LINES) else {
        return (0..count).collect();
    };
    let usage = |&index: &usize| last.usage_percent.get(index).copied().unwrap_or(0.0);
    let order: Vec<usize> = (0..count).sorted_by(|a, b| usage(b).total_cmp(&usage(a))).collect();
    (0..MOST_LINES).map(|nth| order[nth * (count - 1) / (MOST_LINES - 1)]).collect()
}

fn freezes(run: &Outcome) -> String {
    let listed = run.frozen.iter().take(MOST_FREEZES_LISTED).map(|it| {
        format!(
            "<li><b>{}</b> {} after {}, with the pool {} full</li>",
            encode_text(&it.indexer),
            if it.by_itself { "froze itself" } else { "was frozen" },
            units::time(it.at_seconds),
            units::percent(it.pool_fill),
        )
    });
    let rest = match run.frozen.len() {
        0 => return r#"<p class="freezes">Nothing froze.</p>"#.into(),
        1..=MOST_FREEZES_LISTED => String::new(),
        all => format!(r#"<p class="freezes">And {} more.</p>"#, all - MOST_FREEZES_LISTED),
    };
    format!(r#"<ol class="freezes">{}</ol>{rest}"#, listed.format(""))
}

fn highest(values: &[f32]) -> f64 {
    values.iter().copied().fold(0.0, f32::max).into()
}

fn colour(index: usize) -> String {
    format!("c{}", index % COLOURS)
}

fn swatch(class: &str, name: &str) -> String {
    format!(r#"<span class="swatch {class}">{}</span>"#, encode_text(name))
}
