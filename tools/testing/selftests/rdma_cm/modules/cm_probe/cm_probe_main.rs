// SPDX-License-Identifier: GPL-2.0

//! Lets a test script call the kernel interfaces of `rdma_cm` and `ib_cm`.
//!
//! Each open of `/dev/cm_probe` is a session that owns its ids. The one ioctl reads the address
//! of a buffer that holds a command, `name key=value ...`, and overwrites that with the reply,
//! `key=value ...`. What the function under test returned is the reply's `ret`: the ioctl itself
//! fails only when the command cannot be run. `lib/cmtest/probe.py` is the other end.

mod commands;
mod describe;
mod devices;
mod ib;
mod id;
mod queue_pair;
mod rdma_cm;
mod session;
mod text;

use kernel::{
    alloc::Flags,
    fs::File,
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    prelude::*,
    sync::{Arc, ArcBorrow},
    uaccess::UserSlice,
};
use rdma::client::Registration;
use session::Session;
use text::Reply;

module! {
    type: Probe,
    name: "cm_probe",
    description: "Scriptable consumer of rdma_cm and ib_cm, for tests",
    license: "GPL",
}

/// The size of the ioctl's buffer.
const BUFFER: usize = 4096;

/// For all of the probe's own allocations. Fault injection spares them, so that an injected
/// failure always lands in the code under test.
// SAFETY: `Flags` wraps a `gfp_t` and nothing else. It has no public constructor.
const SPARED: Flags = unsafe {
    core::mem::transmute::<u32, Flags>(
        kernel::bindings::GFP_KERNEL | 1 << kernel::bindings::___GFP_NOFAIL_BIT,
    )
};

#[pin_data]
struct Probe {
    #[pin]
    _file: MiscDeviceRegistration<Session>,
    _client: Registration<devices::Watcher>,
}

impl kernel::InPlaceModule for Probe {
    fn init(_module: &'static ThisModule) -> impl PinInit<Self, Error> {
        // SAFETY: A module is initialised once.
        unsafe { devices::DEVICES.init() };
        try_pin_init!(Self {
            _client: Registration::new()?,
            _file <- MiscDeviceRegistration::register(MiscDeviceOptions { name: c"cm_probe" }),
        })
    }
}

#[vtable]
impl MiscDevice for Session {
    type Ptr = Arc<Self>;

    fn open(_: &File, _: &MiscDeviceRegistration<Self>) -> Result<Arc<Self>> {
        Session::new()
    }

    fn release(session: Arc<Self>, _: &File) {
        session.close();
    }

    fn ioctl(session: ArcBorrow<'_, Self>, _: &File, _: u32, argument: usize) -> Result<isize> {
        let argument = UserSlice::new(UserPtr::from_addr(argument), size_of::<usize>());
        let buffer = argument.reader().read()?;
        let (reader, mut writer) =
            UserSlice::new(UserPtr::from_addr(buffer), BUFFER).reader_writer();
        let mut line = KVec::from_elem(0, BUFFER, SPARED)?;
        let line = reader.strcpy_into_buf(&mut line)?;
        let mut reply = Reply::new();

        let ret = commands::run(&session.into(), None, line.to_str()?, &mut reply)?;
        reply.number("ret", ret);
        writer.write_slice(reply.as_bytes())?;
        Ok(reply.as_bytes().len() as isize)
    }
}
