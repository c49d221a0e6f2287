# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Watching and disturbing the connection manager.

# cm_counter DEVICE GROUP MESSAGE: for example, rxe_client cm_tx_retries req.
cm_counter() { cat "/sys/class/infiniband/$1/ports/1/$2/$3"; }

# cm_ids HOST [FILTER...]: the ids that `rdma resource` shows, as a JSON array.
cm_ids() { on "$1" rdma -j resource show cm_id "${@:2}"; }

# is_listening HOST PORT
is_listening() { [[ $(on "$1" rdma resource show cm_id) =~ state\ LISTEN[^$'\n']*src-addr\ [^\ ]*:$2\  ]]; }

# has_no_ids HOST
has_no_ids() { prints '' on "$1" rdma resource show cm_id; }

# cm_match MESSAGE: an nft expression for one kind of CM message on RoCEv2. After the UDP
# header come the BTH, the DETH and the MAD, whose class and attribute id say what it is.
cm_match() {
	local -A ids=([req]=0x10 [mra]=0x11 [rej]=0x12 [rep]=0x13 [rtu]=0x14 [dreq]=0x15 [drep]=0x16
		[sidr_req]=0x17 [sidr_rep]=0x18 [lap]=0x19 [apr]=0x1a [any]=0x10-0x1a)
	echo "udp dport 4791 @th,104,24 1 @th,232,8 7 @th,352,16 ${ids[$1]}"
}

# drop_cm HOST MESSAGE [COUNT|all]: HOST loses the next COUNT (default 1) such messages
# as they arrive, so that the sender sees no error.
drop_cm() {
	local first="numgen inc mod 1000000000 < ${3:-1}"
	[[ ${3:-} != all ]] || first=''
	add_cm_rule "$1" "$(cm_match "$2") $first counter drop"
}

# lose_cm HOST PERCENT: the same, at random.
lose_cm() { add_cm_rule "$1" "$(cm_match any) numgen random mod 100 < $2 counter drop"; }

# add_cm_rule HOST RULE: for arriving packets, until stop_dropping_cm.
add_cm_rule() {
	on "$1" nft "add table inet cm; add chain inet cm input { type filter hook input priority 0; };
		add rule inet cm input $2"
}

# dropped_cm HOST: how many messages drop_cm has dropped there.
dropped_cm() { on "$1" nft list table inet cm | grep -oP 'packets \K\d+' | paste -sd+ | bc; }

# stop_dropping_cm HOST
stop_dropping_cm() { on "$1" nft destroy table inet cm; }
