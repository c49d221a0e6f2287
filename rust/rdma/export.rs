// SPDX-License-Identifier: GPL-2.0

//! Entry points for C.

use kernel::prelude::*;

/// What C expects of a call that gives no value: zero, or a negative errno.
#[inline]
pub fn errno(result: Result) -> c_int {
    result.err().map_or(0, Error::to_errno)
}

/// Defines functions that C calls by name, and checks each against its C prototype.
///
/// The `EXPORT_SYMBOL` lines are in `rust/helpers`.
#[macro_export]
macro_rules! exports {
    ($(
        $(#[$meta:meta])*
        unsafe fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    )*) => {$(
        $(#[$meta])*
        #[no_mangle]
        unsafe extern "C" fn $name($($arg: $type),*) $(-> $result)? $body

        const _: [unsafe extern "C" fn($($type),*) $(-> $result)?; 2] =
            [$name, $crate::bindings::$name];
    )*};
}
