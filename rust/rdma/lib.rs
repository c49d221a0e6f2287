// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over `ib_core` and the network stack, in the manner of the `kernel` crate.
//!
//! Every reference that C counts by hand is a value here, and dropping it lets go.

pub use rdma_bindings as bindings;

pub mod client;
pub mod clock;
pub mod cm;
pub mod cma;
pub mod configfs;
pub mod debugfs;
pub mod device;
pub mod diagnostics;
pub mod export;
pub mod gid;
pub mod global;
pub mod mad;
pub mod net;
pub mod path;
pub mod port_counters;
pub mod random;
pub mod trace;
pub mod tuning;
pub mod work;

pub use device::Device;
pub use gid::GidAttr;
