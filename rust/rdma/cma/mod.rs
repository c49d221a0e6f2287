// SPDX-License-Identifier: GPL-2.0

//! What rdma_cm stands on: the structures that it shares with C, and the services below it.

pub mod address;
pub mod event;
pub mod ib;
pub mod id;
pub mod iw;
mod port;
pub mod qp;
pub mod resolver;
pub mod sa;

use core::num::NonZeroI32;
use kernel::prelude::*;

/// A random number that peers cannot predict.
pub fn random() -> u32 {
    // SAFETY: It has no requirements.
    unsafe { crate::bindings::random_u32() }
}

/// A handler's answer that gives a transport's id back to the transport, which then destroys it.
///
/// # Invariants
///
/// Nothing in Rust will use the id at `address` again.
#[must_use = "the transport destroys the id only if its handler returns this"]
pub struct HandedBack {
    address: usize,
    code: NonZeroI32,
}

impl HandedBack {
    /// What the handler of the id at `raw` returns to C.
    fn code<T>(answer: Result<(), Self>, raw: *mut T) -> c_int {
        match answer {
            Err(back) if back.address == raw.addr() => back.code.get(),
            _ => 0,
        }
    }
}

/// Borrows private data from C, where null stands for none.
///
/// # Safety
///
/// `data` must be null, or readable for `length` bytes during `'a`.
unsafe fn bytes<'a>(data: *const c_void, length: usize) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: As the caller promises.
    unsafe { core::slice::from_raw_parts(data.cast(), length) }
}

/// Private data as C takes it. The interfaces count it in one byte.
fn private_data(data: &[u8]) -> Result<(*const c_void, u8)> {
    let start = if data.is_empty() {
        core::ptr::null()
    } else {
        data.as_ptr().cast()
    };
    Ok((start, data.len().try_into()?))
}
