// SPDX-License-Identifier: GPL-2.0

//! rdma_cm's C interface, as a consumer sees it.

use core::{
    mem::zeroed,
    net::SocketAddr,
    ptr::{self, NonNull},
};

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    types::Opaque,
};

use crate::c;

const RESOLVE_TIMEOUT_MS: c_ulong = 5000;
const CONSUMER_REJECT: u8 = 28;

/// Numbers the requests of all jobs, and their made-up QPs.
static SERIAL: Atomic<u32> = Atomic::new(0);

#[repr(C)]
union Address {
    v4: c::sockaddr_in,
    v6: c::sockaddr_in6,
}

impl Address {
    fn new(address: SocketAddr) -> Self {
        // SAFETY: Both members are plain data.
        let mut this: Self = unsafe { zeroed() };
        match address {
            SocketAddr::V4(v4) => {
                this.v4.sin_family = c::AF_INET as u16;
                this.v4.sin_port = v4.port().to_be();
                this.v4.sin_addr.s_addr = v4.ip().to_bits().to_be();
            }
            SocketAddr::V6(v6) => {
                this.v6.sin6_family = c::AF_INET6 as u16;
                this.v6.sin6_port = v6.port().to_be();
                this.v6.sin6_addr.in6_u.u6_addr8 = v6.ip().octets();
            }
        }
        this
    }

    fn as_raw(&mut self) -> *mut c::sockaddr {
        ptr::from_mut(self).cast()
    }
}

/// The protection domain and completion queue that a job's QPs share.
pub(crate) struct QpResources {
    pd: *mut c::ib_pd,
    cq: NonNull<c::ib_cq>,
}

// SAFETY: Verbs objects may be used from any thread.
unsafe impl Send for QpResources {}

impl QpResources {
    pub(crate) fn new(id: &Id) -> Result<Self> {
        let (device, name) = (id.public().device, c"cm_load".as_char_ptr());
        let context = c::IB_POLL_DIRECT;
        // SAFETY: The id holds its device, and `pd` is freed only if it is not kept.
        unsafe {
            let pd = from_err_ptr(c::__ib_alloc_pd(device, 0, name))?;
            let cq = c::__ib_alloc_cq(device, ptr::null_mut(), 16, 0, context, name);
            from_err_ptr(cq)
                .and_then(|cq| NonNull::new(cq).ok_or(ENOMEM))
                .map(|cq| Self { pd, cq })
                .inspect_err(|_| _ = c::ib_dealloc_pd_user(pd, ptr::null_mut()))
        }
    }
}

impl Drop for QpResources {
    fn drop(&mut self) {
        // SAFETY: The job has destroyed its ids, and their QPs with them.
        unsafe {
            c::ib_free_cq(self.cq.as_ptr());
            c::ib_dealloc_pd_user(self.pd, ptr::null_mut());
        }
    }
}

/// # Invariants
///
/// A reference is to a live id, which is all that most calls require.
#[repr(transparent)]
pub(crate) struct Id(Opaque<c::rdma_cm_id>);

impl Id {
    /// Creates an id in the caller's network namespace.
    ///
    /// # Safety
    ///
    /// `context` must suit `handler` until the id is destroyed.
    pub(crate) unsafe fn create(
        datagram: bool,
        handler: c::rdma_cm_event_handler,
        context: *const c_void,
    ) -> Result<*const Self> {
        let (space, qp_type) = match datagram {
            true => (c::RDMA_PS_UDP, c::IB_QPT_UD),
            false => (c::RDMA_PS_TCP, c::IB_QPT_RC),
        };
        // SAFETY: A task that is in a system call holds its namespaces.
        let id = unsafe {
            let net = (*(*current!().as_ptr()).nsproxy).net_ns.cast();
            let name = c"cm_load".as_char_ptr();
            c::__rdma_create_kernel_id(net, handler, context.cast_mut(), space, qp_type, name)
        };
        Ok(from_err_ptr(id)?.cast())
    }

    pub(crate) fn as_raw(&self) -> *mut c::rdma_cm_id {
        self.0.get()
    }

    /// The fields that consumers read. They are stable in a handler and on an idle id.
    pub(crate) fn public(&self) -> &c::rdma_cm_id {
        // SAFETY: The id is live.
        unsafe { &*self.as_raw() }
    }

    pub(crate) fn is_datagram(&self) -> bool {
        self.public().qp_type == c::IB_QPT_UD
    }

    /// Runs `call` as if in the id's handler.
    pub(crate) fn locked<T>(&self, call: impl FnOnce() -> T) -> T {
        // SAFETY: The id is live.
        unsafe { c::rdma_lock_handler(self.as_raw()) };
        let result = call();
        // SAFETY: The lock was taken above.
        unsafe { c::rdma_unlock_handler(self.as_raw()) };
        result
    }

    pub(crate) fn bind(&self, address: SocketAddr) -> Result {
        // SAFETY: The id is live, and the address outlives the call.
        to_result(unsafe { c::rdma_bind_addr(self.as_raw(), Address::new(address).as_raw()) })
    }

    pub(crate) fn listen(&self, backlog: usize) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { c::rdma_listen(self.as_raw(), backlog.try_into()?) })
    }

    pub(crate) fn resolve_addr(&self, src: Option<SocketAddr>, dst: SocketAddr) -> Result {
        let (mut src, mut dst) = (src.map(Address::new), Address::new(dst));
        let src = src.as_mut().map_or(ptr::null_mut(), Address::as_raw);
        // SAFETY: The id is live, and the addresses outlive the call.
        to_result(unsafe {
            c::rdma_resolve_addr(self.as_raw(), src, dst.as_raw(), RESOLVE_TIMEOUT_MS)
        })
    }

    pub(crate) fn resolve_route(&self) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { c::rdma_resolve_route(self.as_raw(), RESOLVE_TIMEOUT_MS) })
    }

    pub(crate) fn create_qp(&self, resources: &QpResources) -> Result {
        // SAFETY: Zero is the default of each field.
        let mut attr: c::ib_qp_init_attr = unsafe { zeroed() };
        (attr.send_cq, attr.recv_cq) = (resources.cq.as_ptr(), resources.cq.as_ptr());
        (attr.cap.max_send_wr, attr.cap.max_recv_wr) = (1, 1);
        (attr.cap.max_send_sge, attr.cap.max_recv_sge) = (1, 1);
        attr.qp_type = self.public().qp_type;
        // SAFETY: The id is live, and the job keeps its resources until its ids are gone.
        to_result(unsafe { c::rdma_create_qp(self.as_raw(), resources.pd, &mut attr) })
    }

    /// The handler lock must be held.
    pub(crate) fn destroy_qp(&self) {
        if !self.public().qp.is_null() {
            // SAFETY: The id is live and has a QP.
            unsafe { c::rdma_destroy_qp(self.as_raw()) };
        }
    }

    /// Makes `call` with a fresh QP number, and a serial number as private data.
    fn offer(&self, call: impl FnOnce(*mut c::rdma_conn_param) -> c_int) -> Result {
        let serial = SERIAL.fetch_add(1, Relaxed);
        let data = serial.to_be_bytes();
        // SAFETY: Zero is the default of each field.
        let mut param: c::rdma_conn_param = unsafe { zeroed() };
        param.private_data = data.as_ptr().cast();
        param.private_data_len = data.len() as u8;
        param.qp_num = 0x80_0000 + serial % 0x7f_0000;
        to_result(call(&mut param))
    }

    /// The handler lock must be held.
    pub(crate) fn connect(&self) -> Result {
        // SAFETY: The id is live, and `param` outlives the call.
        self.offer(|param| unsafe { c::rdma_connect_locked(self.as_raw(), param) })
    }

    /// The handler lock must be held.
    pub(crate) fn accept(&self) -> Result {
        // SAFETY: The id is live, and `param` outlives the call.
        self.offer(|param| unsafe { c::rdma_accept(self.as_raw(), param) })
    }

    /// Sends the RTU of an id without a QP. The handler lock must be held.
    pub(crate) fn establish(&self) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { c::rdma_accept(self.as_raw(), ptr::null_mut()) })
    }

    pub(crate) fn reject(&self) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { c::rdma_reject(self.as_raw(), ptr::null(), 0, CONSUMER_REJECT) })
    }

    pub(crate) fn disconnect(&self) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { c::rdma_disconnect(self.as_raw()) })
    }

    pub(crate) fn notify_established(&self) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { c::rdma_notify(self.as_raw(), c::IB_EVENT_COMM_EST) })
    }

    pub(crate) fn reuse_address(&self) -> Result {
        // SAFETY: The id is live.
        to_result(unsafe { c::rdma_set_reuseaddr(self.as_raw(), 1) })
    }

    pub(crate) fn join(&self, group: SocketAddr) -> Result {
        const FULL_MEMBER: u8 = 1;
        let mut group = Address::new(group);
        // SAFETY: The id is live, and the address outlives the call.
        to_result(unsafe {
            c::rdma_join_multicast(self.as_raw(), group.as_raw(), FULL_MEMBER, ptr::null_mut())
        })
    }

    pub(crate) fn leave(&self, group: SocketAddr) {
        // SAFETY: The id is live, and the address outlives the call.
        unsafe { c::rdma_leave_multicast(self.as_raw(), Address::new(group).as_raw()) }
    }
}
