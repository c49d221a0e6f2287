#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread timeout=180 batch=calls
# IPoIB and SRP, the direct users of ib_cm, on the simulated InfiniBand fabric: first on the
# C modules, then on the guest's own, which must give their QPs the same attributes.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"
# shellcheck source=tools/testing/selftests/rdma_cm/lib/ib.sh
. "$LIB/ib.sh"

# The RC QPs that are ready to send, without the numbers that differ from run to run.
connected_qps() {
	sed -En '/ kind=0x2 .* qp_state=0x3 /s/ (qpn|dest_qp_num|[rs]q_psn)=\w+//gp' \
		/sys/kernel/debug/ib_sim/qps | sort
}

has_connected_qps() { (($(connected_qps | wc -l) == $1)); }

# pings SIZE ADDRESS: in one piece, so that the MTU shows which mode carried it.
pings() { on client ping -c 3 -i 0.05 -w 60 -M 'do' -s "$1" "$2"; }

ipoib_pings_in_datagram_mode() {
	ipoib_hosts datagram
	pings 2000 "$SERVER_IP"
	pings 1900 "$SERVER_IP6"
	pings 2000 198.51.100.1
	has_connected_qps 0
	remove_ipoib_hosts
}

# Each host makes a connection of its own to send on.
ipoib_pings_in_connected_mode() {
	local host
	ipoib_hosts connected
	for host in server client; do
		ip -n "$host" link set ib0 mtu 65520
	done
	pings 60000 "$SERVER_IP"
	wait_for has_connected_qps 4
	connected_qps >"/tmp/ipoib.$round"
	remove_ipoib_hosts
}

# The adapter has no memory registration, so the initiator uses the global key.
srp_moves_checksummed_data() {
	local guid=${SERVER_GID:16} requests
	srp_serve sim0 "$CLIENT_GID"
	modprobe ib_srp never_register=1
	requests=$(cm_counter sim0 cm_rx_msgs req)
	put /sys/class/infiniband_srp/srp-sim1-1/add_target "id_ext=$guid,ioc_guid=$guid,initiator_ext=1,\
dgid=$SERVER_GID,pkey=ffff,service_id=$guid,queue_size=16,ch_count=1,cmd_sg_entries=64"
	(($(cm_counter sim0 cm_rx_msgs req) > requests))
	SERVER=here CLIENT=here verify_scsi_disk
	has_connected_qps 2
	connected_qps >"/tmp/srp.$round"
	srp_stop sim0
}

# The target's QP raises COMM_EST when the first command arrives.
srp_needs_no_rtu() {
	local before
	before=$(cm_counter sim0 cm_rx_msgs rtu)
	sim drop 7 0x14 1000
	srp_moves_checksummed_data
	sim drop 7 0x14 0
	expect_equal "$(cm_counter sim0 cm_rx_msgs rtu)" "$before"
}

check_consumers() {
	local round=$1
	check "IPoIB pings in datagram mode, $round" ipoib_pings_in_datagram_mode
	check "IPoIB pings in connected mode, $round" ipoib_pings_in_connected_mode
	check "SRP logs in through ib_cm and moves checksummed data, $round" srp_moves_checksummed_data
	check "SRP does so when every RTU is lost, $round" srp_needs_no_rtu
}

ib_fabric
cm-use c
check_consumers "on C"
cm-use "$LAB_IB_CM" "$LAB_RDMA_CM"
check_consumers "as booted"
check "IPoIB's QPs have the attributes that they have on C" diff "/tmp/ipoib."{"on C","as booted"}
check "SRP's QPs have the attributes that they have on C" diff "/tmp/srp."{"on C","as booted"}
finish
