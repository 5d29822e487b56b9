//! Protobuf's encoding: a message is a row of fields, each with a number and one of a few kinds of value.

use crate::format::Flaw;

const CUT_SHORT: Flaw = "it ends too early";
/// The most messages that a record's own may be inside.
const MAX_INDEXES: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    /// Also the inside of a group.
    Bytes(&'a [u8]),
}

#[inline(always)]
pub fn varint(bytes: &mut &[u8]) -> Result<u64, Flaw> {
    // Nearly all tags and lengths are one byte.
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok(u64::from(*byte));
    }
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(if bytes.len() < 10 { CUT_SHORT } else { "it has a number of over ten bytes" })
}

#[inline(always)]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[inline(always)]
fn array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Flaw> {
    let (first, rest) = bytes.split_first_chunk().ok_or(CUT_SHORT)?;
    *bytes = rest;
    Ok(*first)
}

/// `kind` is the low three bits of a tag.
#[inline(always)]
pub fn value<'a>(kind: u64, bytes: &mut &'a [u8]) -> Result<Wire<'a>, Flaw> {
    Ok(match kind {
        0 => Wire::Varint(varint(bytes)?),
        1 => Wire::Fixed64(u64::from_le_bytes(array(bytes)?)),
        2 => {
            let len = usize::try_from(varint(bytes)?).map_err(|_| CUT_SHORT)?;
            Wire::Bytes(bytes.split_off(..len).ok_or(CUT_SHORT)?)
        }
        3 => Wire::Bytes(group(bytes)?),
        5 => Wire::Fixed32(u32::from_le_bytes(array(bytes)?)),
        _ => return Err("it has a field of an unknown kind"),
    })
}

/// Up to the tag that ends it.
#[cold]
fn group<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Flaw> {
    let start = *bytes;
    let mut depth = 1_usize;
    loop {
        let inside = &start[..start.len() - bytes.len()];
        match varint(bytes)? & 7 {
            3 => depth += 1,
            4 if depth == 1 => return Ok(inside),
            4 => depth -= 1,
            kind => _ = value(kind, bytes)?,
        }
    }
}

/// As `value`, for a field that is not wanted.
#[inline(always)]
pub fn skip(kind: u64, bytes: &mut &[u8]) -> Result<(), Flaw> {
    const HIGH_BITS: u64 = 0x8080_8080_8080_8080;
    if kind == 2 {
        return value(2, bytes).map(drop);
    }
    let last_bytes = bytes.first_chunk().map_or(0, |word| !u64::from_le_bytes(*word) & HIGH_BITS);
    if kind != 0 || last_bytes == 0 {
        return value(kind, bytes).map(drop);
    }
    *bytes = &bytes[last_bytes.trailing_zeros() as usize / 8 + 1..];
    Ok(())
}

/// A field's number, and the kind of its value.
#[inline(always)]
pub fn tag(bytes: &mut &[u8]) -> Result<(u32, u64), Flaw> {
    let tag = varint(bytes)?;
    let number = u32::try_from(tag >> 3).ok().filter(|&number| number > 0).ok_or("it has a field without a number")?;
    Ok((number, tag & 7))
}

#[inline(always)]
pub fn field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Wire<'a>), Flaw> {
    let (number, kind) = tag(bytes)?;
    Ok((number, value(kind, bytes)?))
}

#[inline(always)]
pub fn each_field<'a>(
    mut bytes: &'a [u8],
    mut visit: impl FnMut(u32, Wire<'a>) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    while !bytes.is_empty() {
        let (number, wire) = field(&mut bytes)?;
        visit(number, wire)?;
    }
    Ok(())
}

pub fn is_message(bytes: &[u8]) -> bool {
    !bytes.is_empty() && each_field(bytes, |_, _| Ok(())).is_ok()
}

/// Confluent's framing says which message a record is: its place in the file, then its place in that one, and so on.
#[inline]
pub fn each_index(bytes: &mut &[u8], mut visit: impl FnMut(usize) -> Result<(), Flaw>) -> Result<(), Flaw> {
    match unzigzag(varint(bytes)?) as u64 {
        0 => visit(0),
        count @ ..=MAX_INDEXES => (0..count).try_for_each(|_| visit(unzigzag(varint(bytes)?) as usize)),
        _ => Err("it does not say which message it is"),
    }
}
