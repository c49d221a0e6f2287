# SPDX-License-Identifier: GPL-2.0
# Turns tshark's JSON into the distinct messages, each a flat object of its fields,
# less the values that are new for each connection.

# tshark's mask for prim_reserved0 overlaps the flow label, which comes from the source port.
def is_volatile: test("(commid|qpn|qpneecn|psn|transactionid|crc|sport|prim_flowlabel|prim_reserved0|cm\\.re[qp])$");

# These repeat other fields as raw bytes.
def is_raw: test("(bth|mad|mad\\.data|smpdata|ip_cm)$");

# tshark does not dissect MRAs or SIDR. The bytes to hide are ids, the source port and the QP number.
def undissected_bytes:
	{"0x0011": [range(8)], "0x0017": [0, 1, 2, 3, 18, 19], "0x0018": [0, 1, 2, 3, 8, 9, 10]}[.["infiniband.mad.attributeid"]] as $hidden
	| if $hidden then {bytes: (.["infiniband.mad.data"] | split(":") | .[$hidden[]] = "xx" | join(":"))} else {} end;

# Whether a REP needs an MRA depends on timing.
def is_mra_of_rep: .["infiniband.mad.attributeid"] == "0x0011" and (.["infiniband.mad.data"] | split(":")[8]) == "40";

map(
	[._source.layers.infiniband | .. | objects | to_entries[] | select(.value | scalars)] | from_entries
	| select(is_mra_of_rep | not)
	| undissected_bytes + with_entries(select(.key | is_volatile or is_raw | not))
)
| unique
