// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::cma::addr;

fn bound(source: &str) -> Claim {
    Claim {
        source: addr(source).host(),
        role: Role::Bound,
        reusable: false,
        family_only: true,
    }
}

fn towards(source: &str, peer: &str) -> Claim {
    Claim {
        role: Role::Towards(addr(peer).host(), addr(peer).port()),
        ..bound(source)
    }
}

#[test]
fn chosen_ports_clash_on_overlapping_addresses() {
    let (one, two, any) = (bound("10.0.0.1:0"), bound("10.0.0.2:0"), bound("0.0.0.0:0"));
    assert_eq!(one.clash(&two), None);
    assert_eq!(one.clash(&one), Some(Clash::SameAddress));
    assert_eq!(one.clash(&any), Some(Clash::Wildcard));
    assert_eq!(any.clash(&one), Some(Clash::Wildcard));
}

#[test]
fn reuse_and_family_only_need_both_sides() {
    let plain = bound("0.0.0.0:0");
    let reusable = Claim {
        reusable: true,
        ..plain
    };
    assert_eq!(reusable.clash(&reusable), None);
    assert!(reusable.clash(&plain).is_some());

    let v6_only = bound("[::]:0");
    let dual = Claim {
        family_only: false,
        ..v6_only
    };
    assert_eq!(v6_only.clash(&plain), None);
    assert!(dual.clash(&plain).is_some());
}

#[test]
fn assigned_ports_are_shared_between_distinct_connections() {
    let held = towards("10.0.0.1:0", "10.0.0.9:80");
    assert!(!held.can_share(&held));
    assert!(towards("10.0.0.1:0", "10.0.0.9:81").can_share(&held));
    assert!(towards("10.0.0.1:0", "10.0.0.8:80").can_share(&held));
    assert!(towards("10.0.0.2:0", "10.0.0.9:80").can_share(&held));
    assert!(!towards("0.0.0.0:0", "10.0.0.9:80").can_share(&held));
    assert!(!towards("10.0.0.1:0", "10.0.0.9:0").can_share(&held));
    assert!(!held.can_share(&bound("10.0.0.1:0")));
}

#[test]
fn native_addresses_choose_among_the_spaces_of_the_id() {
    let bind = |space: PortSpace, service, service_mask| {
        let addr = Addr::Ib(IbAddr {
            service,
            service_mask,
            ..IbAddr::default()
        });
        space
            .for_binding(addr)
            .map(|(space, addr)| (space, service_id(0, &addr)))
    };
    assert_eq!(
        bind(PortSpace::Ib, 0, 0),
        Some((PortSpace::Ib, 0x013f_0000))
    );
    assert_eq!(
        bind(PortSpace::Ib, 0x0106_0007, !0),
        Some((PortSpace::Tcp, 0x0106_0007))
    );
    assert_eq!(
        bind(PortSpace::Udp, 7, 0xffff),
        Some((PortSpace::Udp, 0x0111_0007))
    );
    assert_eq!(bind(PortSpace::Tcp, 0x0111_0007, !0), None);
    assert_eq!(bind(PortSpace::Ipoib, 0, 0), None);
}

#[test]
fn candidates_cover_the_range_once() {
    for random in [0, 1 << 31, u32::MAX] {
        let mut ports: std::vec::Vec<_> = candidates(&(65530..=65535), random).collect();
        ports.sort();
        assert_eq!(ports, [65530, 65531, 65532, 65533, 65534, 65535]);
    }
}

#[test]
fn filling_a_range_asks_about_each_port_twice() {
    let range = 32770..=65535;
    let (mut words, mut taken) = ([0; Unusable::WORDS], [false; 65536]);
    let mut unusable = Unusable(&mut words);
    let (mut random, mut asked) = (1u32, 0);
    loop {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let free = unusable.find(&range, random, |port| {
            asked += 1;
            !taken[usize::from(port)]
        });
        let Some(port) = free else { break };
        assert!(range.contains(&port));
        taken[usize::from(port)] = true;
    }
    assert_eq!(asked, 2 * range.len());

    unusable.forget(40000);
    assert_eq!(unusable.find(&range, random, |_| true), Some(40000));
}
