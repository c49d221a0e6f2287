#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# usage: on_debian.sh FUNCTION [ARGUMENT...]
# The parts of packaging.sh that run in a guest on Debian's kernel.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib.sh"

# The initramfs has loaded the modules.
booted_with() {
	expect_match "$(uname -v)" Debian
	expect_equal "$(cm-loaded)" "$1 $1"
	expect_equal "$(dmesg | grep -cE '(ib|rdma)_cm: .*in Rust' || true)" "$([[ $1 == rust ]] && echo 2 || echo 0)"
	one_host rxe
}

modprobe_picks() {
	cm-use none
	modprobe rdma_ucm
	expect_equal "$(cm-loaded)" "$1 $1"
	rping_to "$SERVER_IP"
}

carries_nvme() {
	nvme_start "$SERVER_IP"
	nvme_stop
}

boots_with_ours() {
	booted_with rust
	# Unlike the lab's kernels, this one patches its code to turn a trace event on.
	put /sys/kernel/tracing/set_event 'ib_cma:* rdma_cma:*'
	rping_to "$SERVER_IP"
	expect_match "$(</sys/kernel/tracing/trace)" 'cm_send_req: cm.id=.*icm_send_req: local_id='
	put /sys/kernel/tracing/set_event ''
	carries_nvme

	# Secure Boot sets this, and the key is not enrolled.
	cm-use none
	put /sys/module/module/parameters/sig_enforce 1
	expect_match "$(fails modprobe ib_cm 2>&1)" 'Key was rejected by service'
	expect_equal "$(cm-loaded)" 'none none'
}

# cycle BUILT INSTALL_COMMAND REMOVE_COMMAND: BUILT is what DKMS compiled outside.
cycle() {
	cp -a "$1/." /var/lib/dkms
	$2
	modprobe_picks rust
	carries_nvme
	$3
	modprobe_picks c
	expect_equal "$(find /usr/src /var/lib/dkms -maxdepth 1 -name 'rdma-cm-rs*')" ''
}

# installs_and_removes BUILT PACKAGE CLONE
installs_and_removes() {
	booted_with c
	export DEBIAN_FRONTEND=noninteractive DPKG_DEB_COMPRESSOR_TYPE=none
	# Making an initramfs, like compiling, is too slow here.
	rm /boot/initrd.img-*
	cycle "$1" "apt-get install --yes $2" "apt-get remove --yes rdma-cm-rs-dkms"
	cycle "$1" "make -C $3 install" "make -C $3 uninstall"
}

"$@"
