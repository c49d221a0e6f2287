// SPDX-License-Identifier: GPL-2.0

//! Commands and replies. A value is a decimal number, or `x` and bytes in hexadecimal.

use crate::SPARED;
use core::{
    fmt::{self, Display, Write},
    str::FromStr,
};
use kernel::prelude::*;

/// The arguments of a command, or those of them whose keys start with a prefix.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    text: &'a str,
    prefix: &'a str,
}

impl<'a> Arguments<'a> {
    /// Splits a command into its name and its arguments.
    pub(crate) fn parse(line: &'a str) -> (&'a str, Self) {
        let (name, text) = line.split_once(' ').unwrap_or((line, ""));
        (name, Self { text, prefix: "" })
    }

    fn pairs(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let words = self.text.split(' ');
        words.filter_map(move |word| word.strip_prefix(self.prefix)?.split_once('='))
    }

    fn value(self, key: &str) -> Option<&'a str> {
        self.pairs().find(|pair| pair.0 == key).map(|pair| pair.1)
    }

    /// The arguments under `prefix`, if there are any.
    pub(crate) fn group(self, prefix: &'a str) -> Option<Self> {
        let group = Self { prefix, ..self };
        group.pairs().next().map(|_| group)
    }

    pub(crate) fn has(self, key: &str) -> bool {
        self.value(key).is_some()
    }

    /// A number, which is zero when absent.
    pub(crate) fn number<T: FromStr + Default>(self, key: &str) -> Result<T> {
        self.value(key)
            .map_or(Ok(T::default()), |text| text.parse().map_err(|_| EPROTO))
    }

    /// A string of bytes, which is empty when absent.
    pub(crate) fn bytes(self, key: &str) -> Result<KVec<u8>> {
        let digits = self.value(key).unwrap_or("x").strip_prefix('x');
        let mut bytes = KVec::new();
        for pair in digits.ok_or(EPROTO)?.as_bytes().chunks(2) {
            let byte = u8::from_str_radix(core::str::from_utf8(pair)?, 16);
            bytes.push(byte.map_err(|_| EPROTO)?, SPARED)?;
        }
        Ok(bytes)
    }

    /// A string of bytes, padded with zeroes.
    pub(crate) fn array<const N: usize>(self, key: &str) -> Result<[u8; N]> {
        let bytes = self.bytes(key)?;
        let mut array = [0; N];
        let start = array.get_mut(..bytes.len()).ok_or(EPROTO)?;
        start.copy_from_slice(&bytes);
        Ok(array)
    }

    /// Private data or the like.
    pub(crate) fn data(self, key: &str) -> Result<Data> {
        let bytes = self.bytes(key)?;
        let len = bytes.len().try_into().map_err(|_| EPROTO)?;
        Ok(Data { bytes, len })
    }
}

/// Bytes that C takes as a pointer, null when there are none, and a `u8` length.
pub(crate) struct Data {
    bytes: KVec<u8>,
    pub(crate) len: u8,
}

impl Data {
    pub(crate) fn as_ptr(&self) -> *const c_void {
        match self.len {
            0 => core::ptr::null(),
            _ => self.bytes.as_ptr().cast(),
        }
    }
}

/// A reply or an event under construction.
pub(crate) struct Reply {
    text: KVec<u8>,
    prefix: &'static str,
}

impl Write for Reply {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text
            .extend_from_slice(text.as_bytes(), SPARED)
            .map_err(|_| fmt::Error)
    }
}

// Writing cannot fail, since `SPARED` allocations do not.
impl Reply {
    pub(crate) fn new() -> Self {
        Self {
            text: KVec::new(),
            prefix: "",
        }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.text
    }

    pub(crate) fn number(&mut self, key: &str, value: impl Display) {
        let prefix = self.prefix;
        let _ = write!(self, "{prefix}{key}={value} ");
    }

    pub(crate) fn bytes(&mut self, key: &str, bytes: &[u8]) {
        let prefix = self.prefix;
        let _ = write!(self, "{prefix}{key}=x");
        for byte in bytes {
            let _ = write!(self, "{byte:02x}");
        }
        let _ = self.write_str(" ");
    }

    /// Adds the bytes at `start`, unless it is null.
    ///
    /// # Safety
    ///
    /// `start` must be null or valid for reading `len` bytes.
    pub(crate) unsafe fn memory<T>(&mut self, key: &str, start: *const T, len: usize) {
        if !start.is_null() {
            // SAFETY: By the caller's promise.
            let bytes = unsafe { core::slice::from_raw_parts(start.cast(), len) };
            self.bytes(key, bytes);
        }
    }

    /// Adds the string at `start`, unless it is null.
    ///
    /// # Safety
    ///
    /// `start` must be null or point to a C string.
    pub(crate) unsafe fn string(&mut self, key: &str, start: *const c_char) {
        if !start.is_null() {
            // SAFETY: By the caller's promise.
            self.bytes(key, unsafe { CStr::from_char_ptr(start) }.to_bytes());
        }
    }

    /// Puts `prefix` before the keys that `add` adds.
    pub(crate) fn group(&mut self, prefix: &'static str, add: impl FnOnce(&mut Self)) {
        self.prefix = prefix;
        add(self);
        self.prefix = "";
    }
}

/// Adds numeric fields of a struct to a reply under their own names. `name()` is a bit field.
macro_rules! report {
    ($reply:expr, $from:expr; $($field:ident $(($($none:tt)*))?),*) => {{
        $($reply.number(stringify!($field), $from.$field $(($($none)*))?);)*
    }};
}
pub(crate) use report;

/// Sets numeric fields of a struct from the arguments of the same names.
macro_rules! fill {
    ($into:expr, $arguments:expr; $($field:ident),*) => {{
        $($into.$field = $arguments.number(stringify!($field))?;)*
    }};
}
pub(crate) use fill;
