#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# usage: on_debian.sh c|rust
# Runs in a guest on Debian's kernel, whose initramfs has loaded the modules.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib.sh"

expect_match "$(uname -v)" Debian
expect_equal "$(cm-loaded)" "$1 $1"
messages=$(dmesg | grep -cE '(ib|rdma)_cm: .*in Rust' || true)
expect_equal "$messages" "$([[ $1 == rust ]] && echo 2 || echo 0)"

# The root's modules must be the same as the initramfs's.
cm-use none
modprobe rdma_ucm
expect_equal "$(cm-loaded)" "$1 $1"

one_host rxe
# Unlike the lab's kernels, this one patches its code to turn a trace event on.
put /sys/kernel/tracing/set_event 'ib_cma:* rdma_cma:*'
rping_to "$SERVER_IP"
expect_match "$(</sys/kernel/tracing/trace)" 'cm_send_req: cm.id=.*icm_send_req: local_id='
if [[ $1 == rust ]]; then
	nvme_start "$SERVER_IP"
	nvme_stop
fi
