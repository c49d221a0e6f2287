#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=600 cost=60
# rdma-core's and the kernel's own tests give the same results as on the C modules. They need
# a guest of their own: with either implementation, netdevs.sh leaves a namespace that never goes.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# Debian ships the tests as documentation, partly compressed. Each test file is imported, so keep one.
unpack_rdma_core_tests() {
	mkdir /tmp/tests
	cp /usr/share/doc/rdma-core/tests/{[!t]*,test_rdmacm.py} /tmp/tests
	gunzip /tmp/tests/*.gz
}

# They all pass on the C modules, so no run is needed to compare with.
passes_rdma_core_tests() {
	local expected
	expected=$(grep -c 'def test_' /tmp/tests/test_rdmacm.py)
	python3 /tmp/tests/run_tests.py -v --dev rxe0 2>&1 | tee /results/test_rdmacm.log
	expect_match "$(</results/test_rdmacm.log)" "Ran $expected tests in [0-9.]+s"$'\n\nOK$'
}

# results_of SCRIPT: its KTAP results, if it succeeds.
results_of() {
	# One script changes the mode, which the kernel refuses until earlier namespaces are gone.
	wait_for rdma system set netns exclusive 2>/dev/null
	rdma system set netns shared
	bounded bash "$1" >/tmp/output
	grep -E '^(not )?ok' /tmp/output || true
}

# Debian's iproute2 causes some skips. They must be those of the C modules.
passes_kernel_test() {
	local results reference
	expect_equal "$(cm-loaded)" "$LAB_IB_CM $LAB_RDMA_CM"
	results=$(results_of "$1")
	[[ $results =~ not\ ok|# ]] || return 0
	cm-use c
	reference=$(results_of "$1")
	cm-use "$LAB_IB_CM" "$LAB_RDMA_CM"
	expect_equal "$results" "$reference"
}

unpack_rdma_core_tests
one_host rxe
check "rdma-core's test_rdmacm.py" passes_rdma_core_tests
remove_hosts
for script in "$LAB_KERNEL_BUILD"/source/tools/testing/selftests/rdma/*.sh; do
	check "the kernel's ${script##*/}" passes_kernel_test "$script"
done
finish
