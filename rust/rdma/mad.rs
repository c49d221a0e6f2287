// SPDX-License-Identifier: GPL-2.0

//! Management datagrams on a port's general services QP.
//!
//! C header: `include/rdma/ib_mad.h`

mod address;
mod agent;
mod reachability;
mod received;

pub use address::{AhAttr, NextHop};
pub use agent::{AddressHandle, Agent, Receiver, Registration};
pub use received::{ReceivedMad, RoutingHeader};
