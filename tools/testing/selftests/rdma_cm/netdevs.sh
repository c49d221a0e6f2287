#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=400 cost=35 batch=programs
# Connections through VLANs, bonds, tunnels, a VRF and the loopback device.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# add_link NETDEV NUMBER TYPE_AND_OPTION...: it gets the address 198.51.100.NUMBER.
add_link() {
	ip link add "$1" "${@:3}"
	ip address add "198.51.100.$2/24" dev "$1"
	ip link set "$1" up
}

over_a_vlan() {
	on server add_link vlan 1 link eth0 type vlan id 5
	on client add_link vlan 2 link eth0 type vlan id 5
	if [[ $1 == rxe ]]; then
		wait_for has_gid rxe_server ffff:c633:6401
		wait_for has_gid rxe_client ffff:c633:6402
	fi
	rping_to 198.51.100.1
}

# Only a wildcard listener can work: an id cannot be bound to a VRF.
in_a_vrf() {
	on server sysctl -q net.ipv4.tcp_l3mdev_accept=1
	on server ip link add name blue up type vrf table 10
	on server ip link set eth0 master blue
	rping_to "$SERVER_IP" 0.0.0.0
}

# The client's bond has two legs to the server's bridge, and takes the address of the active one.
bonded_hosts() {
	local leg
	add_namespace server
	add_namespace client
	ip -n server link add eth0 index 101 address 02:00:00:00:00:01 type bridge
	ip -n client link add eth0 index 102 type bond mode active-backup fail_over_mac active
	for leg in leg0 leg1; do
		ip link add "$leg" netns client type veth peer name "$leg" netns server
		ip -n server link set "$leg" master eth0 up
		ip -n client link set "$leg" master eth0
	done
	on server set_up_host "$1" "$1_server" eth0 1
	on client set_up_host "$1" "$1_client" eth0 2
}

fail_over() { ip -n client link set eth0 type bond active_slave "$1"; }

reports_an_address_change() {
	on client rping -s -d -a "$CLIENT_IP" &>/tmp/listener &
	wait_for is_listening client 7174
	fail_over leg1
	wait_for grep -q RDMA_CM_EVENT_ADDR_CHANGE /tmp/listener
}

pings_exceed() { (($(grep -c '^ping data' "$held_output") > $1)); }

survives_a_failover() {
	hold_connection "$SERVER_IP" 7000
	fail_over leg0
	ip -n server link set leg1 down
	wait_for pings_exceed $(($(grep -c '^ping data' "$held_output") + 5))
}

add_wireguard() {
	add_link tunnel "$1" type wireguard
	wg set tunnel listen-port 51820 private-key "/tmp/key$1" \
		peer "$(wg pubkey <"/tmp/key$((3 - $1))")" allowed-ips 0.0.0.0/0 endpoint "192.0.2.$((3 - $1)):51820"
}

add_tun() {
	socat "TUN:198.51.100.$1/24,tun-name=tunnel,iff-up,iff-no-pi" "UDP-DATAGRAM:192.0.2.$((3 - $1)):5000,bind=:5000" &
	wait_for prints 198.51.100.0/24 eval "ip route show dev tunnel 2>/dev/null | cut -d' ' -f1"
}

# through_a_tunnel add_wireguard|add_tun: the only RDMA devices are on netdevs with no link address.
through_a_tunnel() {
	on server "$1" 1
	"$1" 2
	add_device server siw siw_server tunnel
	add_device here siw siw_client tunnel
	rping_to 198.51.100.1
	nfs_to 198.51.100.1
}

for driver in rxe siw; do
	two_hosts "$driver"
	check "$driver: rping over a VLAN" over_a_vlan "$driver"
	[[ $driver == rxe ]] || check "siw: rping to a wildcard listener through a VRF" in_a_vrf
	remove_hosts

	bonded_hosts "$driver"
	check "$driver: a bond's failover gives ADDR_CHANGE" reports_an_address_change
	[[ $driver == rxe ]] || check "siw: a connection survives a bond's failover" survives_a_failover
	remove_hosts
done

(umask 077; wg genkey >/tmp/key1; wg genkey >/tmp/key2)
for tunnel in wireguard tun; do
	# The NFS client connects from a work queue, so siw makes its socket in the first namespace.
	CLIENT=here
	add_namespace server
	ip link add uplink type veth peer name uplink netns server
	on server configure_netdev uplink 1
	configure_netdev uplink 2
	delay_for_siw uplink
	check "siw: rping and NFS through $tunnel" through_a_tunnel "add_$tunnel"
	ip link delete uplink
	[[ $tunnel == tun ]] || ip link delete tunnel
	remove_hosts
done

# The C modules fail all of these.
SERVER=here CLIENT=here
delay_for_siw lo
for driver in siw rxe; do
	add_device here "$driver" "${driver}_lo" lo
	check "$driver: rping to 127.0.0.1" rping_to 127.0.0.1
	check "$driver: rping to ::1" rping_to ::1
	rdma link delete "${driver}_lo"
done
finish
