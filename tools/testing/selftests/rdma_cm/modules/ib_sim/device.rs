// SPDX-License-Identifier: GPL-2.0

//! An adapter as ib_core sees it: registration, queries and the management agent.
//!
//! The callbacks here and in [`verbs`] rely on ib_core's contract with its drivers: pointers are
//! valid for the call, and objects belong to one of our devices and have the sizes we declared.

#![expect(clippy::missing_safety_doc, reason = "all callbacks have one contract")]

use crate::{
    c,
    fabric::Fabric,
    interrupt::Hardware,
    port::{Mad, Port, MAD_SIZE, PKEYS, VENDOR_ID},
    roce::{GidEntry, Mac},
    verbs,
};
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*, str::CString, sync::Arc};

pub(crate) const MAX_SGE: u32 = 32;
pub(crate) const MAX_WR: u32 = 1 << 14;
pub(crate) const MAX_CQE: u32 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    InfiniBand,
    /// InfiniBand whose address vectors have Omni-Path's 32-bit LIDs.
    Opa,
    /// Ethernet, with GIDs of both RoCE versions.
    Roce,
}

/// What follows the `struct ib_device` in its allocation.
#[derive(Clone, Copy)]
pub(crate) struct Adapter {
    hardware: *const Hardware,
    pub(crate) index: usize,
    mode: Mode,
}

#[repr(C)]
struct Device {
    ib: c::ib_device,
    adapter: Adapter,
}

impl Adapter {
    /// # Safety
    ///
    /// `device` must belong to a [`Registration`] that outlives the result.
    pub(crate) unsafe fn of(device: *mut c::ib_device) -> Self {
        // SAFETY: A registration's device is a `Device`, whose `adapter` never changes.
        unsafe { (*device.cast::<Device>()).adapter }
    }

    pub(crate) fn hardware(&self) -> &Hardware {
        // SAFETY: By the contract of `of`, the registration still holds its reference.
        unsafe { &*self.hardware }
    }

    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T {
        self.hardware().with(action)
    }

    fn with_port<T>(&self, action: impl FnOnce(&mut Port) -> T) -> T {
        self.with(|fabric| action(fabric.port_mut(self.index)))
    }
}

/// A registered device. Dropping it is a hot removal.
pub(crate) struct Registration {
    device: NonNull<c::ib_device>,
    _hardware: Arc<Hardware>,
}

// SAFETY: Any thread may unregister a device.
unsafe impl Send for Registration {}

impl Registration {
    /// Registers `simINDEX`. A RoCE port takes its addresses from `netdev`.
    pub(crate) fn new(
        hardware: &Arc<Hardware>,
        index: usize,
        mode: Mode,
        netdev: Option<&CStr>,
    ) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("sim{index}"))?;
        let port = match mode {
            Mode::Roce => Port::ethernet(index),
            _ => Port::new(index),
        };
        let guid = port.guid.to_be();
        hardware.with(|fabric| *fabric.port_mut(index) = port);
        let ops = KBox::new(operations(), GFP_KERNEL)?;

        // SAFETY: The size covers a `struct ib_device`, and `init_net` lives for ever.
        let device = unsafe { c::_ib_alloc_device(size_of::<Device>(), &raw mut c::init_net) };
        let device = NonNull::new(device).ok_or(ENOMEM)?;
        let ib = device.as_ptr();
        // SAFETY: The allocation holds a `Device`, which is ours alone until it is registered.
        unsafe {
            (*ib.cast::<Device>()).adapter = Adapter {
                hardware: Arc::as_ptr(hardware),
                index,
                mode,
            };
            (*ib).node_type = c::RDMA_NODE_IB_CA as u8;
            (*ib).node_guid = guid;
            (*ib).phys_port_cnt = 1;
            (*ib).num_comp_vectors = 1;
            c::ib_set_device_ops(ib, &*ops);
            netdev
                .map_or(Ok(()), |netdev| tie(ib, netdev))
                .and_then(|()| {
                    to_result(c::ib_register_device(
                        ib,
                        name.as_char_ptr(),
                        core::ptr::null_mut(),
                    ))
                })
                .inspect_err(|_| c::ib_dealloc_device(ib))?;
        }
        Ok(Self {
            device,
            _hardware: hardware.clone(),
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: `new` registered the device, and nothing else unregisters it.
        unsafe {
            c::ib_unregister_device(self.device.as_ptr());
            c::ib_dealloc_device(self.device.as_ptr());
        }
    }
}

/// Ties the port to a netdev of the first namespace. ib_core holds that until the device goes.
///
/// # Safety
///
/// `device` must be valid, and have its port count.
unsafe fn tie(device: *mut c::ib_device, name: &CStr) -> Result {
    // SAFETY: `init_net` lives for ever, and the RTNL lock keeps the netdev until ib_core holds it.
    unsafe {
        c::rtnl_lock();
        let netdev = NonNull::new(c::__dev_get_by_name(
            &raw mut c::init_net,
            name.as_char_ptr(),
        ));
        let status = netdev.map(|netdev| c::ib_device_set_netdev(device, netdev.as_ptr(), 1));
        c::rtnl_unlock();
        to_result(status.ok_or(ENODEV)?)
    }
}

fn operations() -> c::ib_device_ops {
    c::ib_device_ops {
        owner: kernel::module::this_module::<crate::LocalModule>()
            .as_ptr()
            .cast(),
        query_device: Some(query_device),
        get_port_immutable: Some(get_port_immutable),
        query_port: Some(query_port),
        modify_port: Some(modify_port),
        get_link_layer: Some(get_link_layer),
        query_gid: Some(query_gid),
        add_gid: Some(set_gid::<true>),
        del_gid: Some(set_gid::<false>),
        query_pkey: Some(query_pkey),
        process_mad: Some(process_mad),
        ..verbs::operations()
    }
}

unsafe extern "C" fn query_device(
    device: *mut c::ib_device,
    attr: *mut c::ib_device_attr,
    _: *mut c::ib_udata,
) -> c_int {
    // SAFETY: ib_core's contract.
    unsafe {
        *attr = c::ib_device_attr {
            sys_image_guid: (*device).node_guid,
            vendor_id: VENDOR_ID,
            device_cap_flags: c::IB_DEVICE_AUTO_PATH_MIG as u64,
            max_mr_size: u64::MAX,
            page_size_cap: kernel::page::PAGE_SIZE as u64,
            max_qp: 1 << 20,
            max_qp_wr: MAX_WR,
            max_send_sge: MAX_SGE,
            max_recv_sge: MAX_SGE,
            max_sge_rd: MAX_SGE,
            max_cq: 1 << 20,
            max_cqe: MAX_CQE,
            max_qp_rd_atom: 16,
            max_qp_init_rd_atom: 16,
            max_pkeys: PKEYS as u16,
            local_ca_ack_delay: 12,
            ..Default::default()
        };
    }
    0
}

unsafe extern "C" fn get_port_immutable(
    device: *mut c::ib_device,
    _port: u32,
    immutable: *mut c::ib_port_immutable,
) -> c_int {
    // SAFETY: ib_core's contract.
    let (adapter, immutable) = unsafe { (Adapter::of(device), &mut *immutable) };
    *immutable = c::ib_port_immutable {
        pkey_tbl_len: PKEYS as c_int,
        gid_tbl_len: adapter.with_port(|port| port.attributes().gid_tbl_len),
        core_cap_flags: match adapter.mode {
            Mode::InfiniBand => c::RDMA_CORE_PORT_IBA_IB,
            Mode::Opa => c::RDMA_CORE_PORT_IBA_IB | c::RDMA_CORE_CAP_OPA_AH,
            Mode::Roce => c::RDMA_CORE_PORT_IBA_ROCE | c::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
        },
        max_mad_size: MAD_SIZE as u32,
    };
    0
}

unsafe extern "C" fn query_port(
    device: *mut c::ib_device,
    _port: u32,
    attr: *mut c::ib_port_attr,
) -> c_int {
    // SAFETY: ib_core's contract.
    unsafe { *attr = Adapter::of(device).with_port(|port| port.attributes()) };
    0
}

unsafe extern "C" fn modify_port(
    device: *mut c::ib_device,
    _port: u32,
    _mask: c_int,
    change: *mut c::ib_port_modify,
) -> c_int {
    // SAFETY: ib_core's contract.
    let (adapter, change) = unsafe { (Adapter::of(device), &*change) };
    adapter.with_port(|port| {
        port.capabilities =
            (port.capabilities | change.set_port_cap_mask) & !change.clr_port_cap_mask;
    });
    0
}

unsafe extern "C" fn get_link_layer(device: *mut c::ib_device, _port: u32) -> c::rdma_link_layer {
    // SAFETY: ib_core's contract.
    match unsafe { Adapter::of(device) }.mode {
        Mode::Roce => c::IB_LINK_LAYER_ETHERNET,
        _ => c::IB_LINK_LAYER_INFINIBAND,
    }
}

/// ib_core calls this only for a RoCE port.
unsafe extern "C" fn set_gid<const ADD: bool>(
    attr: *const c::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: ib_core's contract.
    let (adapter, index, gid, kind) = unsafe {
        (
            Adapter::of((*attr).device),
            (*attr).index,
            (*attr).gid.raw,
            (*attr).gid_type,
        )
    };
    verbs::status(|| {
        let mut mac = Mac::default();
        if ADD {
            // SAFETY: ib_core's contract. `mac` has room for an address, and the VLAN is optional.
            to_result(unsafe {
                c::rdma_read_gid_l2_fields(attr, core::ptr::null_mut(), mac.as_mut_ptr())
            })?;
        }
        adapter.with_port(|port| {
            let slot = port
                .gids
                .as_mut()
                .and_then(|table| table.get_mut(usize::from(index)));
            *slot.ok_or(EINVAL)? = ADD.then_some(GidEntry { gid, kind, mac });
            Ok(())
        })
    })
}

unsafe extern "C" fn query_gid(
    device: *mut c::ib_device,
    _port: u32,
    _index: c_int,
    gid: *mut c::ib_gid,
) -> c_int {
    // SAFETY: ib_core's contract.
    unsafe { (*gid).raw = Adapter::of(device).with_port(|port| port.gid()) };
    0
}

unsafe extern "C" fn query_pkey(
    device: *mut c::ib_device,
    _port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: ib_core's contract.
    let (adapter, pkey) = unsafe { (Adapter::of(device), &mut *pkey) };
    verbs::status(|| {
        *pkey = adapter.with_port(|port| port.pkey(index)).ok_or(EINVAL)?;
        Ok(())
    })
}

unsafe extern "C" fn process_mad(
    device: *mut c::ib_device,
    _flags: c_int,
    port_num: u32,
    _wc: *const c::ib_wc,
    _grh: *const c::ib_grh,
    request: *const c::ib_mad,
    reply: *mut c::ib_mad,
    _reply_size: *mut usize,
    _reply_pkey_index: *mut u16,
) -> c_int {
    // SAFETY: ib_core's contract. A `struct ib_mad` is `MAD_SIZE` bytes.
    let (adapter, request) = unsafe { (Adapter::of(device), &*request.cast::<Mad>()) };
    let Some(answer) = adapter.with_port(|port| port.answer(request)) else {
        return c::IB_MAD_RESULT_SUCCESS as c_int;
    };
    // SAFETY: As above.
    unsafe { *reply.cast::<Mad>() = answer.mad };

    for event in (0..u32::BITS).filter(|event| answer.events >> event & 1 == 1) {
        let mut event = c::ib_event {
            device,
            event,
            ..Default::default()
        };
        event.element.port_num = port_num;
        // SAFETY: The device is alive, and ib_core copies the event.
        unsafe { c::ib_dispatch_event(&event) };
    }
    (c::IB_MAD_RESULT_SUCCESS | c::IB_MAD_RESULT_REPLY) as c_int
}
