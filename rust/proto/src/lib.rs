// SPDX-License-Identifier: GPL-2.0

//! The rules of RDMA connection management.
//!
//! Nothing here allocates, reads a clock or knows the kernel. Kbuild compiles it into the modules
//! and cargo into the tests.

// Kbuild adds `no_std` itself.
#![cfg_attr(not(any(test, MODULE)), no_std)]
#![forbid(unsafe_code)]

pub mod cma;
pub mod connection;
pub mod effects;
pub mod exchange;
pub mod keyed;
pub mod knobs;
pub mod message;
pub mod path;
pub mod peer;
mod reject;
pub mod report;
pub mod retry;
pub mod service;
pub mod sidr;
pub mod stateless;
pub mod time;
mod values;

pub use reject::RejectReason;
pub use values::{CommId, FlowLabel, Gid, Guid, Psn, Qpn, ServiceId};
