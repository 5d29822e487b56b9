//! Numbers with a decimal comma, or with their thousands set apart.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

use DecimalMark::{Comma, Point};

/// The number as Rust writes it, if it is one when read with this mark.
fn read(cell: &str, mark: DecimalMark) -> Option<String> {
    let (mark, other) = if mark == Point { ('.', ',') } else { (',', '.') };
    let unsigned = cell.strip_prefix(['-', '\u{2212}', '+']).unwrap_or(cell);
    let sign = if cell.starts_with(['-', '\u{2212}']) { "-" } else { "" };
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let groups: Vec<_> = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']).collect();
    let is_grouped = matches!(groups[0].as_bytes(), [b'1'..=b'9'] | [b'1'..=b'9', _] | [b'1'..=b'9', _, _])
        && groups[1..].iter().all(|group| group.len() == 3);
    let digits = groups.concat() + fraction;
    let is_number =
        !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit()) && exponent.parse::<i32>().is_ok();
    let exponent = if exponent == "0" { String::new() } else { format!("e{exponent}") };
    let fraction = if fraction.is_empty() { String::new() } else { format!(".{fraction}") };
    (is_number && (groups.len() == 1 || is_grouped)).then(|| format!("{sign}{}{fraction}{exponent}", groups.concat()))
}

pub fn is_number(cell: &str) -> bool {
    read(cell, Point).or(read(cell, Comma)).is_some()
}

pub struct Numbers {
    /// As the user gave it, or as the first cell that could have only one showed it.
    mark: Option<DecimalMark>,
    /// Where semicolons divide cells, it is mostly because commas are taken. A point is then no safe guess.
    assumes_point: bool,
    has_assumed: bool,
}

impl Numbers {
    pub fn new(mark: Option<DecimalMark>, delimiter: u8) -> Self {
        Self { mark, assumes_point: delimiter != b';', has_assumed: false }
    }

    pub fn learn(&mut self, cell: &str) {
        if self.mark.is_none() && cell.contains(['.', ',']) {
            self.mark = match (read(cell, Point), read(cell, Comma)) {
                (Some(_), None) => Some(Point),
                (None, Some(_)) if !self.has_assumed => Some(Comma),
                _ => None,
            };
        }
    }

    /// `None` leaves the cell as it is.
    pub fn plain(&mut self, cell: &str) -> Result<Option<String>, String> {
        let is_plain = |byte: u8| byte.is_ascii_digit() || byte == b'-' || (byte == b'.' && self.mark == Some(Point));
        if cell.bytes().all(is_plain) {
            return Ok(None);
        }
        self.learn(cell);
        let by_point = read(cell, Point);
        let by_comma = read(cell, Comma);
        match self.mark {
            _ if by_point == by_comma => return Ok(by_point),
            Some(Point) if by_point.is_some() => return Ok(by_point),
            Some(Comma) if by_comma.is_some() => return Ok(by_comma),
            None if self.assumes_point && !cell.contains(',') => {
                self.has_assumed = true;
                return Ok(by_point);
            }
            _ => {}
        }
        Err(match by_point.zip(by_comma) {
            Some((by_point, by_comma)) => {
                format!("`{cell}` could be {by_point} or {by_comma}; say which with --decimal point or --decimal comma")
            }
            None => format!("`{cell}` has another decimal mark than the numbers before it, or than --decimal says"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(delimiter: u8, cells: &[&str]) -> Result<Vec<String>, String> {
        let mut numbers = Numbers::new(None, delimiter);
        for cell in cells {
            numbers.learn(cell);
        }
        cells.iter().map(|cell| Ok(numbers.plain(cell)?.unwrap_or(cell.to_string()))).collect()
    }

    #[test]
    fn any_cell_that_has_one_reading_settles_the_rest() {
        assert_eq!(
            column(b';', &["1,234", "1.234", "\u{2212}0,125", "1 000", "NA", "1,5E3"]).unwrap(),
            ["1.234", "1234", "-0.125", "1000", "NA", "1.5e3"]
        );
        assert_eq!(
            column(b';', &["1,234", "1.234", "12,345.5", "1'000"]).unwrap(),
            ["1234", "1.234", "12345.5", "1000"]
        );
        assert_eq!(column(b',', &["1.234", "7"]).unwrap(), ["1.234", "7"]);
    }

    #[test]
    fn the_rest_is_refused() {
        assert!(column(b',', &["1,234", "7"]).unwrap_err().starts_with("`1,234` could be 1234 or 1.234"));
        assert!(column(b';', &["1.234"]).unwrap_err().starts_with("`1.234` could be 1.234 or 1234"));
        assert!(column(b';', &["1.5", "2,5"]).unwrap_err().contains("another decimal mark"));

        // The comma comes only after the sample, when a point has been taken for granted.
        let mut numbers = Numbers::new(None, b'\t');
        assert!(numbers.plain("1.234").is_ok() && numbers.plain("2,5").is_err());
    }
}
