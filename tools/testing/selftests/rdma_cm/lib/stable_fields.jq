# SPDX-License-Identifier: GPL-2.0
# Turns tshark's JSON into the distinct messages, each a flat object of its fields,
# less the values that are new for each connection.

# tshark's mask for prim_reserved0 overlaps the flow label, which comes from the source port.
def is_volatile: test("(commid|qpn|qpneecn|psn|transactionid|crc|sport|prim_flowlabel|prim_reserved0|cm\\.re[qp])$");

# These repeat other fields as raw bytes.
def is_raw: test("(bth|mad|mad\\.data|smpdata|ip_cm)$");

# tshark does not dissect SIDR. The bytes to hide are the request id, the source port and the QP number.
def sidr_bytes:
	{"0x0017": [0, 1, 2, 3, 18, 19], "0x0018": [0, 1, 2, 3, 8, 9, 10]}[.["infiniband.mad.attributeid"]] as $hidden
	| if $hidden then {sidr: (.["infiniband.mad.data"] | split(":") | .[$hidden[]] = "xx" | join(":"))} else {} end;

map(
	[._source.layers.infiniband | .. | objects | to_entries[] | select(.value | scalars)] | from_entries
	| sidr_bytes + with_entries(select(.key | is_volatile or is_raw | not))
)
| unique
