#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: host timeout=500 cost=10
# Plain Kbuild, as someone without the lab uses it.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

checkout=$(realpath "$LIB/../../../../..")
kernel=$("$checkout/tools/lab/kernel" fast)
stock=$kernel/drivers/infiniband/core
sources=(Kbuild Makefile include rust)

# The copy is kept until a source changes, so that Kbuild need not compile the same again.
scratch=$LAB_BUILD/kbuild
wanted=$(echo "$kernel"; cd "$checkout"; find "${sources[@]}" -type f | sort | xargs sha256sum)
if ! prints "$wanted" cat "$scratch/sources" 2>/dev/null; then
	rm -rf "$scratch"
	mkdir -p "$scratch"
	(cd "$checkout" && cp -r "${sources[@]}" "$scratch")
	echo "$wanted" >"$scratch/sources"
fi

builds_in_place() {
	make -s -C "$kernel" M="$scratch" modules
	expect_match "$(modinfo -F description "$scratch/ib_cm.ko")" 'in Rust'
	expect_match "$(modinfo -F description "$scratch/rdma_cm.ko")" 'in Rust'
}

installs_ahead_of_the_c_modules() {
	local root release module
	root=$(mktemp -d)/root
	release=$(<"$kernel/include/config/kernel.release")
	cp -rs "$kernel/installed" "$root"
	make -s -C "$scratch" KDIR="$kernel" INSTALL_MOD_PATH="$root" modules_install
	for module in ib_cm rdma_cm; do
		expect_match "$(modinfo -b "$root" -k "$release" -F description "$module")" 'in Rust'
	done
}

# exports SYMVERS MODULE: each symbol, with its licence and its namespace.
exports() { awk -F '\t' -v module="$2" '$3 ~ "(^|/)" module "$" { print $2, $4, $5 }' "$1" | sort; }

# exports_the_same MODULE COUNT [ADDITION]
exports_the_same() {
	expect_equal "$(exports "$kernel/Module.symvers" "$1" | wc -l)" "$2"
	expect_equal "$(comm -3 <(exports "$kernel/Module.symvers" "$1") <(exports "$scratch/Module.symvers" "$1") | xargs)" "${3:-}"
}

dependencies() { modinfo -F depends "$1" | tr , '\n' | sort; }

depends_on_the_same() { diff <(dependencies "$stock/$1.ko") <(dependencies "$scratch/$1.ko"); }

names_a_missing_option() {
	expect_match "$(fails make -s -C "$kernel" M="$scratch" "$1=" modules 2>&1)" "built without $1\\."
}

check "make -C KDIR M=DIR modules" builds_in_place
check "modules_install makes modprobe pick ours" installs_ahead_of_the_c_modules
check "ib_cm exports what C's does, and two calls for administrators" \
	exports_the_same ib_cm 16 'ib_cm_name_listener EXPORT_SYMBOL_GPL ib_cm_tune_port EXPORT_SYMBOL_GPL'
check "rdma_cm exports what C's does" exports_the_same rdma_cm 36
for module in ib_cm rdma_cm; do
	check "$module depends on what C's does" depends_on_the_same "$module"
done
for option in CONFIG_RUST CONFIG_INFINIBAND CONFIG_INFINIBAND_ADDR_TRANS; do
	check "a kernel without $option is told so" names_a_missing_option "$option"
done
finish
