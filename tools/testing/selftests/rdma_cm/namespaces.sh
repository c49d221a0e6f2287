#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=300 batch=programs
# Network namespaces, and listeners as devices come and go.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# listen_in HOST RPING_OPTION...
listen_in() {
	on "$1" rping -s -C 1 "${@:2}" &
	wait_for is_listening "$1" 7174
}

# A listener on every address, but of another namespace.
is_not_reached_from_outside() {
	listen_in here -a 0.0.0.0
	if [[ $1 == siw ]]; then
		rping_is_refused "$SERVER_IP"
	else
		rping_is_rejected "$SERVER_IP" 28
	fi
}

shares_a_port_number() {
	listen_in server -a 0.0.0.0
	listen_in here -a 0.0.0.0
	wait_for prints 2 eval "cm_ids here | jq '[.[].pid] | unique | length'"
	pings_once "$SERVER_IP"
}

pings_once() { [[ $(on client bounded rping -c -a "$1" -C 1 -v) == *'ping data'* ]]; }

refuses_a_port_in_use() {
	listen_in server -a "$SERVER_IP"
	expect_match "$(fails on server bounded rping -s -a "$SERVER_IP" 2>&1)" 'Address already in use'
}

extends_to_a_new_device() {
	listen_in server -a 0.0.0.0
	rdma link delete "$1_server"
	add_device server "$1" "$1_later" eth0
	wait_for prints LISTEN eval "cm_ids here link $1_later | jq -r '.[].state'"
	[[ $1 == siw ]] || wait_for has_gid rxe_later ffff:c000:0201
	pings_once "$SERVER_IP"
}

for driver in rxe siw; do
	two_hosts "$driver"
	# A wildcard listener shows in `rdma resource` only on a siw device of its own namespace.
	if [[ $driver == siw ]]; then
		ip link add own up type dummy
		# With only an IPv6 address here, getaddrinfo would map 0.0.0.0 to IPv6.
		ip address add 198.51.100.1/24 dev own
		add_device here siw siw_own own
	fi
	check "$driver: a listener takes no request for another namespace" is_not_reached_from_outside "$driver"
	wait_for has_no_ids here
	check "$driver: two namespaces listen on one port" shares_a_port_number
	wait_for has_no_ids here
	[[ $driver != siw ]] || { rdma link delete siw_own && ip link delete own; }
	check "$driver: one namespace cannot" refuses_a_port_in_use
	wait_for has_no_ids here
	check "$driver: a wildcard listener extends to a new device" extends_to_a_new_device "$driver"
	remove_hosts
done

# The client gets a device of its own, but not the one on its route. libibverbs reads
# sysfs, which `ip netns exec` mounts afresh for the namespace.
cannot_use_a_hidden_device() {
	ip -n client link add unrelated up type dummy
	add_device client rxe rxe_unrelated unrelated
	rdma dev set rxe_unrelated netns client
	expect_match "$(fails ip netns exec client bounded rping -c -a "$SERVER_IP" 2>&1)" 'ADDR_ERROR, error -19'
}

# A connection cannot cross namespaces here: siw devices do not move, and a moved rxe device
# has no QP1. The mode cannot change until the old namespaces are gone.
wait_for rdma system set netns exclusive 2>/dev/null
one_host rxe
check "exclusive mode: rping in the devices' namespace" rping_to "$SERVER_IP"
remove_hosts
two_hosts rxe
check "exclusive mode: a namespace cannot use another's device" cannot_use_a_hidden_device
finish
