// SPDX-License-Identifier: GPL-2.0

//! What bindgen generates from the target kernel's headers.
//!
//! This is a crate of its own so that a change to the wrappers does not recompile it.

#![allow(
    clippy::all,
    clippy::pedantic,
    clippy::restriction,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

type __kernel_size_t = usize;
#[allow(dead_code)]
type __kernel_ssize_t = isize;

include!(env!("RDMA_BINDINGS"));
