use crate::error::{c_string, check};
use crate::{sys, Error, ErrorKind, Result};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{mem, ops, ptr, slice};

const MAX_DEPTH: usize = 64;

/// Settings, options and results: a tree shaped like JSON, whose strings may hold any bytes.
/// Indexing by a key that is not there gives `Null`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Vec<u8>),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

impl Value {
    /// A map of these entries, less the `Null` ones.
    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        let entries = entries.into_iter().filter(|(_, item)| *item != Self::Null);
        Self::Map(entries.map(|(key, item)| (key.into(), item)).collect())
    }

    /// Parses JSON.
    pub fn from_json(text: &str) -> Result<Self> {
        // SAFETY: the slice is valid, and the result is ours.
        let parsed = Owned(unsafe { sys::abx_value_from_json(text.as_ptr().cast(), text.len()) });
        // SAFETY: `parsed` is alive.
        let problem = unsafe { sys::string(sys::abx_value_error(parsed.0)) };
        if !problem.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        // SAFETY: `parsed` is alive.
        Ok(unsafe { Self::copy_of(parsed.0) })
    }

    /// One line of JSON that is safe on a terminal. Bytes that are not UTF-8 become U+FFFD.
    pub fn to_json(&self) -> Result<String> {
        let value = self.to_c()?;
        // SAFETY: `value` is alive, and the text is ours to free.
        Ok(unsafe { sys::take_string(sys::abx_value_to_json(value.0, 0)) })
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(*truth),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::String(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// `None` also for a string that is not UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        std::str::from_utf8(self.as_bytes()?).ok()
    }

    /// Empty for what is no list.
    pub fn items(&self) -> &[Value] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    pub(crate) fn is_true(&self) -> bool {
        *self == Self::Bool(true)
    }

    pub(crate) fn number<T: TryFrom<i64> + Default>(&self) -> T {
        self.as_int().and_then(|number| number.try_into().ok()).unwrap_or_default()
    }

    pub(crate) fn text(&self) -> Option<String> {
        self.as_bytes().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    pub(crate) fn path(&self) -> Option<PathBuf> {
        self.as_bytes().map(|bytes| OsStr::from_bytes(bytes).into())
    }

    /// `raw` must be null or alive.
    pub(crate) unsafe fn copy_of(raw: sys::Given) -> Self {
        match sys::abx_value_kind(raw) {
            sys::ABX_VALUE_BOOL => Self::Bool(sys::abx_value_as_int(raw) != 0),
            sys::ABX_VALUE_INT => Self::Int(sys::abx_value_as_int(raw)),
            sys::ABX_VALUE_FLOAT => Self::Float(sys::abx_value_as_float(raw)),
            sys::ABX_VALUE_STRING => {
                let mut len = 0;
                let bytes = sys::abx_value_as_string(raw, &mut len);
                Self::String(slice::from_raw_parts(bytes.cast(), len).to_vec())
            }
            sys::ABX_VALUE_LIST => {
                let indexes = 0..sys::abx_value_count(raw);
                Self::List(indexes.map(|i| Self::copy_of(sys::abx_value_at(raw, i))).collect())
            }
            sys::ABX_VALUE_MAP => {
                let mut map = BTreeMap::new();
                let mut key = sys::abx_value_next_key(raw, ptr::null());
                while !key.is_null() {
                    map.insert(sys::string(key), Self::copy_of(sys::abx_value_get(raw, key)));
                    key = sys::abx_value_next_key(raw, key);
                }
                Self::Map(map)
            }
            _ => Self::Null,
        }
    }

    pub(crate) fn to_c(&self) -> Result<Owned> {
        self.to_c_at(0)
    }

    fn to_c_at(&self, depth: usize) -> Result<Owned> {
        if depth > MAX_DEPTH {
            return Err(Error::new(ErrorKind::Invalid, "a value is nested too deeply"));
        }
        // SAFETY: each value is owned once, by an Owned or by the list or map that takes it.
        unsafe {
            Ok(match self {
                Self::Null => Owned(sys::abx_value_null()),
                Self::Bool(truth) => Owned(sys::abx_value_bool((*truth).into())),
                Self::Int(number) => Owned(sys::abx_value_int(*number)),
                Self::Float(number) if number.is_finite() => Owned(sys::abx_value_float(*number)),
                Self::Float(number) => {
                    return Err(Error::new(ErrorKind::Invalid, format!("{number} is not finite")))
                }
                Self::String(bytes) => {
                    Owned(sys::abx_value_bytes(bytes.as_ptr().cast(), bytes.len()))
                }
                Self::List(items) => {
                    let list = Owned(sys::abx_value_list());
                    for item in items {
                        check(sys::abx_value_append(list.0, item.to_c_at(depth + 1)?.give()))?;
                    }
                    list
                }
                Self::Map(entries) => {
                    let map = Owned(sys::abx_value_map());
                    for (key, item) in entries {
                        let key = c_string(key, "a key")?;
                        check(sys::abx_value_set(
                            map.0,
                            key.as_ptr(),
                            item.to_c_at(depth + 1)?.give(),
                        ))?;
                    }
                    map
                }
            })
        }
    }
}

/// An `abx_value` that is ours to free.
pub(crate) struct Owned(*mut sys::abx_value);

// SAFETY: a value belongs to no thread, and this is its only owner.
unsafe impl Send for Owned {}

impl Owned {
    pub(crate) fn as_ptr(&self) -> sys::Given {
        self.0
    }

    fn give(mut self) -> *mut sys::abx_value {
        mem::replace(&mut self.0, ptr::null_mut())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it is ours, or null.
        unsafe { sys::abx_value_free(self.0) }
    }
}

impl ops::Index<&str> for Value {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        static NULL: Value = Value::Null;
        match self {
            Self::Map(entries) => entries.get(key).unwrap_or(&NULL),
            _ => &NULL,
        }
    }
}

macro_rules! conversions {
    ($($from:ty: |$it:ident| $value:expr,)*) => {
        $(impl From<$from> for Value {
            fn from($it: $from) -> Self {
                $value
            }
        })*
    };
}

conversions! {
    bool: |truth| Self::Bool(truth),
    i32: |number| Self::Int(number.into()),
    u32: |number| Self::Int(number.into()),
    i64: |number| Self::Int(number),
    f64: |number| Self::Float(number),
    &str: |text| Self::String(text.into()),
    String: |text| Self::String(text.into()),
    &[u8]: |bytes| Self::String(bytes.into()),
    &OsStr: |text| text.as_bytes().into(),
    &Path: |path| path.as_os_str().into(),
    PathBuf: |path| path.as_os_str().into(),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(item: Option<T>) -> Self {
        item.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}
