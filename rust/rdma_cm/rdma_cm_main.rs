// SPDX-License-Identifier: GPL-2.0

//! The rdma_cm module.

use kernel::prelude::*;

module! {
    type: Module,
    name: "rdma_cm",
    description: "RDMA connection manager, in Rust",
    license: "GPL",
}

struct Module;

impl kernel::Module for Module {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Err(EOPNOTSUPP)
    }
}
