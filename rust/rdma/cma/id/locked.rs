// SPDX-License-Identifier: GPL-2.0

//! The fields of an id that change, under its lock.

use super::CmId;
use crate::{
    bindings,
    cma::{
        address::{self, Link},
        ib, iw,
        sa::{PathRecord, ServiceRecord},
    },
    Device, GidAttr,
};
use core::{
    mem::offset_of,
    ops::{Deref, DerefMut},
    ptr,
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, MutexGuard},
};
use proto::{
    cma::Addr,
    report::{Name, Owner},
};

/// An id's paths, and the GID entry that they start from.
pub struct Route<'a> {
    /// The path for management messages, and for data unless the next two say otherwise.
    pub primary: &'a PathRecord,
    /// The path for data that comes in.
    pub inbound: Option<&'a PathRecord>,
    /// The path for data that goes out.
    pub outbound: Option<&'a PathRecord>,
    /// The source GID's entry.
    pub gid: Option<&'a GidAttr>,
}

/// Access to a [`CmId`]'s fields, and by `Deref` to its `T`.
pub struct Locked<'a, T> {
    pub(super) id: &'a CmId<T>,
    pub(super) guard: MutexGuard<'a, T>,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T: Unpin> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// Takes the id out of its device's resource list, and lets go of the device and the GID entry.
///
/// # Safety
///
/// The caller must have the only access to `raw`'s fields.
pub(super) unsafe fn detach(raw: *mut bindings::rdma_id_private) {
    // SAFETY: By `CmId`'s invariant both references are the id's own. The list needs the device.
    unsafe {
        if (*raw).res.valid {
            bindings::rdma_restrack_del(&raw mut (*raw).res);
        }
        let gid = ptr::replace(
            &raw mut (*raw).id.route.addr.dev_addr.sgid_attr,
            ptr::null(),
        );
        drop(ptr::NonNull::new(gid.cast_mut()).map(|gid| ARef::<GidAttr>::from_raw(gid.cast())));
        let device = ptr::replace(&raw mut (*raw).id.device, ptr::null_mut());
        drop(ptr::NonNull::new(device).map(|device| ARef::<Device>::from_raw(device.cast())));
    }
}

/// Room for one path, in the list links that only the C module would use.
pub(super) fn embedded_path(raw: *mut bindings::rdma_id_private) -> *mut PathRecord {
    const START: usize = offset_of!(bindings::rdma_id_private, bind_list);
    kernel::static_assert!(
        START + size_of::<PathRecord>() <= offset_of!(bindings::rdma_id_private, state)
    );
    raw.wrapping_byte_add(START).cast()
}

/// Copies `values` to an allocation that `kfree` can release.
fn duplicate<R: Copy>(values: &[R]) -> Result<*mut R> {
    let mut copy = KVec::with_capacity(values.len(), GFP_KERNEL)?;
    copy.extend_from_slice(values, GFP_KERNEL)?;
    Ok(if values.is_empty() {
        ptr::null_mut()
    } else {
        copy.into_raw_parts().0
    })
}

/// # Safety
///
/// `field` must be writable, and null or a pointer to at least one record.
unsafe fn store_path(field: *mut *mut PathRecord, path: &PathRecord) -> Result {
    // SAFETY: As the caller promises.
    unsafe {
        match (*field).as_mut() {
            Some(held) => *held = *path,
            None => *field = duplicate(&[*path])?,
        }
    }
    Ok(())
}

impl<T> Locked<'_, T> {
    pub(super) fn raw(&self) -> *mut bindings::rdma_id_private {
        self.id.raw.get()
    }

    fn c_route(&self) -> *mut bindings::rdma_route {
        // SAFETY: It is a field of a live structure.
        unsafe { &raw mut (*self.raw()).id.route }
    }

    /// The local address.
    pub fn source(&self) -> Option<Addr> {
        // SAFETY: The lock is held.
        unsafe { address::load(&raw const (*self.c_route()).addr.src_addr) }
    }

    /// Sets the local address.
    pub fn set_source(&mut self, source: &Addr) {
        // SAFETY: The lock is held.
        unsafe { address::store(&raw mut (*self.c_route()).addr.src_addr, source) }
    }

    /// The peer's address.
    pub fn destination(&self) -> Option<Addr> {
        // SAFETY: The lock is held.
        unsafe { address::load(&raw const (*self.c_route()).addr.dst_addr) }
    }

    /// Sets the peer's address.
    pub fn set_destination(&mut self, destination: &Addr) {
        // SAFETY: The lock is held.
        unsafe { address::store(&raw mut (*self.c_route()).addr.dst_addr, destination) }
    }

    /// The link-layer addresses.
    pub fn link(&self) -> Link {
        // SAFETY: The lock is held.
        unsafe { Link::load(&raw const (*self.c_route()).addr.dev_addr) }
    }

    /// The index of the link's netdev, or zero for none.
    pub fn interface(&self) -> u32 {
        // SAFETY: The lock is held.
        unsafe { (*self.c_route()).addr.dev_addr.bound_dev_if as u32 }
    }

    /// Sets the link-layer addresses.
    pub fn set_link(&mut self, link: &Link) {
        // SAFETY: The lock is held.
        unsafe { link.store(&raw mut (*self.c_route()).addr.dev_addr) }
    }

    /// Puts the id on a device, and in that device's resource list. Port zero stands for all.
    pub fn attach(&mut self, device: &Device, port: u32, gid: Option<ARef<GidAttr>>) {
        let raw = self.raw();
        // SAFETY: The lock is held, and the id takes both references. An id that has never been
        // attached is not in a list.
        unsafe {
            if !(*raw).id.device.is_null() || (*raw).res.no_track() != 0 {
                return;
            }
            let link = &raw mut (*raw).id.route.addr.dev_addr;
            (*link).sgid_attr = gid.map_or(ptr::null(), |gid| {
                ARef::into_raw(gid).as_ptr().cast_const().cast()
            });
            (*link).transport = bindings::rdma_node_get_transport(device.node_type());
            (*raw).id.port_num = port;
            (*raw).id.device = ARef::into_raw(ARef::from(device)).as_ptr().cast();
            bindings::rdma_restrack_add(&raw mut (*raw).res);
        }
    }

    /// Takes the id out of the resource list for good, once dumps have finished with it. It also
    /// forgets its owner and its transport.
    pub fn untrack(&mut self) {
        let raw = self.raw();
        // SAFETY: The lock is held, and the entry is initialised.
        unsafe {
            bindings::rdma_restrack_del(&raw mut (*raw).res);
            (*raw).res.set_no_track(1);
            (*raw).res.kern_name = ptr::null();
            (&raw mut (*raw).cm_id.ib).write_volatile(ptr::null_mut());
        }
    }

    /// Lets go of the device.
    pub fn detach(&mut self) {
        // SAFETY: The lock is held.
        unsafe { detach(self.raw()) }
    }

    /// The number by which `rdma resource` knows the id, if it does.
    pub fn resource_number(&self) -> Option<u32> {
        // SAFETY: The lock is held.
        unsafe { (*self.raw()).res.valid.then_some((*self.raw()).res.id) }
    }

    /// Whom the id is accounted to.
    pub fn owner(&self) -> Owner {
        // SAFETY: The lock is held, so the entry keeps its task, and the module its name. The
        // buffer has the size of a task's name.
        unsafe {
            let (task, module) = ((*self.raw()).res.task, (*self.raw()).res.kern_name);
            if !task.is_null() {
                let mut name = [0; kernel::bindings::TASK_COMM_LEN as usize];
                let pid = bindings::task_identify(task, name.as_mut_ptr());
                Owner::Process(Name::new(&name), pid)
            } else if !module.is_null() {
                Owner::Kernel(Name::new(CStr::from_char_ptr(module).to_bytes()))
            } else {
                Owner::Unknown
            }
        }
    }

    /// Sets the state that resource dumps show.
    pub fn show_state(&mut self, state: bindings::rdma_cm_state) {
        // SAFETY: The lock is held.
        unsafe { (&raw mut (*self.raw()).state).write_volatile(state) }
    }

    /// Sets the TOS that trace events show.
    pub fn show_tos(&mut self, tos: u8) {
        // SAFETY: The lock is held.
        unsafe { (*self.raw()).tos = tos }
    }

    /// Sets the id that [`CmId::notify`] uses.
    pub fn show_ib<H: ib::Handler>(&mut self, id: &ib::CmId<H>) {
        // SAFETY: The lock is held.
        unsafe { (&raw mut (*self.raw()).cm_id.ib).write_volatile(id.as_raw()) }
    }

    /// Sets the id that [`CmId::iw_cm_id`] gives.
    pub fn show_iw<H: iw::Handler>(&mut self, id: Option<&iw::CmId<H>>) {
        // SAFETY: The lock is held.
        unsafe {
            (&raw mut (*self.raw()).cm_id.iw)
                .write_volatile(id.map_or(ptr::null_mut(), iw::CmId::as_raw))
        }
    }

    /// The local QP's number, and whether it has a shared receive queue.
    pub fn local_qp(&self) -> (u32, bool) {
        // SAFETY: The lock is held.
        unsafe { ((*self.raw()).qp_num, (*self.raw()).srq != 0) }
    }

    /// Sets what [`Self::local_qp`] gives.
    pub fn set_local_qp(&mut self, number: u32, srq: bool) {
        // SAFETY: The lock is held.
        unsafe { ((*self.raw()).qp_num, (*self.raw()).srq) = (number, srq.into()) }
    }

    /// The first packet sequence number that the local QP will expect, chosen at random.
    pub fn psn(&self) -> u32 {
        // SAFETY: The field never changes.
        unsafe { (*self.raw()).seq_num }
    }

    /// The GID entry that the id sends from.
    pub fn gid(&self) -> Option<&GidAttr> {
        // SAFETY: By `CmId`'s invariant it is null or the id's own, and the lock is held.
        unsafe { GidAttr::from_raw((*self.c_route()).addr.dev_addr.sgid_attr) }
    }

    /// The paths, once there are any.
    pub fn route(&self) -> Option<Route<'_>> {
        let route = self.c_route();
        // SAFETY: By `CmId`'s invariant each is null or the id's own, and the lock is held.
        unsafe {
            Some(Route {
                primary: (*route)
                    .path_rec
                    .as_ref()
                    .filter(|_| (*route).num_pri_alt_paths != 0)?,
                inbound: (*route).path_rec_inbound.as_ref(),
                outbound: (*route).path_rec_outbound.as_ref(),
                gid: self.gid(),
            })
        }
    }

    /// Sets the primary path. An alternate one can be given only the first time.
    pub fn set_paths(&mut self, primary: &PathRecord, alternate: Option<&PathRecord>) -> Result {
        let route = self.c_route();
        // SAFETY: By `CmId`'s invariant the field is null or the id's own, and the lock is held.
        unsafe {
            match alternate {
                None if (*route).path_rec.is_null() => {
                    embedded_path(self.raw()).write(*primary);
                    (*route).path_rec = embedded_path(self.raw());
                }
                None => store_path(&raw mut (*route).path_rec, primary)?,
                Some(_) if !(*route).path_rec.is_null() => return Err(EEXIST),
                Some(alternate) => (*route).path_rec = duplicate(&[*primary, *alternate])?,
            }
            // ucma reads the count and then the records, without a lock.
            let count = kernel::sync::atomic::Atomic::from_ptr(&raw mut (*route).num_pri_alt_paths);
            count.store(
                1 + c_int::from(alternate.is_some()),
                kernel::sync::atomic::Release,
            );
        }
        Ok(())
    }

    /// Sets the path for data that comes in.
    pub fn set_inbound_path(&mut self, path: &PathRecord) -> Result {
        // SAFETY: As in `set_paths`.
        unsafe { store_path(&raw mut (*self.c_route()).path_rec_inbound, path) }
    }

    /// Sets the path for data that goes out.
    pub fn set_outbound_path(&mut self, path: &PathRecord) -> Result {
        // SAFETY: As in `set_paths`.
        unsafe { store_path(&raw mut (*self.c_route()).path_rec_outbound, path) }
    }

    /// Sets the service records, once.
    pub fn set_services(&mut self, records: &[ServiceRecord]) -> Result {
        let (route, count) = (self.c_route(), records.len().try_into()?);
        // SAFETY: The lock is held.
        unsafe {
            if !(*route).service_recs.is_null() {
                return Err(EALREADY);
            }
            (*route).service_recs = duplicate(records)?;
            let field = kernel::sync::atomic::Atomic::from_ptr(&raw mut (*route).num_service_recs);
            field.store(count, kernel::sync::atomic::Release);
        }
        Ok(())
    }
}
