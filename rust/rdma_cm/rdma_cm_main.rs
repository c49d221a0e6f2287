// SPDX-License-Identifier: GPL-2.0

//! The RDMA connection manager: IP addressing and one interface over InfiniBand, RoCE and iWARP.
//!
//! `Documentation/rdma_cm.rst` describes the structure and gives the lock order.

#![deny(unsafe_code)]

mod adapter;
mod answers;
mod configfs;
#[allow(unsafe_code)]
mod entry;
mod explain;
mod id;
mod listing;
mod namespace;
mod neighbours;
mod ports;
mod select;
mod settings;
mod slab;

use adapter::Adapter;
use explain::{Cause, Count};
use id::Id;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};
use namespace::Namespace;
use rdma::{
    bindings, client,
    cma::{resolver, sa},
    debugfs,
    diagnostics::Diagnostics,
    global::{Installed, Quiesce},
    net,
    work::Dispatcher,
};
use slab::Slab;

module! {
    type: Module,
    name: "rdma_cm",
    description: "RDMA connection manager, in Rust",
    license: "GPL",
}

/// What the whole module shares. A connection's path takes none of these locks.
#[pin_data]
struct Manager {
    /// Delivers our own events. A sleeping handler gets a worker to itself.
    queue: Dispatcher,
    sa: sa::Client,
    diagnostics: Arc<Diagnostics<Cause, Count>>,
    /// The wildcard listeners, by address. Devices come and go under this lock too, so that each
    /// listener meets each device once.
    #[pin]
    wildcards: Mutex<RBTree<usize, Arc<Id>>>,
    /// In the order of their arrival, which decides between two that serve one address.
    #[pin]
    adapters: Mutex<KVec<Arc<Adapter>>>,
    #[pin]
    namespaces: Mutex<Slab<Arc<Namespace>>>,
}

impl Manager {
    fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            try_pin_init!(Self {
                queue: Dispatcher::new([c"rdma_cm", c"rdma_cm_burst"], bindings::WQ_MEM_RECLAIM)?,
                sa: sa::Client::new()?,
                diagnostics: Diagnostics::new()?,
                wildcards <- new_mutex!(RBTree::new(), "rdma_cm::wildcards"),
                adapters <- new_mutex!(KVec::new(), "rdma_cm::adapters"),
                namespaces <- new_mutex!(Slab::new(), "rdma_cm::namespaces"),
            }),
            GFP_KERNEL,
        )
    }
}

impl Quiesce for Manager {
    fn quiesce(&self) {
        resolver::wait_for_callbacks();
        self.queue.flush();
    }
}

/// Everything that can call into the module, in the order in which it is stopped.
struct Module {
    _debugfs: debugfs::Directory,
    _configfs: rdma::configfs::Registration,
    _client: client::Registration<Adapter>,
    _notifiers: net::notifier::Registration,
    _namespaces: net::PerNetRegistration<Namespace>,
    _manager: Installed<Manager>,
}

impl kernel::Module for Module {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let manager = entry::MANAGER.install(Manager::new()?)?;
        let namespaces = net::PerNetRegistration::new()?;
        let notifiers = net::notifier::Registration::new::<Namespace>()?;
        let client = client::Registration::new()?;
        let configfs = configfs::register::<Adapter>(module)?;
        let debugfs = manager
            .diagnostics
            .publish(module, c"rdma_cm", listing::Ids)?;
        pr_info!("RDMA connection manager, in Rust\n");
        Ok(Self {
            _debugfs: debugfs,
            _configfs: configfs,
            _client: client,
            _notifiers: notifiers,
            _namespaces: namespaces,
            _manager: manager,
        })
    }
}
