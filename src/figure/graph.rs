//! Draws the graph in columns. An arrow that passes a column has a lane of its own there, between the boxes.

use super::{Drawing, Figure, Kind, shortened};
use maud::{Markup, html};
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
    for &(from, to) in arrows {
        reach[from] = reach[from].max(figures[to].column);
    }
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
    /// For a sink: whether it has an alert that is firing.
    pub is_firing: bool,
}

fn rate(per_second: f64) -> String {
    match per_second {
        ..10.0 => format!("{per_second:.1}/s"),
        ..10_000.0 => format!("{per_second:.0}/s"),
        _ => format!("{:.0}k/s", per_second / 1000.0),
    }
}

/// `traffic` is by figure, or empty.
pub fn draw(drawing: &Drawing, traffic: &[Traffic]) -> Markup {
    let pitch = if traffic.is_empty() { PITCH } else { LIVE_PITCH };
    let figures = &drawing.figures;
    if figures.len() > MAX_FIGURES {
        return html! {
            p { "It has more than " (MAX_FIGURES) " parts; " code { "inphase explain --format dot" } " draws it." }
        };
    }
    let columns = figures.iter().map(|figure| figure.column + 1).max().unwrap_or(0);
    let (places, height) = place(drawing, columns);
    let width = columns * pitch;
    let style = format!("max-width:{width}px;min-width:{}px", width * 2 / 3);
    html! {
        svg viewBox={ "-20 0 " (width) " " (height + 20) } style=(style) role="img" aria-label="The graph" {
            @for &(from, to) in &drawing.arrows {
                @let class = if figures[to].column <= figures[from].column { "back" } else { "forward" };
                @let route = arrow_path(figures, &places, pitch, (from, to));
                path class=(class) stroke-width=(stroke_width(traffic.get(from))) d=(route) {}
            }
            @for (id, figure) in figures.iter().enumerate() {
                (figure_box(figure, figure.column * pitch, places[&(id, figure.column)] - BOX.1 / 2, traffic.get(id)))
            }
        }
    }
}

fn stroke_width(traffic: Option<&Traffic>) -> String {
    format!("{:.1}", traffic.map_or(1.0, |traffic| 0.7 + traffic.changes_a_second.ln_1p().min(12.0) / 2.5))
}

/// In SVG's language of paths.
fn arrow_path(figures: &[Figure], places: &Places, pitch: usize, (from, to): (usize, usize)) -> String {
    let first = figures[from].column;
    let last = figures[to].column;
    let start_x = first * pitch + BOX.0;
    let start_y = places[&(from, first)];
    let mut path = format!("M{start_x} {start_y}");
    for column in first + 1..=last {
        let x = column * pitch;
        let y_before = places[&(from, column - 1)];
        let y = places[&(if column == last { to } else { from }, column)];
        let middle = x - (pitch - BOX.0) / 2;
        let lane_length = if column == last { 0 } else { BOX.0 };
        path += &format!("C{middle} {y_before} {middle} {y} {x} {y}h{lane_length}");
    }
    // An arrow that leads back goes round below the boxes.
    if last <= first {
        let end_x = (last * pitch) as i64;
        let end_y = places[&(to, last)];
        let below = start_y.max(end_y) + BOX_ROOM / 2;
        path += &format!("Q{} {below} {start_x} {below}H{end_x}", start_x + 30);
        path += &format!("Q{} {below} {end_x} {end_y}", end_x - 30);
    }
    path
}

/// `x` and `y` are of its upper left corner.
fn figure_box(figure: &Figure, x: usize, y: usize, traffic: Option<&Traffic>) -> Markup {
    let class = match figure.kind {
        Kind::Source => "source",
        Kind::Node => "node",
        Kind::Sink => "sink",
    };
    html! {
        g .(class) .firing[traffic.is_some_and(|traffic| traffic.is_firing)] transform={ "translate(" (x) " " (y) ")" } {
            title { (class) " " (figure.name) " " (figure.detail) }
            rect width=(BOX.0) height=(BOX.1) rx="6" {}
            @if let Some(Traffic { changes_a_second, suppressed, .. }) = traffic {
                text class="rate" x=(BOX.0 + 5) y="13" { (rate(*changes_a_second)) }
                @if let Some(share) = suppressed {
                    text class="rate faint" x=(BOX.0 + 5) y="38" { (format!("{:.0}% saved", share * 100.0)) }
                }
            }
            text x="8" y="18" { (shortened(&figure.name, 18)) }
            text class="faint" x="8" y="34" { (shortened(&figure.detail, 24)) }
        }
    }
}
