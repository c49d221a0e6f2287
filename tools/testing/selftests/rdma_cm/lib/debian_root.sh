# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A throw-away Debian host: the lab's root, a cached layer with Debian's own kernel,
# and a layer for one test. Packages are installed there; modules are loaded only in guests.

# shellcheck source=tools/lab/common.sh
. /src/tools/lab/common.sh

RELEASE=$(dpkg-query -Wf '${Version}' linux-source-7.3 | cut -d- -f1)+deb13-amd64
DEBIAN_ROOT=/tmp/debian

in_debian() { chroot "$DEBIAN_ROOT" env -C /src DEBIAN_FRONTEND=noninteractive "$@"; }

# mount_debian LAYER LOWER_LAYERS: changes go to LAYER.
mount_debian() {
	local directory
	rm -rf "$1"
	mkdir -p "$1"/{upper,work} "$DEBIAN_ROOT"
	mount -t overlay overlay -o "lowerdir=$2,upperdir=$1/upper,workdir=$1/work" "$DEBIAN_ROOT"
	for directory in src lab dev proc; do
		mount --bind "/$directory" "$DEBIAN_ROOT/$directory"
	done
	mount -t tmpfs tmpfs "$DEBIAN_ROOT/tmp"
}

# The stable kernel's headers are there as a kernel that is not supported. Most drivers
# are left out, to spare depmod.
install_debian_kernel() {
	printf 'path-exclude=/usr/lib/modules/*/kernel/%s/*\n' sound \
		drivers/{gpu,media,iio,usb,hid,input,hwmon,staging,platform,comedi,net/wireless,net/ethernet} \
		>"$DEBIAN_ROOT/etc/dpkg/dpkg.cfg.d/fewer-drivers"
	in_debian apt-get update
	in_debian apt-get install --yes --no-install-recommends dkms git initramfs-tools zstd \
		linux-{binary-unsigned,modules,headers}-"$RELEASE" linux-headers-amd64
	in_debian apt-get clean
	# rdma_ucm is loaded from the initramfs, as on a host that boots from the network.
	printf '%s\n' 9p 9pnet_virtio overlay rdma_ucm >>"$DEBIAN_ROOT/etc/initramfs-tools/modules"
	printf '%s\n' MODULES=list RESUME=none FSTYPE=9p >"$DEBIAN_ROOT/etc/initramfs-tools/conf.d/lab"
	in_debian depmod "$RELEASE"
	in_debian update-initramfs -c -k "$RELEASE"
	in_debian tools/packaging/prepare-kernel "$RELEASE"
}

make_kernel_layer() {
	say "installing Debian's kernel and regenerating its crate metadata (about 4 minutes)"
	mount_debian "$1" /
	logged "$1.log" install_debian_kernel
	umount --recursive "$DEBIAN_ROOT"
}

# depmod reads every module and DKMS searches every directory, which would take an emulated guest minutes.
keep_only_modules() {
	local needed
	needed=$(in_debian modprobe --all --show-depends --set-version "$RELEASE" "$@" | grep -oP '/kernel/\S+')
	find "$DEBIAN_ROOT/usr/lib/modules/$RELEASE/kernel" -name '*.ko*' | grep -vF "$needed" | xargs rm
	find "$DEBIAN_ROOT/usr/lib/modules/$RELEASE/kernel" -type d -empty -delete
}

# Each run of dpkg reads the names of 100,000 files and each package's description, which takes
# an emulated guest seconds.
shorten_dpkg_records() {
	truncate --size=0 "$DEBIAN_ROOT"/var/lib/dpkg/info/*.list
	sed -i -E '/^( [^/]|(Homepage|Suggests|Recommends|Built-Using|Static-Built-Using):)/d' "$DEBIAN_ROOT/var/lib/dpkg/status"
}

# udev's scan of the devices would be half of each boot, and debconf would start Perl for each package.
drop_slow_hooks() {
	sed -i '/^udevadm trigger/d' "$DEBIAN_ROOT/usr/share/initramfs-tools/scripts/init-top/udev"
	echo virtio_pci >>"$DEBIAN_ROOT/etc/initramfs-tools/modules"
	rm "$DEBIAN_ROOT/etc/apt/apt.conf.d/70debconf"
}

# Mounts a new host. It has no package lists, since apt would index them on every run.
new_debian_host() {
	KERNEL_LAYER=/lab/debian-$({
		dpkg-query -W
		declare -f install_debian_kernel
		cat /src/tools/packaging/{common.sh,prepare-kernel}
	} | digest)
	make_once "$KERNEL_LAYER" make_kernel_layer "$KERNEL_LAYER"
	mount_debian "$LAB_BUILD/debian-host" "$KERNEL_LAYER/upper:/"
	keep_only_modules 9p 9pnet_virtio overlay virtio_pci veth brd configfs rdma_ucm rdma_rxe nvme_rdma nvmet_rdma
	drop_slow_hooks
	rm "$DEBIAN_ROOT"/var/lib/apt/lists/*_*
}

# boot_debian COMMAND...: boots the host's kernel and initramfs, with the host as the guest's root.
boot_debian() {
	mkdir -p "$DEBIAN_ROOT/tmp/boot"
	cp "$DEBIAN_ROOT/usr/lib/modules/$RELEASE"/vmlinuz* "$DEBIAN_ROOT/tmp/boot/vmlinuz"
	cp "$DEBIAN_ROOT/boot/initrd.img-$RELEASE" "$DEBIAN_ROOT/tmp/boot/initrd"
	in_debian tools/lab/boot --kernel /tmp/boot --cpus 1 --frugal --timeout 900 \
		--results "$LAB_BUILD/results/packaging" "$@"
}
