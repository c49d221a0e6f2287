#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=300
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
	rping_fails "$SERVER_IP" "$1"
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

declare -A refusal=([rxe]='REJECTED, error 28' [siw]='Connection refused')
for driver in rxe siw; do
	two_hosts "$driver"
	check "$driver: a listener takes no request for another namespace" is_not_reached_from_outside "${refusal[$driver]}"
	wait_for has_no_ids here
	check "$driver: two namespaces listen on one port" shares_a_port_number
	wait_for has_no_ids here
	check "$driver: one namespace cannot" refuses_a_port_in_use
	wait_for has_no_ids here
	check "$driver: a wildcard listener extends to a new device" extends_to_a_new_device "$driver"
	remove_hosts
done

# libibverbs reads sysfs, which `ip netns exec` mounts afresh for the namespace.
exclusive_rping() { ip netns exec "$1" bounded rping -a "$SERVER_IP" -C 3 -V "${@:2}"; }

# The client has a device, but the one on its route belongs to the first namespace.
cannot_use_a_hidden_device() {
	ip -n client link add unrelated up type dummy
	add_device client siw siw_unrelated unrelated
	rdma dev set siw_unrelated netns client
	expect_match "$(fails exclusive_rping client -c 2>&1)" 'ADDR_ERROR, error -19'
}

connects_between_exclusive_devices() {
	rdma dev set siw_server netns server
	rdma dev set siw_client netns client
	expect_equal "$(rdma dev show)" ''
	exclusive_rping server -s &
	wait_for tcp_is_listening server 7174
	expect_match "$(exclusive_rping client -c -v)" 'rdma-ping-2'
	wait $!
}

# The mode cannot change until the old namespaces are gone. An rxe device cannot
# make its QP1 again after a move, so only siw moves.
wait_for rdma system set netns exclusive 2>/dev/null
one_host rxe
check "exclusive mode, rxe: rping in the first namespace" rping_to "$SERVER_IP"
remove_hosts
two_hosts siw
check "exclusive mode, siw: a namespace cannot use another's device" cannot_use_a_hidden_device
check "exclusive mode, siw: rping between two namespaces' own devices" connects_between_exclusive_devices
finish
