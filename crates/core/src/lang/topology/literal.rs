//! Reads the arguments that must be written out, such as windows and regexes.

use crate::data::Id;
use crate::data::{Nanos, PhaseLength, Value, duration};
use crate::lang::expr::functions::Param;
use crate::lang::expr::relevance::Terms;
use crate::lang::expr::syntax::{Expr, ExprKind};
use crate::lang::expr::{Literals, MAX_WINDOW_RECORDS, WindowKind, time};
use ipnet::IpNet;
use std::net::IpAddr;
use std::sync::Arc;

const A_DURATION: &str = "a duration longer than 0s, without quotes,";

pub enum Misfit {
    /// What the function takes instead.
    Expected(String),
    Invalid(String),
}

fn expected<T>(what: &str) -> Result<T, Misfit> {
    Err(Misfit::Expected(what.into()))
}

pub fn read(arg: &Expr, param: Param, literals: &mut Literals) -> Result<(), Misfit> {
    match (param, &arg.kind) {
        (Param::Window | Param::RecordWindow, &ExprKind::Duration(nanos)) if nanos > Nanos::ZERO => {
            literals.window = Some(nanos);
        }
        (Param::RecordWindow, _) => read_window(arg, literals)?,
        (Param::Window, _) => {
            return match window_word(arg) {
                Some(word) => Err(Misfit::Invalid(format!(
                    "this function takes a duration; only those over records, such as `count`, take `{word}`"
                ))),
                None => expected(A_DURATION),
            };
        }
        (Param::Count(limit), _) => literals.number = Some(count(arg, limit)? as f64),
        (Param::Fraction, &ExprKind::Literal(Value::Number(q))) if q <= 1.0 => literals.number = Some(q),
        (Param::Fraction, _) => return expected("a number from 0 to 1, written out,"),
        (Param::Floor, &ExprKind::Literal(Value::Number(floor) | Value::Id(Id { near: floor, .. }))) => {
            literals.number = Some(floor)
        }
        (Param::Floor, _) => return expected("a number that is not negative, written out,"),
        (_, ExprKind::Literal(Value::Text(text))) => {
            literals.texts.push(text.to_string());
            read_text(text, param, literals).map_err(Misfit::Invalid)?;
        }
        _ => return expected("text in quotes"),
    }
    Ok(())
}

/// These words mean a window only where one is expected, so nodes may have them as names.
fn window_word(arg: &Expr) -> Option<&str> {
    match &arg.kind {
        ExprKind::Name(name) if name == "forever" => Some(name),
        ExprKind::Call(call) if matches!(&*call.name, "tumbling" | "session" | "since" | "records") => Some(&call.name),
        _ => None,
    }
}

fn read_window(arg: &Expr, literals: &mut Literals) -> Result<(), Misfit> {
    literals.window_kind = match (window_word(arg), arg.children()) {
        (Some("forever"), _) => WindowKind::Forever,
        (Some("since"), [_condition]) => WindowKind::Since,
        (Some("records"), [records]) => WindowKind::Records(count(records, MAX_WINDOW_RECORDS)?),
        (Some("session"), [gap]) => read(gap, Param::Window, literals).map(|()| WindowKind::Session)?,
        (Some("tumbling"), [length, zone @ ..]) if zone.len() <= 1 => {
            read(length, Param::Window, literals)?;
            if let Some(zone) = zone.first() {
                read(zone, Param::Zone, literals)?;
            }
            WindowKind::Tumbling
        }
        (Some(_), _) => return expected("`tumbling(1h)`, `session(30m)`, `since(c)`, `records(5)` or `forever`"),
        (None, _) => return expected(&format!("{A_DURATION} or a window such as `tumbling(1h)`,")),
    };
    Ok(())
}

/// Periods that begin within a phase could not be told apart.
pub fn require_whole_phases(length: Nanos, phase: PhaseLength) -> Result<(), String> {
    if phase.span(phase.count(length)) == length {
        return Ok(());
    }
    let [length, phase] = [length, phase.0].map(duration::show);
    Err(format!("a tumbling window is a whole number of phases, and {length} is no multiple of {phase}"))
}

fn count(arg: &Expr, limit: usize) -> Result<usize, Misfit> {
    match arg.kind {
        ExprKind::Literal(Value::Number(n)) if n.fract() == 0.0 && (1.0..=limit as f64).contains(&n) => Ok(n as usize),
        _ => expected(&format!("a whole number from 1 to the limit of {limit}, written out,")),
    }
}

fn read_text(text: &str, param: Param, literals: &mut Literals) -> Result<(), String> {
    match param {
        Param::Regex => literals.regex = Some(regex::Regex::new(text).map_err(|error| bad_regex(text, &error))?),
        Param::Zone => {
            literals.zone = Some(time::zone(text).map_err(|cause| format!("{cause}: {}", time::HOW_TO_NAME_A_ZONE))?);
        }
        Param::Terms => literals.terms = Some(Arc::new(Terms::new(text)?)),
        Param::Network => {
            let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            let invalid = |_| format!("`{text}` is not a network such as `10.0.0.0/8` or `2001:db8::/32`");
            literals.networks.push(network.map_err(invalid)?);
        }
        Param::TimePattern => {
            let epoch = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
            jiff::fmt::strtime::format(text, &epoch)
                .map_err(|error| format!("`{text}` is no strftime pattern: {error}"))?;
        }
        _ => {}
    }
    Ok(())
}

fn bad_regex(pattern: &str, error: &regex::Error) -> String {
    // The crate draws its own caret above the cause, which is the last line.
    let report = error.to_string();
    let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("`{pattern}` is not a regex: {cause}")
}
