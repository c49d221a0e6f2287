// SPDX-License-Identifier: GPL-2.0

//! News of link-layer addresses, ours and our neighbours'.
//!
//! C headers: `include/linux/netdevice.h`, `include/net/netevent.h`

use super::NetDevice;
use crate::bindings;
use core::net::IpAddr;
use kernel::{error::to_result, prelude::*, types::Opaque};

/// Hears of changes in every namespace.
pub trait Observer: 'static {
    /// A bond has changed its active port, and now has `address`. The RTNL is held.
    fn bond_failed_over(bond: &NetDevice, address: &[u8]);

    /// The neighbour `ip` is at `address`, perhaps as before, or has none. This must not sleep.
    fn neighbour_updated(device: &NetDevice, ip: IpAddr, address: Option<&[u8]>);
}

type Chain = unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int;
type Callback = unsafe extern "C" fn(*mut bindings::notifier_block, c_ulong, *mut c_void) -> c_int;

/// # Invariants
///
/// `block` is on the chain that `unregister` takes it off.
struct Notifier {
    block: Pin<KBox<Opaque<bindings::notifier_block>>>,
    unregister: Chain,
}

impl Notifier {
    /// # Safety
    ///
    /// The three functions must be those of one chain.
    unsafe fn new(register: Chain, unregister: Chain, callback: Callback) -> Result<Self> {
        let block = bindings::notifier_block {
            notifier_call: Some(callback),
            ..Default::default()
        };
        let block = KBox::pin(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block is pinned, and is freed only after `drop` has unregistered it.
        to_result(unsafe { register(block.get()) })?;
        Ok(Self { block, unregister })
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // SAFETY: By the invariant. It waits for running callbacks.
        unsafe { (self.unregister)(self.block.get()) };
    }
}

/// Keeps an [`Observer`] informed.
pub struct Registration(#[expect(dead_code)] [Notifier; 2]);

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for Registration {}
// SAFETY: There are no shared methods.
unsafe impl Sync for Registration {}

impl Registration {
    /// Starts to call `T`.
    pub fn new<T: Observer>() -> Result<Self> {
        use bindings::{
            register_netdevice_notifier, register_netevent_notifier, unregister_netdevice_notifier,
            unregister_netevent_notifier,
        };
        // SAFETY: Each callback is written for its chain.
        Ok(Self(unsafe {
            [
                Notifier::new(
                    register_netdevice_notifier,
                    unregister_netdevice_notifier,
                    on_netdev::<T>,
                )?,
                Notifier::new(
                    register_netevent_notifier,
                    unregister_netevent_notifier,
                    on_netevent::<T>,
                )?,
            ]
        }))
    }
}

/// # Safety
///
/// Only for the netdevice chain to call.
unsafe extern "C" fn on_netdev<T: Observer>(
    _block: *mut bindings::notifier_block,
    event: c_ulong,
    info: *mut c_void,
) -> c_int {
    if event == bindings::NETDEV_BONDING_FAILOVER as c_ulong {
        // SAFETY: The chain passes a `netdev_notifier_info`, under the RTNL, which keeps the
        // device and its address as they are.
        unsafe {
            let raw = (*info.cast::<bindings::netdev_notifier_info>()).dev;
            if let Some(bond) =
                NetDevice::from_raw(raw).filter(|_| bindings::netif_is_bond_master(raw))
            {
                let address = core::slice::from_raw_parts((*raw).dev_addr, (*raw).addr_len.into());
                T::bond_failed_over(bond, address);
            }
        }
    }
    bindings::NOTIFY_DONE as c_int
}

/// # Safety
///
/// Only for the netevent chain to call.
unsafe extern "C" fn on_netevent<T: Observer>(
    _block: *mut bindings::notifier_block,
    event: c_ulong,
    subject: *mut c_void,
) -> c_int {
    const DONE: c_int = bindings::NOTIFY_DONE as c_int;
    if event != bindings::NETEVENT_NEIGH_UPDATE as c_ulong {
        return DONE;
    }
    let neighbour = subject.cast::<bindings::neighbour>();
    let mut address = [0; bindings::MAX_ADDR_LEN as usize];
    // SAFETY: This event passes a referenced neighbour, which holds its device. The key has the
    // size of its table's addresses, and no link address is longer than the buffer.
    let (device, ip, length, state) = unsafe {
        let state = u32::from((&raw const (*neighbour).nud_state).read_volatile());
        let key = (&raw const (*neighbour).primary_key).cast::<u8>();
        let ip = match (*(*neighbour).tbl).family as u32 {
            bindings::AF_INET => IpAddr::from(key.cast::<[u8; 4]>().read()),
            bindings::AF_INET6 => IpAddr::from(key.cast::<[u8; 16]>().read()),
            _ => return DONE,
        };
        bindings::neigh_ha_snapshot(address.as_mut_ptr(), neighbour);
        (
            NetDevice::from_raw((*neighbour).dev),
            ip,
            (*(*neighbour).dev).addr_len,
            state,
        )
    };
    if let Some(device) = device {
        let address = address.get(..length.into());
        T::neighbour_updated(
            device,
            ip,
            address.filter(|_| state & bindings::NUD_VALID != 0),
        );
    }
    DONE
}
