//! Draws the timelines.

use super::series::{Axis, Point, Series};

use crate::figure::shortened;
use inphase_core::data::{Phase, Value};

/// Left of the timelines, for their scales.
const GUTTER: usize = 70;
/// With more points than this, each is too narrow to hover over.
const MAX_HOVERED: usize = 300;

fn frame(height: usize, content: &str) -> String {
    format!(r#"<svg viewBox="-{GUTTER} 0 {} {height}">{content}</svg>"#, GUTTER + Axis::WIDTH + 2)
}

pub fn axis(axis: &Axis) -> String {
    let label = |quarter: usize| {
        let (x, anchor) = (quarter * Axis::WIDTH / 4, ["start", "middle", "middle", "middle", "end"][quarter]);
        format!(r#"<text class="faint" x="{x}" y="14" text-anchor="{anchor}">{}</text>"#, axis.show(axis.phase_at(x)))
    };
    frame(20, &(0..=4).map(label).collect::<String>())
}

fn band(class: &str, from: usize, to: usize, top: usize, height: usize) -> String {
    format!(r#"<rect class="{class}" x="{from}" y="{top}" width="{}" height="{height}"/>"#, (to - from).max(1))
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
pub fn timeline(series: &Series, axis: &Axis, firing: &[(Phase, Phase)]) -> String {
    let range = series.points.iter().filter_map(|point| point.range).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let height = if range.is_some() { 56 } else { 24 };
    let mut content: String =
        firing.iter().map(|&(from, to)| band("firing", axis.x(from), axis.x(to), 0, height)).collect();
    let ends = series.points.iter().skip(1).map(|next| next.x).chain([Axis::WIDTH]);
    let stretches: Vec<(&Point, usize)> = series.points.iter().zip(ends).collect();
    if let Some((low, high)) = range {
        let y = |value: f64| {
            if high > low { 50.0 - 44.0 * ((value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0)) } else { 28.0 }
        };
        let (mut path, mut is_drawing) = (String::new(), false);
        for &(point, end) in &stretches {
            if let Some((least, most)) = point.range {
                path += &format!("{}{} {:.1}V{:.1}", if is_drawing { "L" } else { "M" }, point.x, y(least), y(most));
            }
            is_drawing = matches!(point.last, Value::Number(_));
            if let Value::Number(last) = point.last {
                path += &format!("V{:.1}H{end}", y(last));
            }
        }
        content += &format!(r#"<path class="curve" d="{path}"/>"#);
        for value in if high > low { vec![low, high] } else { vec![low] } {
            content += &format!(
                r#"<text class="faint" x="-6" y="{:.0}" text-anchor="end">{}</text>"#,
                y(value) + 4.0,
                rounded(value)
            );
        }
    }
    for &(point, end) in &stretches {
        content += &match &point.last {
            Value::Bool(true) => band("true", point.x, end, 6, 12),
            Value::Bool(false) => band("known", point.x, end, 16, 2),
            Value::Text(text) if end - point.x > 20 => {
                band("known", point.x, end - 1, 4, 16)
                    + &format!(
                        r#"<text x="{}" y="16">{}</text>"#,
                        point.x + 3,
                        shortened(text, (end - point.x) / 8 - 1)
                    )
            }
            Value::Text(_) => band("known", point.x, end, 4, 16),
            _ => String::new(),
        };
        if point.was_true && point.last != Value::Bool(true) {
            content += &band("true", point.x, point.x, 6, 12);
        }
        if stretches.len() <= MAX_HOVERED {
            let title = shortened(&format!("from {}: {}", axis.show(point.phase), point.last), 300);
            content += &format!(r#"<g><title>{title}</title>{}</g>"#, band("hover", point.x, end, 0, height));
        }
    }
    frame(height, &content)
}

pub fn alerts(axis: &Axis, firing: &[(Phase, Phase)]) -> String {
    frame(
        24,
        &firing
            .iter()
            .map(|&(from, to)| band("fired", axis.x(from), axis.x(to).max(axis.x(from) + 2), 6, 12))
            .collect::<String>(),
    )
}
