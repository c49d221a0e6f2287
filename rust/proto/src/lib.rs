// SPDX-License-Identifier: GPL-2.0

//! The rules of RDMA connection management.
//!
//! Nothing here allocates, reads a clock or knows the kernel. Kbuild compiles it into the modules
//! and cargo into the tests.

// Kbuild adds `no_std` itself.
#![cfg_attr(not(any(test, MODULE)), no_std)]
#![forbid(unsafe_code)]

pub mod path;
mod reject;
pub mod time;
mod values;

pub use reject::RejectReason;
pub use values::{CommId, FlowLabel, Gid, Guid, Psn, Qpn, ServiceId};
