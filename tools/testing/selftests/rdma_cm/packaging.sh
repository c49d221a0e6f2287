#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Installs and removes the package on a Debian host, and in guests that boot Debian's own kernel.
# lab: host timeout=1500 cost=150
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"
# shellcheck source=tools/testing/selftests/rdma_cm/lib/debian_root.sh
. "$LIB/debian_root.sh"

dkms_tree=$DEBIAN_ROOT/var/lib/dkms

in_guest() { boot_debian "$LIB/on_debian.sh" "$@"; }

# contents PACKAGE: the name and the checksum of each of its files.
contents() {
	local files
	files=$(mktemp -d)
	dpkg-deb --raw-extract "$DEBIAN_ROOT$1" "$files"
	(cd "$files" && find . -type f | sort | xargs sha256sum)
}

# What DKMS compiled, and the key that it signed with, serve for as long as the package stays the same.
keep_compiled() {
	rm -rf "$LAB_BUILD"/dkms-*
	mkdir -p "$compiled.new"
	(cd "$dkms_tree" && cp -a --parents mok.* rdma-cm-rs/[0-9]* "$compiled.new")
	mv "$compiled.new" "$compiled"
}

# from_the_manual PATTERN
from_the_manual() { grep -oP -m1 "$1" /src/Documentation/install.rst; }

refusal() { echo "rdma-cm-rs: kernel $1 keeps its C modules: $2"; }

module_sums() { in_debian modinfo -k "$RELEASE" -n ib_cm rdma_cm | xargs chroot "$DEBIAN_ROOT" sha256sum; }

package_installs() {
	local output
	[[ ! -d $compiled ]] || cp -a "$compiled/." "$dkms_tree"
	in_debian dkms "$(from_the_manual 'sudo dkms \K\w+_mok')"
	cp "$DEBIAN_ROOT$(from_the_manual 'mokutil --import \K\S+')" /tmp/enrolled.der
	output=$(in_debian apt-get install --yes "$package" 2>&1 | tee /dev/stderr)
	expect_equal "$(grep -F "$stable_release" <<<"$output" | tr -d '\r')" "$(refusal "$stable_release" 'only Linux 7.3 is supported')"
	expect_match "$(in_debian dkms status)" "^rdma-cm-rs/[0-9.]+, ${RELEASE/+/.}, x86_64: installed[^"$'\n'"]*$"
	expect_match "$(in_debian modinfo -k "$RELEASE" -F description ib_cm rdma_cm | xargs)" 'in Rust.*in Rust'
	[[ -d $compiled ]] || keep_compiled
}

# A module ends with a PKCS#7 signature, 12 bytes that end with its length, and a marker of 28.
is_signed_by_the_enrolled_key() {
	local length
	cd "$(mktemp -d)"
	xzcat "$DEBIAN_ROOT$(in_debian modinfo -k "$RELEASE" -n "$1")" >signed
	length=$(tail -c 32 signed | od --endian=big -An -N4 -tu4)
	head -c -40 signed | tail -c $((length)) >signature
	head -c -$((length + 40)) signed >module
	openssl x509 -inform DER -in /tmp/enrolled.der -out enrolled.pem
	openssl cms -verify -binary -inform DER -in signature -content module -out /dev/null \
		-certfile enrolled.pem -nointern -CAfile enrolled.pem -purpose any
}

# This is what installing a kernel runs.
another_kernel_is_skipped() {
	expect_match "$(in_debian /etc/kernel/postinst.d/dkms "$stable_release" 2>&1)" 'keeps its C modules: only Linux 7.3'
	fails test -e "$DEBIAN_ROOT/lib/modules/$stable_release/updates"
}

removal_leaves_nothing() {
	in_debian apt-get remove --yes rdma-cm-rs-dkms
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

# So what was compiled from the one is what the other would give.
clone_makes_the_same_package() { diff <(contents "$package") <(contents "$(in_clone deb)"); }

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
package=$(in_debian tools/packaging/make-deb /root)
compiled=$LAB_BUILD/dkms-$({ echo "$KERNEL_LAYER"; contents "$package"; } | digest)
clone

check "the package installs, and passes over an older kernel with one line" package_installs
for module in ib_cm rdma_cm; do
	check "$module is signed by the key that the manual says to enrol" is_signed_by_the_enrolled_key "$module"
done
check "installing an older kernel afterwards skips the modules" another_kernel_is_skipped
check "Debian's kernel boots with our modules, runs rping and NVMe-oF, and wants their key if told to" \
	in_guest boots_with_ours
check "removing the package restores the C modules" removal_leaves_nothing
check "a clone makes the same package" clone_makes_the_same_package
shorten_dpkg_records
check "Debian's kernel boots with C, and installs, uses and removes ours, from the package and from a clone" \
	in_guest installs_and_removes "$compiled" "$package" /root/clone
check "make install refuses an older kernel with one line" \
	install_is_refused "$stable_release" 'only Linux 7.3 is supported'
check "make install refuses a kernel without headers with one line" \
	install_is_refused 7.3.0-absent 'its headers are missing: install linux-headers-7.3.0-absent'
check "make install names the source package that it needs" missing_source_is_named
finish
