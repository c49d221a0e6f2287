#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug cpus=1 timeout=1200
# Loading and unloading leaves nothing behind. The lab checks the log and scans for leaks.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# rmmod fails if anything still holds a module.
reloads() {
	local round
	for ((round = 0; round < 50; round++)); do
		rping_to "$SERVER_IP"
		rmmod rdma_ucm rdma_cm ib_cm
		fails test -e /sys/class/infiniband/rxe0/ports/1/cm_tx_msgs
		fails test -e /sys/kernel/config/rdma_cm
		modprobe rdma_ucm
	done
	expect_equal "$(cm-loaded)" "$LAB_IB_CM $LAB_RDMA_CM"
}

# A leaked protection domain, queue or GID entry would show here, or hold up the removal.
leaves_the_devices_as_they_were() {
	cm-use none
	expect_equal "$(rdma resource show)" "$unused"
	remove_hosts
	rmmod rdma_rxe
}

one_host rxe
cm-use none
unused=$(rdma resource show)
cm-use "$LAB_IB_CM" "$LAB_RDMA_CM"
check "50 rounds of load, connect and unload" reloads
check "the devices have what they had before, and can be removed" leaves_the_devices_as_they_were
finish
