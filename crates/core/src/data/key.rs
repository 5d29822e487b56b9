//! A row's key as one string: its values in the order of their names, with NUL between them. NUL and U+0001
//! in a value are escaped so that keys sort as their tuples do.

use std::borrow::Cow;

pub const SEPARATOR: char = '\0';

#[inline(always)]
pub fn push_value(key: &mut String, value: &str) {
    if super::short::is_plain(value.as_bytes()) || value.bytes().fold(true, |is_plain, byte| is_plain & (byte > 1)) {
        key.push_str(value);
    } else {
        push_escaped(key, value);
    }
}

#[cold]
fn push_escaped(key: &mut String, value: &str) {
    key.push_str(&value.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}"));
}

/// The values, still escaped, so that they can be joined into another key.
pub fn parts(key: &str) -> impl Iterator<Item = &str> {
    key.split(SEPARATOR)
}

/// The key that has only the values at these positions.
pub fn project(key: &str, positions: &[usize]) -> String {
    let kept: Vec<_> = parts(key).enumerate().filter(|(at, _)| positions.contains(at)).map(|(_, part)| part).collect();
    kept.join(SEPARATOR.encode_utf8(&mut [0; 4]))
}

pub fn values(key: &str) -> impl Iterator<Item = Cow<'_, str>> {
    parts(key).map(|part| match part.contains('\u{1}') {
        true => Cow::Owned(part.replace("\u{1}\u{1}", "\0").replace("\u{1}\u{2}", "\u{1}")),
        false => Cow::Borrowed(part),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_read_back_and_sort_as_their_tuples() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut value =
            || (0..random.usize(..4)).map(|_| ['\0', '\u{1}', '\u{2}', 'a'][random.usize(..4)]).collect::<String>();
        let join = |tuple: &[String; 2]| {
            let mut key = String::new();
            push_value(&mut key, &tuple[0]);
            key.push(SEPARATOR);
            push_value(&mut key, &tuple[1]);
            key
        };
        for _ in 0..5000 {
            let a = [value(), value()];
            let b = [value(), value()];
            assert_eq!(values(&join(&a)).collect::<Vec<_>>(), a);
            assert_eq!(join(&a).cmp(&join(&b)), a.cmp(&b));
        }
    }
}
