// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and the ids that are on each.

use crate::{
    answers::Answers,
    configfs,
    entry::manager,
    id::{Id, PathQuestion},
    namespace::Namespace,
    settings::Settings,
    slab::{self, Slab},
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, new_condvar, new_mutex, Arc, CondVar, Mutex},
};
use proto::report::Name;
use rdma::{
    bindings,
    client::{Client, Slot},
    device::Port,
    trace::rdma_cma as trace,
    Device,
};

struct Users {
    ids: Slab<Arc<Id>>,
    leaving: bool,
}

/// A device that can make connections.
#[pin_data]
pub(crate) struct Adapter {
    pub(crate) device: ARef<Device>,
    /// One for each port.
    settings: KVec<Settings>,
    #[pin]
    pub(crate) paths: Answers<PathQuestion>,
    #[pin]
    users: Mutex<Users>,
    #[pin]
    deserted: CondVar,
}

impl Adapter {
    /// The devices, in the order of their arrival. It is exact only under `Manager::wildcards`.
    pub(crate) fn all() -> impl Iterator<Item = Arc<Self>> {
        (0..).map_while(|index: usize| manager().adapters.lock().get(index).cloned())
    }

    pub(crate) fn settings(&self, port: Port<'_>) -> Result<&Settings> {
        let index = port
            .number()
            .wrapping_sub(*self.device.port_numbers().start());
        self.settings.get(index as usize).ok_or(EINVAL)
    }

    /// Whether its connections go through iw_cm rather than ib_cm.
    pub(crate) fn is_iwarp(&self) -> bool {
        self.device.node_type() == bindings::RDMA_NODE_RNIC
    }

    /// Counts `id` as a user, unless the device is going. Port zero stands for all.
    pub(crate) fn attach(self: &Arc<Self>, id: &Arc<Id>, port: u32) -> Result<Attachment> {
        let (port, mut users) = (port.try_into()?, self.users.lock());
        if users.leaving {
            return Err(ENODEV);
        }
        let slot = users.ids.insert(id.clone())?;
        Ok(Attachment {
            adapter: self.clone(),
            slot,
            port,
        })
    }
}

/// An id's place on a device. The device's removal waits for it to be dropped.
pub(crate) struct Attachment {
    pub(crate) adapter: Arc<Adapter>,
    slot: u32,
    port: u16,
}

impl Attachment {
    /// The port, unless the id listens on all of them.
    pub(crate) fn port(&self) -> Result<Port<'_>> {
        self.adapter.device.port(self.port.into()).ok_or(EINVAL)
    }

    pub(crate) fn port_number(&self) -> u32 {
        self.port.into()
    }

    pub(crate) fn settings(&self) -> Result<&Settings> {
        self.adapter.settings(self.port()?)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut users = self.adapter.users.lock();
        users.ids.remove(self.slot);
        if users.leaving && users.ids.is_empty() {
            self.adapter.deserted.notify_all();
        }
    }
}

impl Client for Adapter {
    const NAME: &'static CStr = c"cma";

    fn slot() -> &'static Slot<Self> {
        static SLOT: Slot<Adapter> = Slot::new();
        &SLOT
    }

    fn add(device: &Device) -> Result<Arc<Self>> {
        let connects = |port: Port<'_>| {
            port.has(bindings::RDMA_CORE_CAP_IB_CM | bindings::RDMA_CORE_CAP_IW_CM)
        };
        if !device.ports().any(connects) {
            return Err(EOPNOTSUPP);
        }
        let mut settings = KVec::new();
        for port in device.ports() {
            settings.push(Settings::new(port.gid_types()), GFP_KERNEL)?;
        }
        let this = Arc::pin_init(
            pin_init!(Self {
                device: device.into(),
                settings,
                paths <- Answers::new(),
                users <- new_mutex!(Users { ids: Slab::new(), leaving: false }, "rdma_cm::Adapter::users"),
                deserted <- new_condvar!(),
            }),
            GFP_KERNEL,
        )?;

        let wildcards = manager().wildcards.lock();
        manager().adapters.lock().push(this.clone(), GFP_KERNEL)?;
        for listener in wildcards.values() {
            // One listener's trouble must not take the device from everybody else.
            if let Err(error) = listener.extend_to(&this) {
                let name = Name::new(&device.name());
                pr_warn!(
                    "{}\n",
                    format_args!("a wildcard listener cannot use {name}: {error:?}")
                );
            }
        }
        trace::add_one(device);
        Ok(this)
    }

    fn remove(this: &Arc<Self>) {
        trace::remove_one(&this.device);
        {
            let _wildcards = manager().wildcards.lock();
            manager()
                .adapters
                .lock()
                .retain(|adapter| !Arc::ptr_eq(adapter, this));
        }
        for namespace in Namespace::all() {
            namespace.hints.lock().forget(this);
        }

        this.users.lock().leaving = true;
        for id in slab::walk(|from| this.users.lock().ids.first_from(from)) {
            id.device_removed(this);
        }
        let mut users = this.users.lock();
        while !users.ids.is_empty() {
            this.deserted.wait(&mut users);
        }
    }
}

impl configfs::Devices for Adapter {
    fn with_named<R>(name: &CStr, f: impl FnOnce(&Device, &[Settings]) -> R) -> Option<R> {
        let adapters = manager().adapters.lock();
        let named =
            |adapter: &&Arc<Self>| CStr::from_bytes_until_nul(&adapter.device.name()) == Ok(name);
        adapters
            .iter()
            .find(named)
            .map(|adapter| f(&adapter.device, &adapter.settings))
    }
}
