//! Draws the timelines.

use super::series::{Axis, Point, Series};
use crate::figure::shortened;
use inphase_core::data::{Phase, Value};
use maud::{Markup, html};

/// Left of the timelines, for their scales.
const GUTTER: usize = 70;
/// With more points than this, each is too narrow to hover over.
const MAX_HOVERED: usize = 300;

/// A point, and the x at which the next begins.
type Stretch<'a> = (&'a Point, usize);

fn frame(height: usize, content: Markup) -> Markup {
    html! { svg viewBox={ "-" (GUTTER) " 0 " (GUTTER + Axis::WIDTH + 2) " " (height) } { (content) } }
}

pub fn axis(axis: &Axis) -> Markup {
    let labels = html! {
        @for (quarter, anchor) in ["start", "middle", "middle", "middle", "end"].into_iter().enumerate() {
            @let x = quarter * Axis::WIDTH / 4;
            text class="faint" x=(x) y="14" text-anchor=(anchor) { (axis.show(axis.phase_at(x))) }
        }
    };
    frame(20, labels)
}

fn band(class: &str, from: usize, to: usize, top: usize, height: usize) -> Markup {
    html! { rect class=(class) x=(from) y=(top) width=((to - from).max(1)) height=(height) {} }
}

/// Three significant digits or so, for a scale.
fn rounded(x: f64) -> String {
    match x.abs() {
        0.0 => "0".into(),
        0.001..1e7 => {
            format!("{x:.*}", (3.0 - x.abs().log10().floor()).max(0.0) as usize).parse::<f64>().unwrap_or(x).to_string()
        }
        _ => format!("{x:.2e}"),
    }
}

/// `firing` holds the phases from which to which an alert of the row was firing.
pub fn timeline(series: &Series, axis: &Axis, firing: &[(Phase, Phase)]) -> Markup {
    let range = series.points.iter().filter_map(|point| point.range).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let height = if range.is_some() { 56 } else { 24 };
    let ends = series.points.iter().skip(1).map(|next| next.x).chain([Axis::WIDTH]);
    let stretches: Vec<Stretch<'_>> = series.points.iter().zip(ends).collect();
    let content = html! {
        @for &(from, to) in firing { (band("firing", axis.x(from), axis.x(to), 0, height)) }
        @if let Some((low, high)) = range { (curve(&stretches, low, high)) }
        @for &(point, end) in &stretches {
            (bar(point, end))
            @if stretches.len() <= MAX_HOVERED {
                g {
                    title { (shortened(&format!("from {}: {}", axis.show(point.phase), point.last), 300)) }
                    (band("hover", point.x, end, 0, height))
                }
            }
        }
    };
    frame(height, content)
}

/// The numbers among the points, with their scale.
fn curve(stretches: &[Stretch<'_>], low: f64, high: f64) -> Markup {
    // In halves, since the difference of two large numbers could overflow.
    let y = |value: f64| {
        if high > low { 50.0 - 44.0 * ((value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0)) } else { 28.0 }
    };
    let mut path = String::new();
    let mut is_drawing = false;
    for &(point, end) in stretches {
        if let Some((least, most)) = point.range {
            path += &format!("{}{} {:.1}V{:.1}", if is_drawing { "L" } else { "M" }, point.x, y(least), y(most));
        }
        is_drawing = matches!(point.last, Value::Number(_));
        if let Value::Number(last) = point.last {
            path += &format!("V{:.1}H{end}", y(last));
        }
    }
    let scale = if high > low { vec![low, high] } else { vec![low] };
    html! {
        path class="curve" d=(path) {}
        @for value in scale {
            text class="faint" x="-6" y=(format!("{:.0}", y(value) + 4.0)) text-anchor="end" { (rounded(value)) }
        }
    }
}

/// A point that is true, false or text.
fn bar(point: &Point, end: usize) -> Markup {
    html! {
        @match &point.last {
            Value::Bool(true) => { (band("true", point.x, end, 6, 12)) }
            Value::Bool(false) => { (band("known", point.x, end, 16, 2)) }
            Value::Text(words) if end - point.x > 20 => {
                (band("known", point.x, end - 1, 4, 16))
                text x=(point.x + 3) y="16" { (shortened(words, (end - point.x) / 8 - 1)) }
            }
            Value::Text(_) => { (band("known", point.x, end, 4, 16)) }
            _ => {}
        }
        @if point.was_true && point.last != Value::Bool(true) { (band("true", point.x, point.x, 6, 12)) }
    }
}

pub fn alerts(axis: &Axis, firing: &[(Phase, Phase)]) -> Markup {
    let bands = html! {
        @for &(from, to) in firing { (band("fired", axis.x(from), axis.x(to).max(axis.x(from) + 2), 6, 12)) }
    };
    frame(24, bands)
}
