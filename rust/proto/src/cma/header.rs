// SPDX-License-Identifier: GPL-2.0

//! The IP header at the start of a request's private data.
//!
//! | Byte | Field                                     |
//! |------|-------------------------------------------|
//! | 0    | Header version, zero                      |
//! | 1    | IP version, in the high four bits         |
//! | 2    | Source port                               |
//! | 4    | Source address; IPv4 takes the last bytes |
//! | 20   | Destination address, likewise             |

use core::net::{IpAddr, SocketAddr};

/// Who is connecting, and to which address. The destination port is in the service id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The client.
    pub source: SocketAddr,
    /// The address that it asked for.
    pub destination: IpAddr,
}

/// Why private data holds no [`IpHeader`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderError {
    /// It is too short, or has a header version that does not exist.
    Malformed,
    /// It names no IP version, so the request can only be a native one.
    NotIp,
}

impl IpHeader {
    /// The size on the wire.
    pub const LEN: usize = 36;

    /// Splits private data into its header and the consumer's part.
    pub fn parse(data: &[u8]) -> Result<(Self, &[u8]), HeaderError> {
        let fields = || {
            let (start, rest) = data.split_first_chunk::<4>()?;
            let (source, rest) = rest.split_first_chunk::<16>()?;
            let (destination, rest) = rest.split_first_chunk::<16>()?;
            Some((*start, *source, *destination, rest))
        };
        let Some(([0, ip_version, high, low], source, destination, rest)) = fields() else {
            return Err(HeaderError::Malformed);
        };
        let ip = |field: [u8; 16]| match (ip_version >> 4, field) {
            (4, [.., a, b, c, d]) => Ok(IpAddr::from([a, b, c, d])),
            (6, _) => Ok(IpAddr::from(field)),
            _ => Err(HeaderError::NotIp),
        };
        let header = Self {
            source: (ip(source)?, u16::from_be_bytes([high, low])).into(),
            destination: ip(destination)?,
        };
        Ok((header, rest))
    }

    /// Copies a native request's `data` into `buffer`, if it fits, with the first byte zeroed.
    ///
    /// A server reads the header version before it knows that the request is a native one.
    pub fn disguise<'a>(data: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let used = buffer.get_mut(..data.len())?;
        used.copy_from_slice(data);
        if let Some(version) = used.first_mut() {
            *version = 0;
        }
        Some(used)
    }

    /// Writes the header and then `data` into `buffer`, and returns the part used, if they fit.
    pub fn prepend<'a>(&self, data: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let field = |ip| match ip {
            IpAddr::V4(v4) => v4.to_ipv6_compatible().octets(),
            IpAddr::V6(v6) => v6.octets(),
        };
        let used = buffer.get_mut(..Self::LEN.checked_add(data.len())?)?;
        let (start, rest) = used.split_first_chunk_mut::<4>()?;
        let (source, rest) = rest.split_first_chunk_mut::<16>()?;
        let (destination, rest) = rest.split_first_chunk_mut::<16>()?;
        let [high, low] = self.source.port().to_be_bytes();
        *start = [
            0,
            if self.source.is_ipv4() { 0x40 } else { 0x60 },
            high,
            low,
        ];
        *source = field(self.source.ip());
        *destination = field(self.destination);
        rest.copy_from_slice(data);
        Some(used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(source: &str, destination: &str) -> IpHeader {
        IpHeader {
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
        }
    }

    #[test]
    fn ipv4_sits_at_the_end_of_each_field() {
        let mut expected = [0; 37];
        expected[..4].copy_from_slice(&[0, 0x40, 0x12, 0x34]);
        expected[16..20].copy_from_slice(&[10, 0, 0, 1]);
        expected[32..].copy_from_slice(&[10, 0, 0, 2, 9]);
        let mut buffer = [0xff; 92];
        let written = header("10.0.0.1:4660", "10.0.0.2").prepend(&[9], &mut buffer);
        assert_eq!(written, Some(&expected[..]));
    }

    #[test]
    fn both_versions_survive_the_wire() {
        for sent in [
            header("10.0.0.1:1", "10.0.0.2"),
            header("[fd00::1]:2", "fd00::2"),
        ] {
            let mut buffer = [0; 92];
            let wire = sent.prepend(b"hello", &mut buffer).unwrap();
            assert_eq!(IpHeader::parse(wire), Ok((sent, &b"hello"[..])));
        }
    }

    #[test]
    fn a_req_has_room_for_56_bytes() {
        let header = header("10.0.0.1:1", "10.0.0.2");
        assert!(header.prepend(&[0; 56], &mut [0; 92]).is_some());
        assert!(header.prepend(&[0; 57], &mut [0; 92]).is_none());
    }

    #[test]
    fn native_data_gives_up_its_first_byte() {
        assert_eq!(IpHeader::disguise(&[1, 2], &mut [9; 92]), Some(&[0, 2][..]));
        assert_eq!(IpHeader::disguise(&[0; 93], &mut [9; 92]), None);
    }

    #[test]
    fn other_data_is_refused() {
        assert_eq!(IpHeader::parse(&[0; 35]), Err(HeaderError::Malformed));
        assert_eq!(IpHeader::parse(&[0x40; 36]), Err(HeaderError::Malformed));
        assert_eq!(IpHeader::parse(&[0; 36]), Err(HeaderError::NotIp));
    }
}
