// SPDX-License-Identifier: GPL-2.0

//! Entry points for C.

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
