#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Installs and removes the package on a Debian host, and boots Debian's own kernel after each step.
# lab: host timeout=1500
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"
# shellcheck source=tools/testing/selftests/rdma_cm/lib/debian_root.sh
. "$LIB/debian_root.sh"

boots_with() { boot_debian "$LIB/on_debian.sh" "$1"; }

refusal() { echo "rdma-cm-rs: kernel $1 keeps its C modules: $2"; }

module_sums() { in_debian modinfo -k "$RELEASE" -n ib_cm rdma_cm | xargs chroot "$DEBIAN_ROOT" sha256sum; }

package_installs() {
	local output
	output=$(in_debian apt-get install --yes "$(in_debian tools/packaging/make-deb /tmp)" 2>&1 | tee /dev/stderr)
	expect_equal "$(grep -F "$stable_release" <<<"$output" | tr -d '\r')" "$(refusal "$stable_release" 'only Linux 7.3 is supported')"
	expect_match "$(in_debian dkms status)" "^rdma-cm-rs/[0-9.]+, ${RELEASE/+/.}, x86_64: installed[^"$'\n'"]*$"
	expect_match "$(in_debian modinfo -k "$RELEASE" -F description ib_cm rdma_cm | xargs)" 'in Rust.*in Rust'
	expect_match "$(in_debian modinfo -k "$RELEASE" -F signer rdma_cm)" DKMS
}

# This is what installing a kernel runs.
another_kernel_is_skipped() {
	expect_match "$(in_debian /etc/kernel/postinst.d/dkms "$stable_release" 2>&1)" 'keeps its C modules: only Linux 7.3'
	fails test -e "$DEBIAN_ROOT/lib/modules/$stable_release/updates"
}

# leaves_nothing COMMAND...
leaves_nothing() {
	"$@"
	expect_equal "$(module_sums)" "$c_modules"
	expect_equal "$(in_debian dkms status)" ''
	expect_equal "$(cd "$DEBIAN_ROOT" && find usr/src var/cache var/lib/dkms -maxdepth 1 -name 'rdma-cm-rs*')" ''
}

# The checkout is committed as it is now, whatever its own repository holds.
clone() {
	local git=(git -c user.name=test -c user.email=test@localhost --git-dir=/tmp/origin --work-tree=/src)
	in_debian git init --quiet --bare /tmp/origin
	in_debian "${git[@]}" add --all
	in_debian "${git[@]}" commit --quiet --message=Snapshot
	in_debian git clone --quiet /tmp/origin /root/clone
}

in_clone() { in_debian make --no-print-directory -C /root/clone "$@"; }

# install_is_refused RELEASE REASON
install_is_refused() {
	expect_equal "$(fails in_clone install KVER="$1" 2>&1 | grep -v '^make: ')" "$(refusal "$@")"
	expect_equal "$(module_sums)" "$c_modules"
}

missing_source_is_named() {
	local version
	version=$(dpkg-query -Wf '${Version}' linux-source-7.3)
	in_debian dpkg --remove linux-source-7.3
	install_is_refused "$RELEASE" "its source is missing: install linux-source-7.3=$version"
}

new_debian_host
stable_release=$(basename "$DEBIAN_ROOT"/lib/modules/6.*)
c_modules=$(module_sums)
check "the package installs, and passes over an older kernel with one line" package_installs
check "installing an older kernel afterwards skips the modules" another_kernel_is_skipped
check "Debian's kernel boots with the Rust modules, and runs rping and NVMe-oF" boots_with rust
check "removing the package restores the C modules" leaves_nothing in_debian apt-get remove --yes rdma-cm-rs-dkms
check "Debian's kernel then boots with the C modules" boots_with c

new_debian_host
clone
check "make install refuses an older kernel with one line" \
	install_is_refused "$stable_release" 'only Linux 7.3 is supported'
check "make install refuses a kernel without headers with one line" \
	install_is_refused 7.3.0-absent 'its headers are missing: install linux-headers-7.3.0-absent'
check "make install works in a clone" in_clone install KVER="$RELEASE"
check "Debian's kernel boots with those modules, and runs rping and NVMe-oF" boots_with rust
check "make uninstall restores the C modules" leaves_nothing in_clone uninstall
check "Debian's kernel boots with the C modules again" boots_with c
check "make install names the source package that it needs" missing_source_is_named
finish
