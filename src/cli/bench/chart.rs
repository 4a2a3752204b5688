//! The report's three charts. plotters draws axes and lines; the page adds marks that answer to a pointer.

use std::ops::Range;

use minijinja::{Value, context};
use plotters::coord::ranged1d::{AsRangedCoord, BoldPoints, ValueFormatter};
use plotters::prelude::*;

use super::link::{ERROR_LEVELS, quickest, transfer_seconds};
use super::measure::Measurement;
use super::report::UNCOMPRESSED;
use crate::cli::failure::{Failure, Result};
use crate::cli::quantity::{format_link, format_seconds};

/// Narrow enough that the text stays legible when a phone scales the chart to its width.
const SIZE: (i32, i32) = (440, 360);
const MARGIN: i32 = 12;
const LEFT_GUTTER: i32 = 70;
const BOTTOM_GUTTER: i32 = 40;
/// The room that a label takes at the page's 10 px monospace.
const LABEL_CHAR_WIDTH: i32 = 6;
/// The room that a digit takes on an axis, where labels that would touch are left out.
const TICK_CHAR_WIDTH: i32 = 8;
const MOST_TICKS: usize = 9;
const LABEL_HEIGHT: i32 = 11;
const MARK_RADIUS: i32 = 4;

const INK: RGBColor = RGBColor(0x44, 0x4c, 0x56);
const GRID: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const PALETTE: [RGBColor; ERROR_LEVELS.len()] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];

type Point = (f64, f64);

struct Axis<'a, R> {
    title: &'a str,
    range: R,
    format: &'a dyn Fn(&f64) -> String,
}

struct Line {
    points: Vec<Point>,
    colour: RGBColor,
}

struct Mark<'a> {
    at: Point,
    codec: &'a str,
    detail: String,
    on_frontier: bool,
}

/// Signal-to-noise ratio against bits, with the exact codecs in a row along the top.
pub fn error_against_bits(measurements: &[Measurement]) -> Result<Value> {
    let snrs = || measurements.iter().filter_map(|measurement| measurement.total.distortion.snr_db());
    let exact_row = (snrs().fold(20.0, f64::max) / 20.0 + 0.5).ceil() * 20.0;
    let mut marks = marks(measurements, |measurement| {
        let (bits, snr_db) = (measurement.total.bits_per_element(), measurement.total.distortion.snr_db());
        let error = snr_db.map_or("exact".to_owned(), |snr_db| format!("{snr_db:.1} dB"));
        ((bits, snr_db.unwrap_or(exact_row)), format!("{bits:.2} bits, {error}"))
    });
    marks.sort_by(|a, b| a.at.0.total_cmp(&b.at.0).then(b.at.1.total_cmp(&a.at.1)));
    let mut frontier: Vec<Point> = Vec::new();
    for mark in &mut marks {
        mark.on_frontier = frontier.last().is_none_or(|best| mark.at.1 > best.1);
        frontier.extend(mark.on_frontier.then_some(mark.at));
    }

    let bits = around(marks.iter().map(|mark| mark.at.0)).log_scale().base(2.0);
    let snr = snrs().fold(0.0, f64::min) - 0.06 * exact_row..1.06 * exact_row;
    let snr_label = |&snr_db: &f64| if snr_db >= exact_row { "exact".to_owned() } else { plain(&snr_db) };
    draw(
        Axis { title: "bits per element", range: bits, format: &plain },
        Axis { title: "SNR, dB (higher is less error)", range: snr, format: &snr_label },
        &[Line { points: frontier, colour: PALETTE[0] }],
        &marks,
    )
}

pub fn ratio_against_speed(measurements: &[Measurement]) -> Result<Value> {
    let marks = marks(measurements, |measurement| {
        let speed = measurement.gbps(measurement.encode_seconds + measurement.decode_seconds);
        let ratio = measurement.total.ratio();
        ((speed, ratio), format!("ratio {ratio:.3}, {speed:.2} GB/s"))
    });
    let (speeds, ratios) =
        (around(marks.iter().map(|mark| mark.at.0)), around(marks.iter().map(|mark| mark.at.1)));
    draw(
        Axis {
            title: "encode and decode together, GB/s",
            range: speeds.log_scale().base(2.0),
            format: &plain,
        },
        Axis { title: "ratio", range: ratios.log_scale().base(2.0), format: &plain },
        &[],
        &marks,
    )
}

/// A curve for each codec or, where that is too many to tell apart, for the quickest at each level of error.
pub fn time_against_link(measurements: &[Measurement], link: f64) -> Result<Value> {
    let mut shown: Vec<&Measurement> = measurements.iter().collect();
    if shown.len() > PALETTE.len() {
        shown =
            ERROR_LEVELS.iter().filter_map(|&max_error| quickest(measurements, link, max_error)).collect();
        shown.dedup_by_key(|measurement| measurement.codec.as_str());
    }
    let links = (link / 2.0).min(1e7)..(link * 2.0).max(1e12);
    let curve = |seconds: &dyn Fn(f64) -> f64, colour| {
        let speeds =
            (0..=25).map(|step| links.start * (links.end / links.start).powf(f64::from(step) / 25.0));
        Line { points: speeds.map(|speed| (speed, seconds(speed))).collect(), colour }
    };
    let input_bytes = measurements.first().map_or(0, |any| any.total.input_bytes);
    let mut lines = vec![curve(&|speed| transfer_seconds(input_bytes, speed), INK)];
    lines.extend(
        shown.iter().zip(PALETTE).map(|(shown, colour)| curve(&|speed| shown.total_seconds(speed), colour)),
    );
    let names = std::iter::once(UNCOMPRESSED).chain(shown.iter().map(|shown| shown.codec.as_str()));
    let legend = names.zip(&lines).map(|(name, Line { colour: RGBColor(red, green, blue), .. })| {
        context!(name, colour => format!("#{red:02x}{green:02x}{blue:02x}"))
    });
    let legend: Vec<_> = legend.collect();

    let times = around(lines.iter().flat_map(|line| &line.points).map(|point| point.1));
    lines.insert(
        0,
        Line { points: vec![(link, times.start), (link, times.end)], colour: RGBColor(0xb8, 0xbf, 0xc7) },
    );
    let link_label = |&speed: &f64| format_link(speed).replace("bit/s", "");
    let chart = draw(
        Axis { title: "link speed, bit/s", range: links.clone().log_scale(), format: &link_label },
        Axis { title: "total time", range: times.log_scale(), format: &|&seconds| format_seconds(seconds) },
        &lines,
        &[],
    )?;
    Ok(context!(legend, ..chart))
}

fn marks(measurements: &[Measurement], place: impl Fn(&Measurement) -> (Point, String)) -> Vec<Mark<'_>> {
    let mut marks = Vec::new();
    for measurement in measurements {
        let (at, detail) = place(measurement);
        marks.push(Mark { at, codec: &measurement.codec, detail, on_frontier: false });
    }
    marks
}

/// A logarithmic range with room on both sides of positive `values`.
fn around(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) = values.fold((f64::MAX, 0.0), |(low, high), value| (value.min(low), value.max(high)));
    let room = (high / low).powf(0.06).max(2.1 / (high / low).sqrt());
    low / room..high * room
}

/// Up to three significant digits.
fn plain(value: &f64) -> String {
    format!("{value:.2e}").parse::<f64>().unwrap_or(*value).to_string()
}

fn draw<X, Y>(x: Axis<'_, X>, y: Axis<'_, Y>, lines: &[Line], marks: &[Mark<'_>]) -> Result<Value>
where
    X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (SIZE.0 as u32, SIZE.1 as u32)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(MARGIN)
        .x_label_area_size(BOTTOM_GUTTER)
        .y_label_area_size(LEFT_GUTTER)
        .build_cartesian_2d(x.range, y.range)
        .map_err(Failure::new)?;
    let (spec, mut free_from) = (chart.as_coord_spec(), i32::MIN);
    let mut labelled = spec.x_spec().key_points(BoldPoints(MOST_TICKS));
    labelled.retain(|tick| {
        let (centre, reach) = (
            spec.translate(&(*tick, spec.y_spec().range().start)).0,
            TICK_CHAR_WIDTH * (1 + (x.format)(tick).len() as i32) / 2,
        );
        let fits = centre - reach >= free_from;
        free_from = if fits { centre + reach } else { free_from };
        fits
    });
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(INK)
        .label_style(("sans-serif", 15).into_font().color(&INK))
        .x_desc(x.title)
        .y_desc(y.title)
        .x_labels(MOST_TICKS)
        .y_labels(MOST_TICKS)
        .x_label_formatter(&|tick| if labelled.contains(tick) { (x.format)(tick) } else { String::new() })
        .y_label_formatter(y.format)
        .draw()
        .map_err(Failure::new)?;
    for line in lines {
        chart
            .draw_series(LineSeries::new(line.points.clone(), line.colour.stroke_width(2)))
            .map_err(Failure::new)?;
    }
    let pixels: Vec<_> = marks.iter().map(|mark| chart.backend_coord(&mark.at)).collect();
    area.present().map_err(Failure::new)?;
    drop((chart, area));
    Ok(
        context!(width => SIZE.0, height => SIZE.1, axes => Value::from_safe_string(svg), marks => label(marks, &pixels)),
    )
}

/// Labels each mark that has a free side, those on the frontier first.
fn label(marks: &[Mark<'_>], pixels: &[(i32, i32)]) -> Vec<Value> {
    let overlap = |a: &Range<i32>, b: &Range<i32>| a.start < b.end && b.start < a.end;
    let dot = |&(x, y): &(i32, i32)| (x - MARK_RADIUS..x + MARK_RADIUS, y - MARK_RADIUS..y + MARK_RADIUS);
    let mut taken: Vec<_> = pixels.iter().map(dot).collect();
    let mut ordered: Vec<_> = marks.iter().zip(pixels).collect();
    ordered.sort_by_key(|(mark, _)| !mark.on_frontier);

    let mut labelled = Vec::new();
    for (mark, &(x, y)) in ordered {
        let (width, gap) = (LABEL_CHAR_WIDTH * mark.codec.len() as i32, MARK_RADIUS + 2);
        let (left, right) = (x - gap - width, x + gap);
        let (above, level, below) = (y - MARK_RADIUS - LABEL_HEIGHT, y - LABEL_HEIGHT / 2, y + MARK_RADIUS);
        let corners =
            [(left, level), (right, level), (left, above), (right, below), (right, above), (left, below)];
        let free = corners.into_iter().map(|(x, y)| (x..x + width, y..y + LABEL_HEIGHT)).find(|(xs, ys)| {
            let inside = xs.start > MARGIN + LEFT_GUTTER
                && xs.end < SIZE.0
                && ys.end < SIZE.1 - MARGIN - BOTTOM_GUTTER;
            inside && !taken.iter().any(|other| overlap(xs, &other.0) && overlap(ys, &other.1))
        });
        let label = free.as_ref().map(|(xs, ys)| context!(x => xs.start, y => ys.end - 2));
        taken.extend(free.map(|(xs, ys)| (xs.start - LABEL_CHAR_WIDTH..xs.end + LABEL_CHAR_WIDTH, ys)));
        labelled.push(context!(x, y, label, codec => mark.codec, detail => mark.detail.as_str(), on_frontier => mark.on_frontier));
    }
    // Drawn last, the frontier's marks lie on top.
    labelled.reverse();
    labelled
}
