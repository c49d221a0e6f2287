#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=200 batch=programs
# Each module beside the other's C original.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

two_hosts rxe
for pair in "$LAB_IB_CM c" "c $LAB_RDMA_CM"; do
	cm-use "${pair% *}" "${pair#* }"
	modules="${pair% *} ib_cm under ${pair#* } rdma_cm"
	check "$modules: rping" rping_to "$SERVER_IP"
	check "$modules: a reject" rping_is_rejected "$SERVER_IP" 8
	check "$modules: udaddy" udaddy_to "$SERVER_IP"
done
finish
