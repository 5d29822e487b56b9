//! Values, one at a time and in typed arrays. Each type has a null of its own, so arrays need no mask.

use super::Id;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Type {
    Number,
    /// A number that is held as an `Id`. Users know it only as a number.
    Id,
    Bool,
    Text,
    /// Of values of this type. Only sinks take one, so it is held as the text of its JSON.
    List(&'static Type),
}

impl Type {
    pub fn list_of(element: Type) -> Type {
        Type::List(match element {
            Type::Number | Type::Id => &Type::Number,
            Type::Bool => &Type::Bool,
            Type::Text | Type::List(_) => &Type::Text,
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Number | Type::Id => "a number",
            Type::Bool => "a bool",
            Type::Text => "text",
            Type::List(_) => "a list",
        })
    }
}

/// A bool that may be null. The order makes SQL's `and` a minimum and its `or` a maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(u8)]
pub enum Truth {
    False,
    Null,
    True,
}

impl Truth {
    #[inline]
    pub fn is_true(self) -> bool {
        self == Truth::True
    }
}

impl From<bool> for Truth {
    #[inline]
    fn from(value: bool) -> Self {
        if value { Truth::True } else { Truth::False }
    }
}

pub type Text = Option<SmolStr>;

/// Turns infinities into null (NaN) and −0 into 0, without a branch.
#[inline]
#[allow(clippy::eq_op)]
pub fn finite(x: f64) -> f64 {
    x + (x - x)
}

/// A number in it is finite, so values have a total order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    Number(f64),
    Bool(bool),
    Text(SmolStr),
    /// Only one that is long. Any other is a `Number`.
    Id(Id),
}

impl Value {
    /// `None` for null, which fits every type.
    pub fn ty(&self) -> Option<Type> {
        match self {
            Value::Null => None,
            Value::Number(_) | Value::Id(_) => Some(Type::Number),
            Value::Bool(_) => Some(Type::Bool),
            Value::Text(_) => Some(Type::Text),
        }
    }
}

impl Eq for Value {}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Value::Number(a), Value::Number(b)) => finite(*a).total_cmp(&finite(*b)),
            (Value::Number(_) | Value::Id(_), Value::Number(_) | Value::Id(_)) => {
                let [a, b] = [self, other].map(Id::from_value);
                let is_id = |value: &Value| matches!(value, Value::Id(_));
                a.near.total_cmp(&b.near).then((a.rest, is_id(self)).cmp(&(b.rest, is_id(other))))
            }
            (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
            (Value::Text(a), Value::Text(b)) => a.cmp(b),
            _ => self.ty().cmp(&other.ty()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Null => {}
            Value::Number(x) => finite(*x).to_bits().hash(state),
            Value::Bool(b) => b.hash(state),
            Value::Text(text) => text.hash(state),
            Value::Id(id) => (id.near.to_bits(), id.rest).hash(state),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => f.write_str("null"),
            Value::Number(x) => write!(f, "{}", finite(*x)),
            Value::Bool(b) => write!(f, "{b}"),
            Value::Text(text) => f.write_str(text),
            Value::Id(id) => write!(f, "{}", id.whole()),
        }
    }
}

/// What an array holds for one row.
pub trait Cell: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {
    const NULL: Self;

    fn is_null(&self) -> bool;
    /// Equality in which null equals null.
    fn same(&self, other: &Self) -> bool;
    fn to_value(&self) -> Value;
    /// A value of another type reads as null.
    fn from_value(value: &Value) -> Self;
    /// The checker rules out an array of another type.
    fn slice(array: &Array) -> &[Self];
    /// Replaces an array of another type with an empty one of this type.
    fn vec(array: &mut Array) -> &mut Vec<Self>;
}

macro_rules! stored_in {
    ($variant:ident) => {
        #[inline]
        fn slice(array: &Array) -> &[Self] {
            match array {
                Array::$variant(cells) => cells,
                _ => unreachable!("types are checked when a topology is loaded"),
            }
        }

        #[inline]
        fn vec(array: &mut Array) -> &mut Vec<Self> {
            #[cold]
            fn replace(array: &mut Array) {
                *array = Array::$variant(Vec::new());
            }
            if !matches!(array, Array::$variant(_)) {
                replace(array);
            }
            match array {
                Array::$variant(cells) => cells,
                _ => unreachable!(),
            }
        }
    };
}

impl Cell for f64 {
    const NULL: Self = f64::NAN;
    stored_in!(Number);

    #[inline]
    fn is_null(&self) -> bool {
        self.is_nan()
    }

    #[inline]
    fn same(&self, other: &Self) -> bool {
        (self == other) | (self.is_nan() & other.is_nan())
    }

    fn to_value(&self) -> Value {
        if self.is_nan() { Value::Null } else { Value::Number(*self) }
    }

    fn from_value(value: &Value) -> Self {
        Id::from_value(value).near
    }
}

impl Cell for Id {
    const NULL: Self = Id { near: f64::NULL, rest: 0 };
    stored_in!(Id);

    #[inline]
    fn is_null(&self) -> bool {
        self.near.is_null()
    }

    #[inline]
    fn same(&self, other: &Self) -> bool {
        self.near.same(&other.near) & (self.rest == other.rest)
    }

    fn to_value(&self) -> Value {
        if self.is_long() { Value::Id(*self) } else { self.near.to_value() }
    }

    #[inline]
    fn from_value(value: &Value) -> Self {
        match *value {
            Value::Number(x) => x.into(),
            Value::Id(id) => id,
            _ => Self::NULL,
        }
    }
}

impl Cell for Truth {
    const NULL: Self = Truth::Null;
    stored_in!(Bool);

    #[inline]
    fn is_null(&self) -> bool {
        *self == Truth::Null
    }

    #[inline]
    fn same(&self, other: &Self) -> bool {
        self == other
    }

    fn to_value(&self) -> Value {
        if self.is_null() { Value::Null } else { Value::Bool(self.is_true()) }
    }

    fn from_value(value: &Value) -> Self {
        if let Value::Bool(b) = value { (*b).into() } else { Self::NULL }
    }
}

impl Cell for Text {
    const NULL: Self = None;
    stored_in!(Text);

    #[inline]
    fn is_null(&self) -> bool {
        self.is_none()
    }

    #[inline]
    fn same(&self, other: &Self) -> bool {
        self == other
    }

    fn to_value(&self) -> Value {
        self.clone().map_or(Value::Null, Value::Text)
    }

    fn from_value(value: &Value) -> Self {
        if let Value::Text(text) = value { Some(text.clone()) } else { None }
    }
}

/// The number of a row in another table. No expression has this type, but joins are columns of it.
impl Cell for u32 {
    const NULL: Self = u32::MAX;
    stored_in!(Link);

    #[inline]
    fn is_null(&self) -> bool {
        *self == Self::NULL
    }

    #[inline]
    fn same(&self, other: &Self) -> bool {
        self == other
    }

    fn to_value(&self) -> Value {
        if self.is_null() { Value::Null } else { Value::Number(f64::from(*self)) }
    }

    fn from_value(_: &Value) -> Self {
        Self::NULL
    }
}

#[derive(Debug, Clone)]
pub enum Array {
    Number(Vec<f64>),
    Id(Vec<Id>),
    Bool(Vec<Truth>),
    Text(Vec<Text>),
    Link(Vec<u32>),
}

/// Evaluates `$body` with `$cell` naming the cell type of `$array`.
macro_rules! each_type {
    ($array:expr, $cell:ident => $body:expr) => {
        match $array {
            $crate::data::Array::Number(_) => {
                type $cell = f64;
                $body
            }
            $crate::data::Array::Id(_) => {
                type $cell = $crate::data::Id;
                $body
            }
            $crate::data::Array::Bool(_) => {
                type $cell = $crate::data::Truth;
                $body
            }
            $crate::data::Array::Text(_) => {
                type $cell = $crate::data::Text;
                $body
            }
            $crate::data::Array::Link(_) => {
                type $cell = u32;
                $body
            }
        }
    };
}
pub(crate) use each_type;

impl Default for Array {
    fn default() -> Self {
        Array::Number(Vec::new())
    }
}

impl Array {
    pub fn new(ty: Type) -> Self {
        match ty {
            Type::Number => Array::Number(Vec::new()),
            Type::Id => Array::Id(Vec::new()),
            Type::Bool => Array::Bool(Vec::new()),
            Type::Text | Type::List(_) => Array::Text(Vec::new()),
        }
    }

    #[inline]
    pub fn cells<T: Cell>(&self) -> &[T] {
        T::slice(self)
    }

    pub fn len(&self) -> usize {
        each_type!(self, T => self.cells::<T>().len())
    }

    /// Null beyond the end.
    #[inline]
    pub fn value(&self, index: usize) -> Value {
        each_type!(self, T => self.cells::<T>().get(index).map_or(Value::Null, Cell::to_value))
    }

    pub fn push(&mut self, value: &Value) {
        each_type!(&*self, T => T::vec(self).push(T::from_value(value)));
    }

    /// Pads with nulls to at least `len`.
    pub fn grow(&mut self, len: usize) {
        if len > self.len() {
            each_type!(&*self, T => T::vec(self).resize(len, T::NULL));
        }
    }

    /// Becomes a copy, in the memory that it has.
    pub fn copy_from(&mut self, other: &Array) {
        each_type!(other, T => self.refill(other.cells::<T>().iter().map(T::clone)));
    }

    #[inline]
    pub fn refill<T: Cell>(&mut self, cells: impl Iterator<Item = T>) {
        let vec = T::vec(self);
        vec.clear();
        vec.extend(cells);
    }
}
