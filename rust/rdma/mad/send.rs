// SPDX-License-Identifier: GPL-2.0

//! Send buffers, which are used again once the MAD layer has finished with them.

use super::{agent::RawAgent, AddressHandle, Agent};
use crate::bindings;
use core::{mem::ManuallyDrop, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use proto::message::{Mad, CM_HEADER};

/// The MAD layer queues without limit behind a stalled link.
const MAX_QUEUED_SENDS: usize = 16384;
/// As many as fit in the MAD layer's send queue.
const MAX_SPARES: usize = 128;

/// The QP and the P_Key that a buffer sends to, which are fixed when it is made.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub struct Target {
    pub qpn: u32,
    pub pkey_index: u16,
}

impl Target {
    fn tag(self) -> *mut c_void {
        core::ptr::without_provenance_mut(
            (usize::from(self.pkey_index) << 24) | (self.qpn as usize & 0xff_ffff),
        )
    }
}

/// # Invariants
///
/// The pointer is a buffer for one MAD that this value owns, and that is not posted. Its second
/// context is the tag of its [`Target`].
struct RawBuffer(NonNull<bindings::ib_mad_send_buf>);

// SAFETY: A buffer may be used and freed from any thread.
unsafe impl Send for RawBuffer {}

impl RawBuffer {
    /// # Safety
    ///
    /// `agent` must stay registered until the result is dropped.
    unsafe fn new(agent: RawAgent, target: Target) -> Result<Self> {
        // SAFETY: As the caller promises.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                agent.0.as_ptr(),
                target.qpn,
                target.pkey_index,
                0,
                bindings::IB_MGMT_MAD_HDR as c_int,
                bindings::IB_MGMT_MAD_DATA as c_int,
                kernel::bindings::GFP_ATOMIC,
                CM_HEADER.base_version,
            )
        })?;
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The buffer is ours.
        unsafe { (*raw.as_ptr()).context[1] = target.tag() };
        Ok(Self(raw))
    }

    fn sends_to(&self, target: Target) -> bool {
        // SAFETY: By the invariant.
        unsafe { self.0.as_ref() }.context[1] == target.tag()
    }
}

impl Drop for RawBuffer {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours to free. This does not sleep.
        unsafe { bindings::ib_free_send_mad(self.0.as_ptr()) }
    }
}

pub(super) struct Spares(KVec<RawBuffer>);

impl Spares {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(KVec::with_capacity(MAX_SPARES, GFP_KERNEL)?))
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

/// Room for one MAD on its way out. It counts among the `buffers` of its agent's gate.
pub struct SendBuffer<'a> {
    raw: ManuallyDrop<RawBuffer>,
    agent: &'a Agent,
}

impl<'a> SendBuffer<'a> {
    /// Takes a spare buffer or makes one. It works in any context.
    pub fn new(agent: &'a Agent, target: Target) -> Result<Self> {
        let mut gate = agent.gate.lock();
        let registered = gate.open.ok_or(ENODEV)?;
        if gate.buffers >= MAX_QUEUED_SENDS {
            return Err(ENOBUFS);
        }
        let raw = match gate.spares.0.pop().filter(|spare| spare.sends_to(target)) {
            Some(spare) => spare,
            // SAFETY: The buffer is counted, or a spare, until it is dropped.
            None => unsafe { RawBuffer::new(registered, target) }?,
        };
        gate.buffers += 1;
        let raw = ManuallyDrop::new(raw);
        Ok(Self { raw, agent })
    }

    /// The MAD. It may hold an earlier one, so write all of it.
    pub fn mad(&mut self) -> &mut Mad {
        // SAFETY: The buffer is ours, was zeroed when it was made, and has room for a MAD.
        unsafe { &mut *self.raw.0.as_ref().mad.cast() }
    }

    /// Sends the MAD once, without sleeping. An error means that it is lost.
    pub fn send(self, handle: Arc<AddressHandle>) -> Result {
        if !core::ptr::eq(handle.agent(), self.agent) {
            return Err(EINVAL);
        }
        if !handle.address().is_reachable(&self.agent.last_route) {
            return Err(EHOSTUNREACH);
        }
        let agent = self.agent;
        let buffer = ManuallyDrop::new(self).raw.0.as_ptr();
        // SAFETY: The buffer is ours until it is posted. It takes a reference to the handle, for
        // `finish` to drop: from the send handler, or from here if the MAD layer will not call that.
        unsafe {
            (*buffer).ah = handle.as_raw();
            (*buffer).context[0] = handle.into_raw().cast_mut().cast();
            to_result(bindings::ib_post_send_mad(buffer, core::ptr::null_mut()))
                .inspect_err(|_| drop(finish(buffer)))?;
        }
        agent.unfinished.add(1, Relaxed);
        Ok(())
    }
}

impl Drop for SendBuffer<'_> {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let raw = unsafe { ManuallyDrop::take(&mut self.raw) };
        self.agent.release(|gate| {
            // Where there is no room, the error holds the buffer and frees it.
            let _ = gate.spares.0.push_within_capacity(raw);
            gate.buffers -= 1;
        });
    }
}

/// Frees a buffer for another send, and gives back its handle.
///
/// # Safety
///
/// `buffer` must come from [`SendBuffer::send`], and the MAD layer must be done with it.
pub(super) unsafe fn finish(buffer: *mut bindings::ib_mad_send_buf) -> Arc<AddressHandle> {
    // SAFETY: This takes back the buffer and the reference that `send` gave up.
    let (handle, raw) = unsafe {
        let handle = Arc::from_raw((*buffer).context[0].cast::<AddressHandle>());
        (handle, RawBuffer(NonNull::new_unchecked(buffer)))
    };
    drop(SendBuffer {
        raw: ManuallyDrop::new(raw),
        agent: handle.agent(),
    });
    handle
}
