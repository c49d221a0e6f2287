// SPDX-License-Identifier: GPL-2.0

//! The rules of IP addressing over the connection manager (IBTA annex A11), as rdma_cm applies them.

mod addr;
mod header;
pub mod listen;
pub mod multicast;
pub mod port;
mod qkey;
pub mod roce;

pub use addr::{Addr, Family, Host, IbAddr};
pub use header::{HeaderError, IpHeader};
pub use port::PortSpace;
pub use qkey::{QKey, QKeyConflict, QKeySlot};

#[cfg(test)]
pub(crate) fn addr(text: &str) -> Addr {
    Addr::Ip(text.parse().unwrap())
}
