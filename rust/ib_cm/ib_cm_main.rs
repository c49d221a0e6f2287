// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand and RoCE connection manager.
//!
//! The protocol is in the `proto` crate. This module gives it tables, timers, a wire and threads.
//! `Documentation/architecture.rst` has the lock order.

#![deny(unsafe_code)]

mod adapter;
mod batch;
#[allow(unsafe_code)]
mod exports;
mod fifo;
mod handles;
mod id;
mod index;
mod listener;
mod port;
mod receive;
mod records;
mod report;
mod request;
mod resolver;
mod route;
mod shared;
mod tables;
mod trace;
mod window;

use adapter::Adapter;
use kernel::{alloc::Flags, prelude::*};
use rdma::{client, debugfs::Directory, global::Installed};
use shared::{Shared, SHARED};

module! {
    type: Module,
    name: "ib_cm",
    description: "InfiniBand and RoCE connection manager, in Rust",
    license: "GPL",
}

/// Dropped in this order.
struct Module {
    _debugfs: Directory,
    _client: client::Registration<Adapter>,
    _shared: Installed<Shared>,
}

impl kernel::Module for Module {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let shared = SHARED.install(Shared::new()?)?;
        let client = client::Registration::new()?;
        let debugfs =
            shared
                .diagnostics
                .publish(module, c"ib_cm", report::IdList(shared.clone()))?;
        pr_info!("connection manager in Rust loaded\n");
        Ok(Self {
            _debugfs: debugfs,
            _client: client,
            _shared: shared,
        })
    }
}

/// For allocating under a spinlock. A failure is counted, and a peer must not fill the log with it.
fn atomic() -> Flags {
    GFP_ATOMIC | __GFP_NOWARN
}

/// 2^64 over the golden ratio. A product with it has all of the other factor in its top bits.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
