//! Draws the graph in columns. An arrow that passes a column has a lane of its own there, between the boxes.

use super::{Drawing, Kind, escaped, shortened};
use std::collections::HashMap;

const MAX_FIGURES: usize = 400;
const BOX: (usize, usize) = (150, 42);
const PITCH: usize = 200;
/// With room for labels between the columns.
const LIVE_PITCH: usize = 260;
const BOX_ROOM: usize = 56;
const LANE_ROOM: usize = 12;

/// By figure and column: the height of the middle of its box or, further right, of the lane of its arrows.
type Places = HashMap<(usize, usize), usize>;

fn place(Drawing { figures, arrows }: &Drawing, columns: usize) -> (Places, usize) {
    let mut reach: Vec<usize> = figures.iter().map(|figure| figure.column + 1).collect();
    arrows.iter().for_each(|&(from, to)| reach[from] = reach[from].max(figures[to].column));
    let members = |column: usize| {
        (0..figures.len()).filter(|&id| (figures[id].column..reach[id]).contains(&column)).collect::<Vec<_>>()
    };
    let room = |id: usize, column: usize| if figures[id].column == column { BOX_ROOM } else { LANE_ROOM };
    let height = |column: usize| members(column).into_iter().map(|id| room(id, column)).sum::<usize>();
    let tallest = (0..columns).map(height).max().unwrap_or(0);

    let mut places = Places::new();
    for column in 0..columns {
        // Each goes level with what leads to it, which keeps crossings few.
        let mut members = members(column);
        members.sort_by_cached_key(|&id| {
            let before = |id: usize| places.get(&(id, column.checked_sub(1)?)).copied();
            let feeding: Vec<_> =
                arrows.iter().filter(|arrow| arrow.1 == id).filter_map(|arrow| before(arrow.0)).collect();
            before(id).unwrap_or(feeding.iter().sum::<usize>() / feeding.len().max(1))
        });
        let mut top = (tallest - height(column)) / 2;
        for id in members {
            places.insert((id, column), top + room(id, column) / 2);
            top += room(id, column);
        }
    }
    (places, tallest)
}

/// What leaves a figure, along each of its arrows.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub changes_a_second: f64,
    /// The share of its values that were not sent, if it had any.
    pub suppressed: Option<f64>,
}

fn rate(per_second: f64) -> String {
    match per_second {
        ..10.0 => format!("{per_second:.1}/s"),
        ..10_000.0 => format!("{per_second:.0}/s"),
        _ => format!("{:.0}k/s", per_second / 1000.0),
    }
}

/// `traffic` is by figure, or empty.
pub fn draw(drawing: &Drawing, traffic: &[Traffic]) -> String {
    let pitch = if traffic.is_empty() { PITCH } else { LIVE_PITCH };
    let figures = &drawing.figures;
    if figures.len() > MAX_FIGURES {
        return format!(
            "<p>It has more than {MAX_FIGURES} parts; <code>inphase explain --format dot</code> draws it.</p>"
        );
    }
    let columns = figures.iter().map(|figure| figure.column + 1).max().unwrap_or(0);
    let (places, height) = place(drawing, columns);
    let width = columns * pitch;
    let style = format!("max-width:{width}px;min-width:{}px", width * 2 / 3);
    let mut svg =
        format!(r#"<svg viewBox="-20 0 {width} {}" style="{style}" role="img" aria-label="The graph">"#, height + 20);
    for &(from, to) in &drawing.arrows {
        let (first, last) = (figures[from].column, figures[to].column);
        let (x, y) = (first * pitch + BOX.0, places[&(from, first)]);
        let mut path = format!("M{x} {y}");
        for column in first + 1..=last {
            let (x, y0, y1) = (
                column * pitch,
                places[&(from, column - 1)],
                places[&(if column == last { to } else { from }, column)],
            );
            let middle = x - (pitch - BOX.0) / 2;
            path += &format!("C{middle} {y0} {middle} {y1} {x} {y1}h{}", if column == last { 0 } else { BOX.0 });
        }
        if last <= first {
            let (x1, y1, below) =
                ((last * pitch) as i64, places[&(to, last)], y.max(places[&(to, last)]) + BOX_ROOM / 2);
            path += &format!("Q{0} {below} {x} {below}H{x1}Q{1} {below} {x1} {y1}", x + 30, x1 - 30);
        }
        let width = traffic.get(from).map_or(1.0, |traffic| 0.7 + traffic.changes_a_second.ln_1p().min(12.0) / 2.5);
        let class = if last <= first { "back" } else { "forward" };
        svg += &format!(r#"<path class="{class}" stroke-width="{width:.1}" d="{path}"/>"#);
    }
    for (id, figure) in figures.iter().enumerate() {
        let class = match figure.kind {
            Kind::Source => "source",
            Kind::Node => "node",
            Kind::Sink => "sink",
        };
        let (x, y) = (figure.column * pitch, places[&(id, figure.column)] - BOX.1 / 2);
        let title = escaped(&format!("{class} {} {}", figure.name, figure.detail));
        svg += &format!(r#"<g class="{class}" transform="translate({x} {y})"><title>{title}</title>"#);
        svg += &format!(r#"<rect width="{}" height="{}" rx="6"/>"#, BOX.0, BOX.1);
        if let Some(Traffic { changes_a_second, suppressed }) = traffic.get(id) {
            let (x, saved) = (BOX.0 + 5, suppressed.map(|share| format!("{:.0}% saved", share * 100.0)));
            svg += &format!(r#"<text class="rate" x="{x}" y="13">{}</text>"#, rate(*changes_a_second));
            svg.extend(saved.map(|saved| format!(r#"<text class="rate faint" x="{x}" y="38">{saved}</text>"#)));
        }
        svg += &format!(r#"<text x="8" y="18">{}</text>"#, shortened(&figure.name, 18));
        svg += &format!(r#"<text class="faint" x="8" y="34">{}</text></g>"#, shortened(&figure.detail, 24));
    }
    svg + "</svg>"
}
