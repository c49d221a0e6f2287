#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug cpus=1 timeout=1500 cost=70 batch=unloading
# Removing a device under live connections. The lab checks the log and scans for leaks.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# The device has both ends of each connection.
start_rping() {
	# On the debug kernel a running rping leaves no time for the next to start.
	hold_connection "$SERVER_IP" 7000
	pkill -STOP -f '^rping -c'
	hold_connection "$SERVER_IP6" 7001
	pkill -CONT -f '^rping -c'
	expect_equal "$(cm_ids here | jq '[.[] | select(.comm == "rping" and .state == "CONNECT")] | length')" 4
}

# removal DRIVER [COMMAND]: COMMAND adds connections to NVMe-oF's. The disk comes back with the device.
removal() {
	nvme_start "$SERVER_IP"
	"${2:-true}"
	dd if="/dev/${controller}n1" of=/dev/null iflag=direct bs=4K &
	rdma link delete "${1}0"
	has_no_ids here
	wait_for test ! -e "/dev/$controller"
	nvme_stop_serving
	add_device here "$1" "${1}0" eth0
	[[ $1 == siw ]] || wait_for has_gid rxe0 ffff:c000:0201
	nvme_start "$SERVER_IP"
	nvme_stop
}

one_host rxe
check "rxe: removing the device under NVMe-oF and rping" removal rxe start_rping
remove_hosts
one_host siw
# siw cannot take a context away from a program, so removing it would wait for rping to end.
check "siw: removing the device under NVMe-oF" removal siw
remove_hosts
check "both modules unload" cm-use none
finish
