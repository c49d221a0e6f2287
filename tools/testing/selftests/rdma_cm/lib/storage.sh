# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The kernel's own consumers. Each *_to function serves from $SERVER at the given
# address, moves checksummed data from $CLIENT, and takes everything down again.

export NVMET=/sys/kernel/config/nvmet LIO=/sys/kernel/config/target
export NQN=nqn.2014-08.org.example:disk IQN=iqn.2014-08.org.example:disk
export PAYLOAD_KIB=512

# put FILE VALUE
put() { echo "$2" >"$1"; }

bracketed() { if [[ $1 == *:* ]]; then echo "[$1]"; else echo "$1"; fi; }

# The disk that every block target serves.
add_ram_disk() { modprobe brd rd_nr=1 rd_size=8192; }

checksum() { dd if="$1" iflag=direct bs=128K count=$((PAYLOAD_KIB / 128)) status=none | sha256sum; }

# write_random FILE: prints the checksum of what it wrote.
write_random() {
	head -c "${PAYLOAD_KIB}K" /dev/urandom >/tmp/payload
	dd if=/tmp/payload of="$1" oflag=direct conv=notrunc bs=128K status=none
	sha256sum </tmp/payload
}

# verify_io CLIENT_FILE [SERVER_FILE]: what the client writes reaches the server's storage and reads back.
verify_io() {
	local written
	written=$(on "$CLIENT" write_random "$1")
	expect_equal "$(on "$SERVER" checksum "${2:-/dev/ram0}")" "$written"
	expect_equal "$(on "$CLIENT" checksum "$1")" "$written"
	echo "wrote $PAYLOAD_KIB KiB to $1 and read it back: sha256 ${written%% *}"
}

has_disk() { [[ $(compgen -G "$1") && $(<"/sys/block/$(basename "$1")/size") != 0 ]]; }

wait_for_disk() { wait_for on "$CLIENT" has_disk "$1" 2>/dev/null; }

nvme_serve() {
	local subsystem=$NVMET/subsystems/$NQN port=$NVMET/ports/1
	add_ram_disk
	modprobe nvmet_rdma
	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	put "$subsystem/attr_allow_any_host" 1
	put "$subsystem/namespaces/1/device_path" /dev/ram0
	put "$subsystem/namespaces/1/enable" 1
	put "$port/addr_trtype" rdma
	put "$port/addr_adrfam" "$([[ $1 == *:* ]] && echo ipv6 || echo ipv4)"
	put "$port/addr_traddr" "$1"
	put "$port/addr_trsvcid" 4420
	ln -s "$subsystem" "$port/subsystems/"
}

nvme_stop_serving() {
	rm "$NVMET/ports/1/subsystems/$NQN"
	rmdir "$NVMET/ports/1" "$NVMET/subsystems/$NQN"{/namespaces/1,}
}

nvme_connect() {
	modprobe nvme_rdma
	nvme connect --transport rdma --traddr "$1" --trsvcid 4420 --nqn "$NQN" \
		--queue-size 16 --reconnect-delay 1 --keep-alive-tmo 60 "${@:2}"
}

# The controller's number depends on what came before.
nvme_controller() { basename "$(dirname "$(grep -lx "$NQN" /sys/class/nvme/*/subsysnqn)")"; }

nvme_start() {
	on "$SERVER" nvme_serve "$1"
	on "$CLIENT" nvme_connect "$1"
	controller=$(on "$CLIENT" nvme_controller)
	wait_for_disk "/dev/${controller}n1"
	verify_io "/dev/${controller}n1"
}

nvme_stop() {
	on "$CLIENT" nvme disconnect --nqn "$NQN"
	on "$SERVER" nvme_stop_serving
}

nvme_state_is() { prints "$1" on "$CLIENT" cat "/sys/class/nvme/$controller/state"; }

# Also resets the controller, and has the target drop it so that it reconnects.
nvme_to() {
	nvme_start "$1"
	on "$CLIENT" nvme reset "/dev/$controller"
	verify_io "/dev/${controller}n1"
	on "$SERVER" rm "$NVMET/ports/1/subsystems/$NQN"
	wait_for nvme_state_is connecting
	on "$SERVER" ln -s "$NVMET/subsystems/$NQN" "$NVMET/ports/1/subsystems/"
	wait_for nvme_state_is live
	verify_io "/dev/${controller}n1"
	nvme_stop
}

nfs_serve() {
	modprobe -a nfsd rpcrdma
	mkdir -p /tmp/export
	mount -t nfsd nfsd /proc/fs/nfsd
	# Without its client tracker, the server waits out a grace period.
	mount --mkdir -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
	nfsdcld --pipefsdir /run/rpc_pipefs --storagedir "$(mktemp -d)"
	exportfs -o rw,fsid=0,insecure,no_root_squash '*:/tmp/export'
	rpc.mountd --no-nfs-version 3 --no-udp --no-tcp &>/dev/null
	rpc.nfsd --no-nfs-version 3 --rdma=20049 2
}

nfs_stop_serving() {
	rpc.nfsd 0
	killall --wait rpc.mountd nfsdcld
	exportfs -ua
	umount /proc/fs/nfsd /run/rpc_pipefs
}

nfs_to() {
	local protocol=rdma
	[[ $1 != *:* ]] || protocol=rdma6
	on "$SERVER" nfs_serve "$1"
	on "$CLIENT" mount --mkdir -t nfs4 -o "vers=4.1,proto=$protocol,port=20049" "$(bracketed "$1"):/" /tmp/nfs
	expect_match "$(on "$CLIENT" findmnt -no OPTIONS /tmp/nfs)" "proto=$protocol,"
	verify_io /tmp/nfs/file /tmp/export/file
	on "$CLIENT" umount /tmp/nfs
	on "$SERVER" nfs_stop_serving
}

# lio_add_lun TPG
lio_add_lun() {
	local disk=$LIO/core/iblock_0/disk
	add_ram_disk
	modprobe target_core_iblock
	mkdir -p "$disk" "$1/lun/lun_0"
	put "$disk/control" udev_path=/dev/ram0
	put "$disk/enable" 1
	ln -s "$disk" "$1/lun/lun_0/disk"
}

# lio_remove TPG
lio_remove() {
	rm "$1/lun/lun_0/disk"
	rmdir "$1/lun/lun_0" "$1" "${1%/*}" "$LIO/core/iblock_0"{/disk,}
}

verify_scsi_disk() {
	on "$CLIENT" modprobe sd_mod
	wait_for_disk /dev/sda
	verify_io /dev/sda
}

# sysfs_hex DEVICE FILE: a GID or a GUID without its colons.
sysfs_hex() { tr -d : <"/sys/class/infiniband/$1/$2"; }

srp_tpg() { echo "$LIO/srpt/0x$(sysfs_hex "$1" ports/1/gids/0)/tpgt_1"; }

# srp_serve DEVICE INITIATOR_GID: the initiator is known by initiator_ext=1 and its GID's second half.
srp_serve() {
	local tpg acl
	tpg=$(srp_tpg "$1")
	acl=$tpg/acls/0x0000000000000001${2:16}
	modprobe ib_srpt
	mkdir -p "$acl/lun_0"
	lio_add_lun "$tpg"
	ln -s "$tpg/lun/lun_0" "$acl/lun_0/disk"
	put "$tpg/enable" 1
}

# srp_stop DEVICE: logs out, and takes the target down.
srp_stop() {
	local tpg
	tpg=$(srp_tpg "$1")
	put /sys/class/srp_remote_ports/*/delete 1
	wait_for test ! -e /dev/sda
	put "$tpg/enable" 0
	rm "$tpg"/acls/*/lun_0/disk
	rmdir "$tpg"/acls/*/lun_0 "$tpg"/acls/*
	lio_remove "$tpg"
	rmdir "$LIO/srpt"
	rmmod ib_srp ib_srpt
}

# srp_to ADDRESS DEVICE: within one host.
srp_to() {
	local guid
	guid=$(sysfs_hex "$2" node_guid)
	srp_serve "$2" "$(sysfs_hex "$2" ports/1/gids/0)"
	put "$LIO/srpt/discovery_auth/rdma_cm_port" 5555
	modprobe ib_srp
	put "/sys/class/infiniband_srp/srp-$2-1/add_target" \
		"id_ext=$guid,ioc_guid=$guid,initiator_ext=1,dest=$(bracketed "$1"):5555,queue_size=16,ch_count=1"
	verify_scsi_disk
	srp_stop "$2"
}

# iser_to ADDRESS: within one host.
iser_to() {
	local tpg=$LIO/iscsi/$IQN/tpgt_1 node=(iscsiadm --mode node --targetname "$IQN" --portal "$1:3260")
	modprobe -a ib_isert ib_iser
	mkdir -p "$tpg"
	lio_add_lun "$tpg"
	put "$tpg/attrib/authentication" 0
	put "$tpg/attrib/generate_node_acls" 1
	put "$tpg/attrib/demo_mode_write_protect" 0
	# Without these, the target fetches all written data by RDMA READ.
	put "$tpg/param/ImmediateData" No
	put "$tpg/param/InitialR2T" Yes
	# A portal also listens on TCP, in the namespace that makes it. iWARP needs that port here.
	unshare --net mkdir "$tpg/np/0.0.0.0:3260"
	put "$tpg/np/0.0.0.0:3260/iser" 1
	put "$tpg/enable" 1
	put /etc/iscsi/initiatorname.iscsi "InitiatorName=$IQN-user"
	mkdir -p /run/lock
	iscsid --foreground &
	"${node[@]}" --interface iser --op new
	wait_for iscsiadm --mode iface --interface iser >/dev/null
	"${node[@]}" --interface iser --login
	expect_match "$(iscsiadm --mode session)" '^iser: '
	verify_scsi_disk
	# The target ends the session: ib_isert can corrupt memory when it answers a logout.
	put "$tpg/enable" 0
	wait_for prints FAILED cat /sys/class/iscsi_session/*/state
	"${node[@]}" --interface iser --logout
	rmdir "$tpg/np/0.0.0.0:3260"
	lio_remove "$tpg"
}

# rnbd_to ADDRESS: within one host.
rnbd_to() {
	add_ram_disk
	modprobe rtrs_server sess_queue_depth=16
	modprobe -a rnbd_server rnbd_client
	put /sys/class/rnbd-client/ctl/map_device "sessname=test path=ip:$1 device_path=/dev/ram0"
	wait_for_disk /dev/rnbd0
	verify_io /dev/rnbd0
	put /sys/block/rnbd0/rnbd/unmap_device normal
	rmmod rnbd_client rnbd_server
}

# rds_to ADDRESS: within one host. RDS keeps its connection, and unloading it then
# leaks ids whichever modules are in use, so run this last.
rds_to() {
	modprobe rds_rdma
	bounded "$LIB/rds.py" "$1"
	expect_match "$(rdma resource show cm_id)" 'state CONNECT [^'$'\n'']*\[rds_rdma\]'
}
