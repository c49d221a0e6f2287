// SPDX-License-Identifier: GPL-2.0

//! The commands that tests write to the `control` file.

use crate::{
    c,
    datagram::{Header, Loss},
    device::{Mode, Registration},
    fabric::ADAPTERS,
    interrupt::Hardware,
    port::{Gid, MAD_SIZE},
    qp::{Address, GlobalRoute, QpId},
};
use core::str::{self, SplitAsciiWhitespace};
use kernel::{
    debugfs::Reader,
    new_mutex,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
    uaccess::UserSliceReader,
};

const MAX_COMMAND: usize = 1024;
const GSI_QKEY: u32 = 0x8001_0000;

struct Words<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    fn word(&mut self) -> Result<&'a str> {
        self.0.next().ok_or(EINVAL)
    }

    fn number<T: TryFrom<u128>>(&mut self) -> Result<T> {
        let word = self.word()?;
        let number = match word.strip_prefix("0x") {
            Some(digits) => u128::from_str_radix(digits, 16),
            None => word.parse(),
        };
        number
            .ok()
            .and_then(|number| number.try_into().ok())
            .ok_or(EINVAL)
    }

    fn adapter(&mut self) -> Result<usize> {
        Some(self.number()?)
            .filter(|adapter| *adapter < ADAPTERS)
            .ok_or(ENODEV)
    }

    fn qp(&mut self) -> Result<QpId> {
        Ok(QpId {
            adapter: self.adapter()?,
            qpn: self.number()?,
        })
    }

    fn gid(&mut self) -> Result<Gid> {
        self.number().map(u128::to_be_bytes)
    }

    fn bytes(&mut self) -> Result<KVec<u8>> {
        let mut bytes = KVec::with_capacity(MAD_SIZE, GFP_KERNEL)?;
        for pair in self.word()?.as_bytes().chunks(2) {
            let byte = str::from_utf8(pair)
                .ok()
                .and_then(|pair| u8::from_str_radix(pair, 16).ok());
            bytes.push(byte.ok_or(EINVAL)?, GFP_KERNEL)?;
        }
        Ok(bytes)
    }

    /// Reads `SLID DLID SL PKEY [SGID DGID FLOW_LABEL TRAFFIC_CLASS HOP_LIMIT]`.
    fn header(&mut self) -> Result<Header> {
        let slid = self.number()?;
        let address = Address {
            dlid: self.number()?,
            sl: self.number()?,
            path_bits: 0,
            rate: 0,
            global: None,
            ethernet: None,
        };
        let mut header = Header {
            address,
            slid,
            sgid: Gid::default(),
            pkey: self.number()?,
            qkey: GSI_QKEY,
            src_qpn: 1,
            dest_qpn: 1,
        };
        if self.0.clone().next().is_some() {
            header.sgid = self.gid()?;
            header.address.global = Some(GlobalRoute {
                dgid: self.gid()?,
                flow_label: self.number()?,
                traffic_class: self.number()?,
                hop_limit: self.number()?,
            });
        }
        Ok(header)
    }
}

#[pin_data]
pub(crate) struct Control {
    #[pin]
    devices: Mutex<[Option<Registration>; ADAPTERS]>,
    pub(crate) hardware: Arc<Hardware>,
}

impl Control {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(|| {
            let hardware = Hardware::new()?;
            let plug =
                |adapter| Registration::new(&hardware, adapter, Mode::InfiniBand, None).map(Some);
            let devices = [plug(0)?, plug(1)?];
            Ok(try_pin_init!(Self { devices <- new_mutex!(devices), hardware }))
        })
    }

    fn run(&self, mut words: Words<'_>) -> Result {
        let hardware = &self.hardware;
        match words.word()? {
            "remove" => {
                let mut devices = self.devices.lock();
                devices
                    .get_mut(words.adapter()?)
                    .and_then(Option::take)
                    .map(drop)
                    .ok_or(ENODEV)
            }
            command @ ("add" | "add_opa" | "add_roce") => {
                let adapter = words.adapter()?;
                let (mode, netdev) = match command {
                    "add" => (Mode::InfiniBand, None),
                    "add_opa" => (Mode::Opa, None),
                    _ => (
                        Mode::Roce,
                        Some(CString::try_from_fmt(fmt!("{}", words.word()?))?),
                    ),
                };
                let mut devices = self.devices.lock();
                let slot = devices
                    .get_mut(adapter)
                    .filter(|slot| slot.is_none())
                    .ok_or(EEXIST)?;
                *slot = Some(Registration::new(
                    hardware,
                    adapter,
                    mode,
                    netdev.as_deref(),
                )?);
                Ok(())
            }
            "comm_est" => {
                let qp = words.qp()?;
                hardware.with(|fabric| fabric.raise_qp_event(qp, c::IB_EVENT_COMM_EST))
            }
            "path_mig" => {
                let qp = words.qp()?;
                hardware.with(|fabric| fabric.migrate(qp))
            }
            "drop" => {
                let (class, attribute, count) = (words.number()?, words.number()?, words.number()?);
                hardware.with(|fabric| {
                    fabric
                        .losses
                        .retain(|loss| (loss.class, loss.attribute) != (class, attribute));
                    Ok(fabric.losses.push(
                        Loss {
                            class,
                            attribute,
                            count,
                        },
                        GFP_ATOMIC,
                    )?)
                })
            }
            "inject" => {
                let (mad, header) = (words.bytes()?, words.header()?);
                hardware
                    .with(|fabric| fabric.unicast(&header, &mad))
                    .ok_or(ENXIO)
            }
            "forget" => {
                let last: u64 = words.number()?;
                hardware.with(|fabric| {
                    while fabric
                        .records
                        .front()
                        .is_some_and(|record| record.number <= last)
                    {
                        fabric.records.pop();
                    }
                });
                Ok(())
            }
            _ => Err(EINVAL),
        }
    }
}

impl Reader for Control {
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        if reader.len() > MAX_COMMAND {
            return Err(E2BIG);
        }
        let mut line = KVec::from_elem(0, reader.len(), GFP_KERNEL)?;
        reader.read_slice(&mut line)?;
        self.run(Words(str::from_utf8(&line)?.split_ascii_whitespace()))
    }
}
