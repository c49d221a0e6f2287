// SPDX-License-Identifier: GPL-2.0

//! A short seeded run of what `make fuzz` explores at length.

mod common;

use common::{arbitrary, Random};

#[test]
fn any_bytes_parse_or_are_refused() {
    let mut random = Random(1);
    (0..50_000).for_each(|_| arbitrary::parse(&random.bytes(256)));
}

#[test]
fn any_inputs_leave_a_state_machine_sound() {
    let mut random = Random(2);
    (0..50_000).for_each(|_| arbitrary::drive(&random.bytes(100)));
}
