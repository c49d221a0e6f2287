// SPDX-License-Identifier: GPL-2.0

//! The subnet administrator: paths, services and multicast groups.
//!
//! C header: `include/rdma/ib_sa.h`

use crate::{
    bindings,
    device::Port,
    gid,
    global::{Global, Installed, Quiesce},
    mad::AhAttr,
    net::NetDevice,
};
use core::ptr::{self, NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, ArcBorrow, Mutex},
    types::Opaque,
};
use proto::Gid;

pub use bindings::{
    ib_sa_mcmember_rec as GroupRecord, sa_path_rec as PathRecord, sa_service_rec as ServiceRecord,
};

/// The bits of a component mask, which says what fields of a record count. They are numbered as
/// in the IBTA specification's tables.
pub mod field {
    #![expect(missing_docs)]

    pub const PATH_SERVICE_ID: u64 = 0b11;
    pub const PATH_DGID: u64 = 1 << 2;
    pub const PATH_SGID: u64 = 1 << 3;
    pub const PATH_TRAFFIC_CLASS: u64 = 1 << 10;
    pub const PATH_REVERSIBLE: u64 = 1 << 11;
    pub const PATH_COUNT: u64 = 1 << 12;
    pub const PATH_PKEY: u64 = 1 << 13;
    pub const PATH_QOS_CLASS: u64 = 1 << 14;

    pub const SERVICE_ID: u64 = 1 << 0;
    pub const SERVICE_NAME: u64 = 1 << 6;

    pub const GROUP_MGID: u64 = 1 << 0;
    pub const GROUP_PORT_GID: u64 = 1 << 1;
    pub const GROUP_QKEY: u64 = 1 << 2;
    pub const GROUP_MTU_AND_SELECTOR: u64 = 0b11 << 4;
    pub const GROUP_TRAFFIC_CLASS: u64 = 1 << 6;
    pub const GROUP_PKEY: u64 = 1 << 7;
    pub const GROUP_RATE_AND_SELECTOR: u64 = 0b11 << 8;
    pub const GROUP_SL: u64 = 1 << 12;
    pub const GROUP_FLOW_LABEL: u64 = 1 << 13;
    pub const GROUP_HOP_LIMIT: u64 = 1 << 14;
    pub const GROUP_JOIN_STATE: u64 = 1 << 16;
}

type Get<R> = unsafe extern "C" fn(
    *mut bindings::ib_sa_client,
    *mut bindings::ib_device,
    u32,
    *mut R,
    bindings::ib_sa_comp_mask,
    c_ulong,
    bindings::gfp_t,
    Option<unsafe extern "C" fn(c_int, *mut R, c_uint, *mut c_void)>,
    *mut c_void,
    *mut *mut bindings::ib_sa_query,
) -> c_int;

/// A kind of record that can be asked for.
///
/// # Safety
///
/// `GET` must either fail, or call back with its context and valid records.
pub unsafe trait Record: Sized {
    /// ib_core's function that sends the query.
    const GET: Get<Self>;
}

// SAFETY: It calls back with the answer, the timeout or the cancellation.
unsafe impl Record for PathRecord {
    const GET: Get<Self> = bindings::ib_sa_path_rec_get;
}

// SAFETY: As above.
unsafe impl Record for ServiceRecord {
    const GET: Get<Self> = bindings::ib_sa_service_rec_get;
}

/// Receives the one answer to a query. It runs on the port's MAD queue, so it must be brief.
pub trait Answer<R>: Send + Sync + Sized + 'static {
    /// Gets the records, or why there are none.
    fn answered(this: &Arc<Self>, records: Result<&[R]>);
}

/// Receives news of a membership: the join's result, and later its loss. It must be brief.
pub trait Member: Send + Sync + Sized + 'static {
    /// Gets the group's record, or why we are not in it.
    fn changed(this: ArcBorrow<'_, Self>, record: Result<&GroupRecord>);
}

/// The targets of unanswered queries, as raw `Arc`s, by a number that is never used again.
///
/// ib_core calls back a second time if a query is cancelled between its answer and the completion
/// of its send, so the context cannot be the reference itself.
#[derive(Default)]
struct Waiting {
    targets: RBTree<usize, usize>,
    last_number: usize,
}

static WAITING: Global<Mutex<Waiting>> = Global::new();

impl Quiesce for Mutex<Waiting> {
    fn quiesce(&self) {}
}

impl Waiting {
    fn lend<T>(&mut self, target: &Arc<T>) -> Result<usize> {
        self.last_number = self.last_number.wrapping_add(1);
        let address = Arc::as_ptr(target) as usize;
        (self.targets).try_create_and_insert(self.last_number, address, GFP_KERNEL)?;
        core::mem::forget(target.clone());
        Ok(self.last_number)
    }

    /// # Safety
    ///
    /// `number` must come from `lend::<T>`.
    unsafe fn take_back<T>(number: usize) -> Option<Arc<T>> {
        let address = WAITING.get()?.lock().targets.remove(&number)?;
        // SAFETY: The entry owned a reference to an `Arc<T>`.
        Some(unsafe { Arc::from_raw(address as *const T) })
    }
}

/// The module's one user of the subnet administrator. Dropping it waits for its queries and
/// memberships.
///
/// # Invariants
///
/// `raw` is registered.
pub struct Client {
    raw: Pin<KBox<Opaque<bindings::ib_sa_client>>>,
    waiting: Installed<Mutex<Waiting>>,
}

// SAFETY: The structure is a counter and a completion.
unsafe impl Send for Client {}
// SAFETY: As above.
unsafe impl Sync for Client {}

impl Client {
    /// Registers the client.
    pub fn new() -> Result<Self> {
        let waiting = new_mutex!(Waiting::default(), "sa::WAITING");
        let waiting = WAITING.install(Arc::pin_init(waiting, GFP_KERNEL)?)?;
        let raw = KBox::pin(Opaque::zeroed(), GFP_KERNEL)?;
        // SAFETY: It is pinned, and this initialises it.
        unsafe { bindings::ib_sa_register_client(raw.get()) };
        Ok(Self { raw, waiting })
    }

    /// Asks for the records that match the `fields` of `wanted`.
    pub fn find<R: Record, T: Answer<R>>(
        &self,
        target: &Arc<T>,
        port: Port<'_>,
        mut wanted: R,
        fields: u64,
        timeout_ms: usize,
    ) -> Result<Query> {
        let (number, mut raw) = (self.waiting.lock().lend(target)?, ptr::null_mut());
        // SAFETY: The client and port are valid, the record is copied, and the context is what the
        // callback expects.
        let id = unsafe {
            R::GET(
                self.raw.get(),
                port.device().as_raw(),
                port.number(),
                &mut wanted,
                fields.to_be(),
                timeout_ms,
                kernel::bindings::GFP_KERNEL,
                Some(answer::<T, R>),
                number as *mut c_void,
                &mut raw,
            )
        };
        // SAFETY: The number was lent for a `T` above.
        to_result(id).inspect_err(|_| drop(unsafe { Waiting::take_back::<T>(number) }))?;
        Ok(Query {
            id,
            address: raw as usize,
        })
    }

    /// Joins the group that the `fields` of `wanted` describe.
    pub fn join<T: Member>(
        &self,
        member: &Arc<T>,
        port: Port<'_>,
        mut wanted: GroupRecord,
        fields: u64,
    ) -> Result<Membership<T>> {
        // SAFETY: The client and port are valid, and the record is copied. The result keeps the
        // context for as long as callbacks can come.
        let raw = from_err_ptr(unsafe {
            bindings::ib_sa_join_multicast(
                self.raw.get(),
                port.device().as_raw(),
                port.number(),
                &mut wanted,
                fields.to_be(),
                kernel::bindings::GFP_KERNEL,
                Some(Membership::<T>::changed),
                Arc::as_ptr(member).cast_mut().cast(),
            )
        })?;
        Ok(Membership {
            raw: NonNull::new(raw).ok_or(EINVAL)?,
            _member: member.clone(),
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is registered.
        unsafe { bindings::ib_sa_unregister_client(self.raw.get()) }
    }
}

/// # Safety
///
/// Only for ib_core to call, with the context of a [`Query`].
unsafe extern "C" fn answer<T: Answer<R>, R>(
    status: c_int,
    records: *mut R,
    count: c_uint,
    context: *mut c_void,
) {
    // SAFETY: `Client::find` has lent this number for a `T`.
    let Some(target) = (unsafe { Waiting::take_back::<T>(context as usize) }) else {
        return;
    };
    let records = to_result(status).map(|()| match records.is_null() {
        true => &[][..],
        // SAFETY: ib_core passes that many records.
        false => unsafe { core::slice::from_raw_parts(records, count as usize) },
    });
    T::answered(&target, records);
}

/// Names a query that has not been answered. The answer comes even if this is dropped.
#[repr(C, packed(4))]
pub struct Query {
    id: c_int,
    address: usize,
}

impl Query {
    /// Makes the answer come soon, as an error.
    ///
    /// Call it only while [`Answer::answered`] is kept from returning: after that, the name can
    /// belong to somebody else's query.
    pub fn cancel(self) {
        // SAFETY: The pointer is used only if it is a live query with that id.
        unsafe { bindings::ib_sa_cancel_query(self.id, self.address as *mut _) }
    }
}

/// Membership of a group. Dropping it leaves, and waits for [`Member::changed`].
///
/// # Invariants
///
/// `raw` is a membership that this value owns, whose context is `_member`.
pub struct Membership<T> {
    raw: NonNull<bindings::ib_sa_multicast>,
    _member: Arc<T>,
}

// SAFETY: Any thread may leave a group.
unsafe impl<T: Member> Send for Membership<T> {}

impl<T: Member> Membership<T> {
    /// # Safety
    ///
    /// Only for ib_core to call, for a membership from [`Client::join`].
    unsafe extern "C" fn changed(status: c_int, raw: *mut bindings::ib_sa_multicast) -> c_int {
        // SAFETY: By the invariant the context is a live `Arc<T>`. The record is stable meanwhile.
        let (member, record) =
            unsafe { (ArcBorrow::from_raw((*raw).context.cast::<T>()), &(*raw).rec) };
        T::changed(member, to_result(status).map(|()| record));
        0
    }
}

impl<T> Drop for Membership<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours.
        unsafe { bindings::ib_sa_free_multicast(self.raw.as_ptr()) }
    }
}

/// The record of a group that the port is already in.
pub fn known_group(port: Port<'_>, mgid: Gid) -> Result<GroupRecord> {
    let (mut mgid, mut record) = (gid::to_c(mgid), GroupRecord::default());
    // SAFETY: The port is valid, and both pointers are to locals.
    to_result(unsafe {
        bindings::ib_sa_get_mcmember_rec(
            port.device().as_raw(),
            port.number(),
            &mut mgid,
            &mut record,
        )
    })?;
    Ok(record)
}

impl AhAttr {
    /// The address of a group. RoCE needs the netdev and the type of GID to send from.
    pub fn of_group(
        port: Port<'_>,
        mut group: GroupRecord,
        netdev: Option<&NetDevice>,
        kind: bindings::ib_gid_type,
    ) -> Result<Self> {
        let (device, mut raw) = (port.device().as_raw(), Default::default());
        let netdev = netdev.map_or(ptr::null_mut(), NetDevice::as_raw);
        // SAFETY: The port is valid, and the netdev is valid or null.
        to_result(unsafe {
            bindings::ib_init_ah_from_mcmember(
                device,
                port.number(),
                &mut group,
                netdev,
                kind,
                &mut raw,
            )
        })?;
        // INVARIANT: On success the attribute has its own reference.
        Ok(Self(raw))
    }
}
