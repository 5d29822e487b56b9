//! A field of a source.

use super::document::{Document, Item, Table, is_word};
use super::settings::{FIELD, INVALID_POLICIES};
use super::source::{TimeFormat, time_format};
use super::{Path, Term, path};
use crate::data::{Type, Value};
use crate::lang::expr::syntax::Expr;
use crate::lang::expr::{Fault, Span};
use std::collections::BTreeMap;

/// Of a decimal, in either direction.
pub const MAX_SCALE: i32 = 1000;

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub ty: FieldType,
    pub path: Path,
    /// For a computed field: a plain term on the source's other fields.
    pub expr: Option<Term>,
    pub default: Value,
    /// If text is Connect's decimal in base64: how many of its digits are decimals.
    pub scale: Option<i32>,
    /// Whether a value of the wrong type is null. Otherwise its record is turned away.
    pub may_be_invalid: bool,
    pub time_format: Option<TimeFormat>,
    pub span: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldType {
    Number,
    /// A number that nothing computes with.
    Id,
    Bool,
    Text,
    Time,
}

impl FieldType {
    pub fn value_type(self) -> Type {
        match self {
            FieldType::Number | FieldType::Time => Type::Number,
            FieldType::Id => Type::Id,
            FieldType::Bool => Type::Bool,
            FieldType::Text => Type::Text,
        }
    }
}

impl Field {
    /// With the default of every other setting.
    pub fn new(name: &str, ty: FieldType, path: Path) -> Self {
        Self {
            name: name.into(),
            ty,
            path,
            expr: None,
            default: Value::Null,
            scale: None,
            may_be_invalid: false,
            time_format: None,
            span: 0..0,
        }
    }
}

/// A computed field's expression, with what is declared of its type.
pub(super) struct DeclaredExpr {
    pub expr: Expr,
    pub ty: Option<FieldType>,
}

pub(super) const TYPES: [(&str, FieldType); 4] =
    [("number", FieldType::Number), ("bool", FieldType::Bool), ("text", FieldType::Text), ("time", FieldType::Time)];
/// Those of a field that is read from the record.
const READING: [&str; 4] = ["path", "scale", "invalid", "time_format"];

pub(super) fn declare(
    document: &mut Document<'_>,
    item: Item<'_>,
    computed: &mut BTreeMap<String, DeclaredExpr>,
) -> Field {
    let name = item.name;
    let mut field = Field { span: item.name_span(), ..Field::new(name, FieldType::Number, Path::Member(name.into())) };
    if !is_word(name) {
        let fault = Fault::new(item.name_span(), format!("expressions could not refer to a field named `{name}`"));
        let help = format!("name it with letters, digits and `_`, as in `x = {{ path = {name:?} }}`");
        document.faults.push(fault.help(help));
    }
    if item.as_str().is_some() {
        field.ty = document.choice(item, &TYPES).unwrap_or(field.ty);
        return field;
    }
    let Some(table) = document.table(item, &format!("field `{name}`"), FIELD) else { return field };
    let declared_type = table.get("type").and_then(|ty| document.choice(ty, &TYPES));
    field.ty = declared_type.unwrap_or(field.ty);
    let Some(expr) = table.get("expr") else {
        read_from_record(document, &table, &mut field);
        return field;
    };
    for other in READING.into_iter().filter_map(|name| table.get(name)) {
        let message = format!("a field has a `{}` or an `expr`, and not both", other.name);
        document.faults.push(Fault::new(other.name_span(), message));
    }
    field.path = Path::Computed(name.into());
    // Its type is not known yet, so its default is checked with its expression.
    let default = |item: Item<'_>| item.scalar().or_else(|| document.expected(item, "a number, a bool or text"));
    field.default = table.get("default").and_then(default).unwrap_or(Value::Null);
    if let Some(expr) = document.expression(expr) {
        computed.insert(name.into(), DeclaredExpr { expr, ty: declared_type });
    }
    field
}

fn read_from_record(document: &mut Document<'_>, table: &Table<'_>, field: &mut Field) {
    if let Some(path) = table.get("path").and_then(|item| path::declare(document, item)) {
        field.path = path;
    }
    if let Some(default) = table.get("default") {
        let ty = field.ty.value_type();
        let value = default.long_id().map(Value::Id).or(default.scalar()).filter(|value| value.ty() == Some(ty));
        field.default =
            value.or_else(|| document.expected(default, &format!("{ty}, like its field"))).unwrap_or(Value::Null);
    }
    if let Some(item) = table.get("invalid") {
        field.may_be_invalid = document.choice(item, &INVALID_POLICIES).unwrap_or(false);
    }
    if let Some(item) = table.get("scale") {
        let is_scale = |scale: f64| scale.fract() == 0.0 && scale.abs() <= MAX_SCALE.into();
        let wanted = format!("a whole number of decimals, up to the limit of {MAX_SCALE}");
        field.scale = document.number(item, &wanted, is_scale).map(|scale| scale as i32);
        if !matches!(field.ty, FieldType::Number | FieldType::Text) {
            document.faults.push(Fault::new(item.name_span(), "`scale` is for a field that is a number or text"));
        }
    }
    if let Some(item) = table.get("time_format") {
        field.time_format = time_format(document, item);
        if field.ty != FieldType::Time {
            let fault = Fault::new(item.name_span(), "`time_format` is for a field that is a time");
            document.faults.push(fault.help("add `type = \"time\"`"));
        }
    }
}
