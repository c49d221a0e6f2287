// SPDX-License-Identifier: GPL-2.0

//! The text that administrators read.

use proto::report::{Bucket, Counter, Endpoint, Failure, Name, Operation, Owner, Seconds};
use std::net::Ipv6Addr;

fn gid(text: &str) -> [u8; 16] {
    text.parse::<Ipv6Addr>().unwrap().octets()
}

#[test]
fn a_failure_is_one_line_of_fields_and_then_words() {
    let failure = Failure {
        operation: Operation::ResolveAddr,
        source: Endpoint::Unknown,
        destination: Endpoint::Ip("[2001:db8::1]:4420".parse().unwrap()),
        device: Name::NONE,
        owner: Owner::Kernel(Name::new(b"nvme_rdma")),
        cause: "no route",
    };
    assert_eq!(
        failure.to_string(),
        "resolve_addr - [2001:db8::1]:4420 - [nvme_rdma] no route"
    );
}

#[test]
fn a_service_id_shows_as_a_port_where_it_is_one() {
    let service = |address, id| Endpoint::Service(gid(address), id).to_string();
    assert_eq!(service("::ffff:192.0.2.1", 0x0106_1144), "192.0.2.1:4420");
    assert_eq!(service("fe80::1", 0x0111_0007), "[fe80::1]:7");
    assert_eq!(
        service("fe80::1", 0x0100_0000_0106_1144),
        "[fe80::1]:0x0100000001061144"
    );
}

#[test]
fn a_name_cannot_add_a_field_or_a_line() {
    let owner = Owner::Process(Name::new(b"a b\n\x1b[2J\\\xff\0rest"), 7);
    assert_eq!(owner.to_string(), r"a\x20b\x0a\x1b[2J\x5c\xff:7");
    assert_eq!(Name::new(b"\0rest").to_string(), "-");
    assert_eq!(Name::new(&[b'x'; 100]).to_string(), "x".repeat(64));
}

#[test]
fn seconds_keep_microseconds() {
    assert_eq!(Seconds(12_000_345_999).to_string(), "12.000345");
}

#[test]
fn each_duration_lies_within_its_bucket() {
    for (nanoseconds, range) in [
        (999, "0 1"),
        (1_000, "1 2"),
        (1_023_999, "512 1024"),
        (1_024_000, "1024 2048"),
        (134_217_727_000, "67108864 134217728"),
        (134_217_728_000, "134217728 inf"),
        (u64::MAX, "134217728 inf"),
    ] {
        assert_eq!(Bucket::holding(nanoseconds).to_string(), range);
    }
}

#[test]
fn a_counter_finds_its_name() {
    proto::counters! {
        enum Count { First = "first", Second = "second" }
    }
    assert_eq!(Count::NAMES[Count::First.index()], "first");
    assert_eq!(Count::NAMES[Count::Second.index()], "second");
}

#[test]
fn a_symbol_names_its_module() {
    for (printed, owner) in [
        ("srp_ib_cm_handler [ib_srp]\0 [left over]", "[ib_srp]"),
        ("built_in_handler", "-"),
        ("0x0", "-"),
        ("", "-"),
    ] {
        assert_eq!(Owner::of_symbol(printed.as_bytes()).to_string(), owner);
    }
}
