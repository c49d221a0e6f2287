// SPDX-License-Identifier: GPL-2.0

//! Management datagrams on a port's general services QP.
//!
//! C header: `include/rdma/ib_mad.h`

mod address;
mod agent;
mod handle;
mod reachability;
mod received;
mod send;

pub use address::{AhAttr, NextHop};
pub use agent::{Agent, Receiver, Registration};
pub use handle::AddressHandle;
pub use received::{ReceivedMad, RoutingHeader};
pub use send::{SendBuffer, Target};
