// SPDX-License-Identifier: GPL-2.0

//! The address handles that an agent sends with.

use super::{Agent, AhAttr};
use crate::bindings;
use core::ptr::NonNull;
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};

/// Counts among the `handles` of its agent's gate.
struct Pass(Arc<Agent>);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.release(|gate| gate.handles -= 1);
    }
}

/// An address handle, `struct ib_ah`.
///
/// Drivers take locks that are not safe against interrupts when they make and destroy one, so do
/// neither in an interrupt, nor under a lock that an interrupt takes.
///
/// # Invariants
///
/// `raw` is a handle on the PD of `pass`'s agent, which this value owns.
pub struct AddressHandle {
    raw: NonNull<bindings::ib_ah>,
    address: AhAttr,
    pass: Pass,
}

// SAFETY: A handle may be used and destroyed from any thread.
unsafe impl Send for AddressHandle {}
// SAFETY: A handle never changes.
unsafe impl Sync for AddressHandle {}

impl AddressHandle {
    /// Makes a handle for an address on the agent's port. It does not sleep.
    pub fn new(agent: &Arc<Agent>, address: AhAttr) -> Result<Arc<Self>> {
        let mut gate = agent.gate.lock();
        let registered = gate.open.ok_or(ENODEV)?;
        gate.handles += 1;
        drop(gate);
        let pass = Pass(agent.clone());
        let mut attr = *address.as_raw();
        // SAFETY: The pass keeps the agent's QP and PD. `attr` borrows `address`'s GID entry, and
        // the handle takes a reference of its own.
        let raw = from_err_ptr(unsafe {
            bindings::rdma_create_ah((*(*registered.0.as_ptr()).qp).pd, &mut attr, 0)
        })?;
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        Ok(Arc::new(Self { raw, address, pass }, GFP_ATOMIC)?)
    }

    /// The address that the handle was made for.
    pub fn address(&self) -> &AhAttr {
        &self.address
    }

    pub(super) fn agent(&self) -> &Agent {
        &self.pass.0
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_ah {
        self.raw.as_ptr()
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: The handle is ours, no send holds it, and `pass` is dropped afterwards.
        unsafe { bindings::rdma_destroy_ah(self.raw.as_ptr(), 0) };
    }
}
