//! Dates as spreadsheets and people write them, rewritten as `auto` reads them.

use inphase_core::lang::expr::time;
use regex::{Captures, Regex};
use std::sync::LazyLock;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Three parts of a date, perhaps after a weekday, and then perhaps a time and an offset.
static SPELLING: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"(?<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?<mark>[-/., ]+)(?<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?<c>[0-9]{1,4})";
    let time = r"(?:[, t]+(?<hour>[0-9]{1,2})(?<minutes>:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)\s*(?<half>[ap]m)?\s*(?<offset>z|utc|gmt|[-+][0-9:]+)?)?";
    Regex::new(&format!(r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?{date}{time}$")).expect("a constant")
});

fn named_month(part: &str) -> Option<u32> {
    (1..).zip(MONTHS).find(|(_, name)| name.starts_with(part)).map(|(number, _)| number)
}

/// Where both orders are possible in principle: the two numbers before the year.
fn day_and_month(parts: &Captures<'_>) -> Option<(u32, u32)> {
    let a = parts["a"].parse().ok()?;
    let b = parts["b"].parse().ok()?;
    (parts["a"].len() <= 2 && !parts["mark"].starts_with('.')).then_some((a, b))
}

#[derive(Default)]
pub struct Dates {
    /// As the first date that could have only one order showed it.
    is_day_first: Option<bool>,
}

fn is_plain(cell: &str) -> bool {
    time::auto(cell, None, &time::Context::utc()).is_some()
}

/// Whether it is spelled like one, even if it could mean two.
pub fn is_date(cell: &str) -> bool {
    Dates::default().plain(cell) != Ok(None)
}

impl Dates {
    pub fn learn(&mut self, cell: &str) {
        if self.is_day_first.is_none() && !is_plain(cell) {
            let pair = SPELLING.captures(&cell.to_lowercase()).and_then(|parts| day_and_month(&parts));
            self.is_day_first = pair.filter(|(a, b)| (*a > 12) != (*b > 12)).map(|(a, _)| a > 12);
        }
    }

    /// `None` leaves the cell as it is.
    pub fn plain(&mut self, cell: &str) -> Result<Option<String>, String> {
        if is_plain(cell) {
            return Ok(None);
        }
        self.learn(cell);
        let lower = cell.to_lowercase();
        let Some(parts) = SPELLING.captures(&lower) else { return Ok(None) };
        let a = &parts["a"];
        let b = &parts["b"];
        let c = &parts["c"];
        let [year, month, day] = match (day_and_month(&parts), self.is_day_first) {
            _ if a.len() == 4 && named_month(a).is_none() => [a, b, c],
            _ if c.len() != 4 => {
                return Err(format!(
                    "`{cell}` has no year of four digits; give the source a `time_format`, such as \"%d/%m/%y\""
                ));
            }
            (Some((first, second)), None) if first != second => {
                let settings = "give the source a `time_format` that begins \"%d/%m/%Y\" or \"%m/%d/%Y\"";
                return Err(format!("`{cell}` could have the day or the month first; {settings}"));
            }
            (Some(_), Some(false)) => [c, a, b],
            _ if named_month(a).is_some() => [c, a, b],
            _ => [c, b, a],
        };
        let Some(month) = month.parse().ok().or(named_month(month)) else { return Ok(None) };
        let part = |name| parts.name(name).map(|found| found.as_str());
        let hour: u32 = part("hour").and_then(|hour| hour.parse().ok()).unwrap_or(0);
        let hour = match part("half") {
            Some(half) if (1..=12).contains(&hour) => hour % 12 + if half == "pm" { 12 } else { 0 },
            Some(_) => return Ok(None),
            None => hour,
        };
        let offset = part("offset").map_or("", |offset| if offset.starts_with(['+', '-']) { offset } else { "Z" });
        let rewritten = format!("{year}-{month:02}-{day:0>2}T{hour:02}{}{offset}", part("minutes").unwrap_or(":00"));
        // If not, the message should show the cell as it was written.
        Ok(Some(rewritten).filter(|text| is_plain(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_of(cells: &[&str]) -> Result<Option<String>, String> {
        let mut dates = Dates::default();
        for cell in cells {
            dates.learn(cell);
        }
        dates.plain(cells[cells.len() - 1])
    }

    #[test]
    fn spellings_with_one_meaning_are_rewritten() {
        for (cells, plain) in [
            (&["2024/3/4 5:06"][..], "2024-03-04T05:06"),
            (&["04.03.2024 17:06:07,5"], "2024-03-04T17:06:07,5"),
            (&["4-Mar-2024"], "2024-03-04T00:00"),
            (&["June 4th, 2024 12:30 AM"], "2024-06-04T00:30"),
            (&["Mon, 04 Mar 2024 05:06:07 GMT"], "2024-03-04T05:06:07Z"),
            (&["25/03/2024", "03/04/2024 1:00 pm +02:00"], "2024-04-03T13:00+02:00"),
            (&["3/25/2024", "03/04/2024"], "2024-03-04T00:00"),
            (&["03/03/2024"], "2024-03-03T00:00"),
        ] {
            assert_eq!(last_of(cells), Ok(Some(plain.into())));
        }
    }

    #[test]
    fn others_are_refused_or_left_for_the_decoder_to_turn_away() {
        assert!(last_of(&["03/04/2024"]).unwrap_err().contains("the day or the month first"));
        assert!(last_of(&["25/03/24"]).unwrap_err().contains("no year of four digits"));
        for cells in [&["25/03/2024", "03/25/2024"][..], &["4 Smarch 2024"], &["4 Mar 2024 13:00 pm"], &["soon"]] {
            assert_eq!(last_of(cells), Ok(None));
        }
    }
}
