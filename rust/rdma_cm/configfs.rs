// SPDX-License-Identifier: GPL-2.0

//! The files in configfs, `rdma_cm/DEVICE/ports/N/KNOB`.
//!
//! The values belong to the device, so they outlast the directory.

use crate::settings::Settings;
use core::{fmt, marker::PhantomData};
use kernel::prelude::*;
use proto::knobs::Knob;
use rdma::{
    configfs::{self, File, PortFile, Registration},
    tuning::CmKnob,
    Device,
};

/// The module's list of devices.
pub(crate) trait Devices: 'static {
    /// Runs `f`, which may sleep, on the first device called `name` and its ports' settings. The
    /// device stays registered meanwhile.
    fn with_named<R>(name: &CStr, f: impl FnOnce(&Device, &[Settings]) -> R) -> Option<R>;
}

/// Creates `rdma_cm` in configfs, until the result is dropped.
pub(crate) fn register<D: Devices>(module: &'static ThisModule) -> Result<Registration> {
    let files: [File; Knob::ALL.len()] = [
        File::new::<KnobFile<D, 0>>(module),
        File::new::<KnobFile<D, 1>>(module),
        File::new::<KnobFile<D, 2>>(module),
        File::new::<KnobFile<D, 3>>(module),
        File::new::<KnobFile<D, 4>>(module),
        File::new::<KnobFile<D, 5>>(module),
        File::new::<KnobFile<D, 6>>(module),
    ];
    Registration::new::<Root<D>, { Knob::ALL.len() }>(module, c"rdma_cm", files)
}

struct Root<D>(PhantomData<D>);

impl<D: Devices> configfs::Devices for Root<D> {
    fn port_count(name: &CStr) -> Result<u32> {
        D::with_named(name, |_, ports| ports.len() as u32).ok_or(ENODEV)
    }
}

/// The file of `Knob::ALL[INDEX]`. configfs tells files apart only by their functions.
struct KnobFile<D, const INDEX: usize>(PhantomData<D>);

impl<D, const INDEX: usize> KnobFile<D, INDEX> {
    const KNOB: Knob = Knob::ALL[INDEX];
}

impl<D: Devices, const INDEX: usize> PortFile for KnobFile<D, INDEX> {
    const NAME: &'static CStr = Self::KNOB.name();

    fn show(device: &CStr, port: u32, out: &mut dyn fmt::Write) -> Result {
        let value = with_port::<D, _>(device, port, |device, settings| {
            match kept_by_ib_cm(Self::KNOB) {
                Some(knob) => knob.get(device, port),
                None => settings.get(Self::KNOB),
            }
        })?;
        Ok(Self::KNOB.values().show(value, out)?)
    }

    fn store(device: &CStr, port: u32, written: &[u8]) -> Result {
        let value = parse(Self::KNOB, written)?;
        with_port::<D, _>(device, port, |device, settings| {
            match kept_by_ib_cm(Self::KNOB) {
                Some(knob) => knob.set(device, port, value),
                None => settings.set(Self::KNOB, value),
            }
        })
    }
}

fn kept_by_ib_cm(knob: Knob) -> Option<CmKnob> {
    match knob {
        Knob::EarlyRetry => Some(CmKnob::EarlyRetry),
        Knob::PendingLimit => Some(CmKnob::PendingLimit),
        _ => None,
    }
}

fn parse(knob: Knob, written: &[u8]) -> Result<u32> {
    let values = knob.values();
    values.parse(written).ok_or_else(|| {
        pr_info!("{} takes {}\n", knob.name(), format_args!("{values}"));
        EINVAL
    })
}

fn with_port<D: Devices, R>(
    name: &CStr,
    port: u32,
    f: impl FnOnce(&Device, &Settings) -> Result<R>,
) -> Result<R> {
    D::with_named(name, |device, ports| {
        // A device that took over the name may have fewer ports.
        let settings = ports.get((port as usize).wrapping_sub(1)).ok_or(EINVAL)?;
        f(device, settings)
    })
    .ok_or(ENODEV)?
}
