// SPDX-License-Identifier: GPL-2.0

//! The devices, and the `ib_cm` ids on them. `ib_cm` has no removal event: its consumers are
//! clients of `ib_core`, and destroy their ids when a device leaves.

use crate::{id::Id, SPARED};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use rdma::{
    bindings as c,
    client::{Client, Slot},
    Device,
};

kernel::sync::global_lock! {
    // SAFETY: The module initialises it before anything else.
    pub(crate) unsafe(uninit) static DEVICES: Mutex<Devices> = Devices {
        present: KVec::new(),
        ids: KVVec::new(),
    };
}

pub(crate) struct Devices {
    present: KVec<ARef<Device>>,
    /// Each with its device's address.
    ids: KVVec<(usize, Arc<Id>)>,
}

impl Devices {
    /// The device stays valid while `self` is locked.
    pub(crate) fn by_name(&self, name: &[u8]) -> Result<*mut c::ib_device> {
        let named = |device: &&ARef<Device>| device.name().split(|&c| c == 0).next() == Some(name);
        Ok(self.present.iter().find(named).ok_or(ENODEV)?.as_raw())
    }

    pub(crate) fn has(&self, device: *mut c::ib_device) -> bool {
        self.present.iter().any(|other| other.as_raw() == device)
    }

    pub(crate) fn track(&mut self, device: *mut c::ib_device, id: &Arc<Id>) {
        // A `SPARED` allocation cannot fail.
        let _ = self.ids.push((device as usize, id.clone()), SPARED);
    }

    /// The oldest id that stands for `raw`.
    pub(crate) fn owner(&self, raw: *mut c::ib_cm_id) -> Option<Arc<Id>> {
        let mut ids = self.ids.iter().map(|entry| &entry.1);
        ids.find(|id| id.raw() == raw).cloned()
    }
}

pub(crate) fn forget(id: &Id) {
    // An id that was never made is not tracked, and its maker holds the lock.
    if !id.raw::<()>().is_null() {
        let ids = &mut DEVICES.lock().ids;
        ids.retain(|entry| !core::ptr::eq(&*entry.1, id));
    }
}

/// Stands for one device in `ib_core`'s eyes.
pub(crate) struct Watcher(usize);

impl Client for Watcher {
    const NAME: &'static CStr = c"cm_probe";

    fn slot() -> &'static Slot<Self> {
        static SLOT: Slot<Watcher> = Slot::new();
        &SLOT
    }

    fn add(device: &Device) -> Result<Arc<Self>> {
        let this = Arc::new(Self(device.as_raw() as usize), SPARED)?;
        DEVICES.lock().present.push(device.into(), SPARED)?;
        Ok(this)
    }

    fn remove(this: &Arc<Self>) {
        let next = || {
            let devices = DEVICES.lock();
            let entry = devices.ids.iter().find(|entry| entry.0 == this.0);
            entry.map(|entry| entry.1.clone())
        };
        let is_another = |device: &mut ARef<Device>| device.as_raw() as usize != this.0;
        DEVICES.lock().present.retain(is_another);
        while let Some(id) = next() {
            // Somebody else may get there first.
            let _ = id.destroy();
        }

        // Statics are never dropped.
        let mut devices = DEVICES.lock();
        if devices.present.is_empty() && devices.ids.is_empty() {
            (devices.present, devices.ids) = (KVec::new(), KVVec::new());
        }
    }
}
