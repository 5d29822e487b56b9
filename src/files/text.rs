//! Bytes to text. A file is UTF-8, or what its byte order mark or `--encoding` says.

use anyhow::{Result, anyhow, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::Read;

pub fn encoding(name: &str) -> Result<&'static Encoding, String> {
    // The library takes that name for Windows-1252, as browsers do.
    let name = if name.to_lowercase().ends_with("ascii") { "utf-8" } else { name };
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or_else(|| "write an encoding's name, such as utf-8, utf-16le, windows-1252 or shift_jis".into())
}

/// What is said to be UTF-8 stays as it is, less its byte order mark, so that `checked` can refuse it.
pub fn as_utf8<R: Read>(bytes: R, encoding: Option<&'static Encoding>) -> impl Read + use<R> {
    let other = encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
    DecodeReaderBytesBuilder::new().encoding(other).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes)
}

/// No text has a NUL, and UTF-16 is full of them. It fails with the number of bytes that were good.
pub fn checked(bytes: &[u8]) -> Result<&str, usize> {
    let text = str::from_utf8(bytes).map_err(|error| error.valid_up_to())?;
    text.find('\0').map_or(Ok(text), Err)
}

/// For what begins at this line of an input file.
pub fn require(bytes: &[u8], line: i64) -> Result<()> {
    checked(bytes).map(drop).map_err(|good| {
        let line = line + bytes[..good].iter().filter(|&&byte| byte == b'\n').count() as i64;
        anyhow!(
            "line {line} is not UTF-8 text. Save the file as UTF-8, or name its encoding with --encoding, as in \
             `--encoding windows-1252` or `--encoding utf-16le`"
        )
    })
}

/// The library puts U+FFFD for bytes that an encoding does not have. Only one of Unicode's could really hold that.
pub fn require_decoded(text: &[u8], line: i64, encoding: &'static Encoding) -> Result<()> {
    let is_garbled = str::from_utf8(text).is_ok_and(|text| text.contains(char::REPLACEMENT_CHARACTER));
    let name = encoding.name();
    ensure!(!is_garbled || name.starts_with("UTF-"), "line {line} is not {name}, which --encoding says that it is");
    Ok(())
}
