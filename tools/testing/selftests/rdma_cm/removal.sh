#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug cpus=1 timeout=1500
# Removing a device under live connections. The lab checks the log and scans for leaks.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

ids_on() { cm_ids here | jq --arg device "$1" '[.[] | select(.ifname == $device)] | length'; }

# under_rping DEVICE
under_rping() {
	# On the debug kernel a running rping leaves no time for the next to start.
	hold_connection "$SERVER_IP" 7000
	pkill -STOP -f '^rping -c'
	hold_connection "$SERVER_IP6" 7001
	pkill -STOP -f '^rping -c'
	(($(ids_on "$1") >= 2))
	pkill -CONT -f '^rping -c'
	rdma link delete "$1"
	expect_equal "$(ids_on "$1")" 0
}

# under_nvme DRIVER: the disk comes back with the device.
under_nvme() {
	nvme_start "$SERVER_IP"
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

# siw cannot take a context away from a program, so removing it waits for rping to end.
for host in server client; do
	two_hosts rxe
	check "rxe: removing the $host's device under rping" under_rping "rxe_$host"
	remove_hosts
done
for driver in rxe siw; do
	one_host "$driver"
	check "$driver: removing the device under NVMe-oF" under_nvme "$driver"
	remove_hosts
done
check "both modules unload" cm-use none
finish
