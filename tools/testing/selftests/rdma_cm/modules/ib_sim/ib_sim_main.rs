// SPDX-License-Identifier: GPL-2.0

//! Two simulated InfiniBand or RoCE adapters with one port each, back to back. For tests only.
//!
//! [`fabric::Fabric`] models both adapters and the cable, under one lock. [`device`] and [`verbs`]
//! present it to ib_core, and [`control`] to tests.

mod connected;
mod control;
mod datagram;
mod device;
mod fabric;
mod interrupt;
mod memory;
mod port;
mod qp;
mod report;
mod ring;
mod roce;
mod verbs;

use control::Control;
use kernel::{debugfs::Scope, prelude::*};
use rdma::bindings as c;

module! {
    type: IbSim,
    name: "ib_sim",
    description: "Simulated InfiniBand adapters for tests",
    license: "GPL",
}

struct IbSim {
    _files: Pin<KBox<Scope<Control>>>,
}

impl kernel::Module for IbSim {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let files = Scope::dir(Control::new(), c"ib_sim", |control, dir| {
            dir.write_only_file(c"control", control);
            dir.read_callback_file(c"qps", control, &report::qps);
            dir.read_callback_file(c"mads", control, &report::mads);
        });
        Ok(Self {
            _files: KBox::pin_init(files, GFP_KERNEL)?,
        })
    }
}
