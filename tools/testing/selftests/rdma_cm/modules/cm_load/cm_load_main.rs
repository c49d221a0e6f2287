// SPDX-License-Identifier: GPL-2.0

//! Generates load on rdma_cm's kernel interface, for the benchmark and the selftests.
//!
//! Each open file of `/dev/cm_load` is one job. The first write holds its [`Settings`]. Each later
//! write is a [`Command`], which runs in the writer's thread and network namespace. A read gives
//! the job's figures as `name=value` words. Closing the file destroys the job's ids.

mod churn;
mod drive;
mod events;
mod floor;
mod id;
mod job;
mod settings;
mod table;

use kernel::{
    fs::{File, Kiocb},
    iov::{IovIterDest, IovIterSource},
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    new_mutex,
    prelude::*,
    str::CString,
    sync::{Mutex, SetOnce},
};

use rdma::bindings as c;

use floor::Floor;
use job::Job;
use settings::{Command, Settings};

module! {
    type: LoadModule,
    name: "cm_load",
    description: "Load generator for the RDMA connection manager",
    license: "GPL",
}

const MAX_WRITE: usize = 16384;

#[pin_data]
struct LoadModule {
    #[pin]
    _device: MiscDeviceRegistration<Session>,
}

impl kernel::InPlaceModule for LoadModule {
    fn init(_module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _device <- MiscDeviceRegistration::register(MiscDeviceOptions { name: c"cm_load" }),
        })
    }
}

#[pin_data]
struct Session {
    job: SetOnce<Pin<KBox<Job>>>,
    /// The lock also lets one command run at a time.
    #[pin]
    floor: Mutex<Option<KBox<Floor>>>,
}

#[vtable]
impl MiscDevice for Session {
    type Ptr = Pin<KBox<Self>>;

    fn open(_file: &File, _misc: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        KBox::pin_init(
            pin_init!(Self { job: SetOnce::new(), floor <- new_mutex!(None) }),
            GFP_KERNEL,
        )
    }

    fn release(session: Self::Ptr, _file: &File) {
        drop(session.floor.lock().take());
        if let Some(job) = session.job.as_ref() {
            job.destroy_all();
        }
    }

    fn write_iter(kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterSource<'_>) -> Result<usize> {
        if iov.len() > MAX_WRITE {
            return Err(E2BIG);
        }
        let mut bytes = KVec::new();
        let len = iov.copy_from_iter_vec(&mut bytes, GFP_KERNEL)?;
        let text = core::str::from_utf8(&bytes).map_err(|_| EINVAL)?;

        let session = kiocb.file();
        let mut floor = session.floor.lock();
        match session.job.as_ref() {
            Some(job) => job.run(&Command::parse(text)?, &mut floor)?,
            None => _ = session.job.populate(Job::new(Settings::parse(text)?)?),
        }
        Ok(len)
    }

    fn read_iter(mut kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterDest<'_>) -> Result<usize> {
        let figures = kiocb.file().job.as_ref().ok_or(EINVAL)?.table().figures;
        let text = CString::try_from_fmt(fmt!("{figures}"))?;
        iov.simple_read_from_buffer(kiocb.ki_pos_mut(), text.to_bytes())
    }
}
