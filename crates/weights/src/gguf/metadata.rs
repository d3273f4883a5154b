//! GGUF's typed keys and values.

use std::collections::BTreeMap;

use tokenrail_error::{Code, Result};

use crate::files::little_endian;

/// The ids of value types.
pub(super) mod kind {
    pub(crate) const U8: u32 = 0;
    pub(crate) const I8: u32 = 1;
    pub(crate) const U16: u32 = 2;
    pub(crate) const I16: u32 = 3;
    pub(crate) const U32: u32 = 4;
    pub(crate) const I32: u32 = 5;
    pub(crate) const F32: u32 = 6;
    pub(crate) const BOOL: u32 = 7;
    pub(crate) const STRING: u32 = 8;
    pub(crate) const ARRAY: u32 = 9;
    pub(crate) const U64: u32 = 10;
    pub(crate) const I64: u32 = 11;
    pub(crate) const F64: u32 = 12;

    /// Bytes in a value of a fixed-size type.
    pub(crate) fn size(kind: u32) -> Option<usize> {
        match kind {
            U8 | I8 | BOOL => Some(1),
            U16 | I16 => Some(2),
            U32 | I32 | F32 => Some(4),
            U64 | I64 | F64 => Some(8),
            _ => None,
        }
    }
}

/// A value, kept as the file encodes it, so that it is compact and can be written back unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub(super) kind: u32,
    pub(super) bytes: Vec<u8>,
}

/// A file's keys and values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata(pub(super) BTreeMap<String, Value>);

impl Metadata {
    /// The value of a key, if it is there. One of another type is an error.
    pub fn get<T: FromValue>(&self, key: &str) -> Result<Option<T>> {
        let decode = |value: &Value| {
            T::decode(value.kind, &mut value.bytes.as_slice()).ok_or_else(|| {
                Code::ModelInvalid.error(format!("`{key}` is not {}", T::DESCRIPTION))
            })
        };
        self.0.get(key).map(decode).transpose()
    }

    /// The value of a key that has to be there.
    pub fn require<T: FromValue>(&self, key: &str) -> Result<T> {
        let missing = || Code::ModelInvalid.error(format!("the metadata lacks `{key}`"));
        self.get(key)?.ok_or_else(missing)
    }

    /// Whether a key is there, with a value of any type.
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Every key, in alphabetical order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Adds or replaces a key.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.to_owned(), value.into());
    }
}

/// A Rust type that metadata can be read as. Integers of any width are read alike.
pub trait FromValue: Sized {
    /// What a value has to be, for errors.
    const DESCRIPTION: &'static str;

    /// Takes one value of type `kind` off the front of `bytes`.
    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self>;
}

fn take_bits(kind: u32, bytes: &mut &[u8]) -> Option<u64> {
    bytes.split_off(..kind::size(kind)?).map(little_endian)
}

fn take_integer(kind: u32, bytes: &mut &[u8]) -> Option<i64> {
    let bits = take_bits(kind, bytes)?;
    match kind {
        kind::U8 | kind::U16 | kind::U32 | kind::U64 => bits.try_into().ok(),
        kind::I8 => Some((bits as i8).into()),
        kind::I16 => Some((bits as i16).into()),
        kind::I32 => Some((bits as i32).into()),
        kind::I64 => Some(bits.cast_signed()),
        _ => None,
    }
}

impl FromValue for u8 {
    const DESCRIPTION: &'static str = "a byte";

    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self> {
        let bits = take_bits(kind, bytes)?;
        matches!(kind, kind::U8 | kind::I8).then_some(bits as u8)
    }
}

impl FromValue for u32 {
    const DESCRIPTION: &'static str = "a whole number";

    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self> {
        take_integer(kind, bytes)?.try_into().ok()
    }
}

impl FromValue for i32 {
    const DESCRIPTION: &'static str = "an integer";

    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self> {
        take_integer(kind, bytes)?.try_into().ok()
    }
}

impl FromValue for f32 {
    const DESCRIPTION: &'static str = "a number";

    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self> {
        match kind {
            kind::F32 => Some(f32::from_bits(take_bits(kind, bytes)? as u32)),
            kind::F64 => Some(f64::from_bits(take_bits(kind, bytes)?) as f32),
            _ => Some(take_integer(kind, bytes)? as f32),
        }
    }
}

impl FromValue for bool {
    const DESCRIPTION: &'static str = "true or false";

    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self> {
        let bits = take_bits(kind, bytes)?;
        (kind == kind::BOOL).then_some(bits != 0)
    }
}

impl FromValue for String {
    const DESCRIPTION: &'static str = "UTF-8 text";

    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self> {
        let len = take_bits(kind::U64, bytes).filter(|_| kind == kind::STRING)?;
        let text = bytes.split_off(..usize::try_from(len).ok()?)?;
        str::from_utf8(text).ok().map(str::to_owned)
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    const DESCRIPTION: &'static str = "an array of the right type (and UTF-8, if text)";

    fn decode(kind: u32, bytes: &mut &[u8]) -> Option<Self> {
        let item_kind = take_bits(kind::U32, bytes).filter(|_| kind == kind::ARRAY)?;
        let count = take_bits(kind::U64, bytes)?;
        let items = (0..count).map(|_| T::decode(item_kind as u32, bytes));
        items.collect()
    }
}

pub(super) fn push_string(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u64).to_le_bytes());
    bytes.extend(text.as_bytes());
}

macro_rules! encodings {
    ($($type:ty => $kind:expr, $push:expr;)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                let push: fn(&mut Vec<u8>, $type) = $push;
                let mut bytes = Vec::new();
                push(&mut bytes, value);
                Self { kind: $kind, bytes }
            }
        }

        impl From<Vec<$type>> for Value {
            fn from(values: Vec<$type>) -> Self {
                let push: fn(&mut Vec<u8>, $type) = $push;
                let mut bytes = $kind.to_le_bytes().to_vec();
                bytes.extend((values.len() as u64).to_le_bytes());
                values.into_iter().for_each(|value| push(&mut bytes, value));
                Self { kind: kind::ARRAY, bytes }
            }
        }
    )*};
}

encodings! {
    u8 => kind::U8, |bytes, n| bytes.push(n);
    u32 => kind::U32, |bytes, n| bytes.extend(n.to_le_bytes());
    i32 => kind::I32, |bytes, n| bytes.extend(n.to_le_bytes());
    f32 => kind::F32, |bytes, n| bytes.extend(n.to_le_bytes());
    bool => kind::BOOL, |bytes, flag| bytes.push(flag.into());
    String => kind::STRING, |bytes, text| push_string(bytes, &text);
}
