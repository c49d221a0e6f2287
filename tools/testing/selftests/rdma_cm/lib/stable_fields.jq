# SPDX-License-Identifier: GPL-2.0
# Turns tshark's JSON into the distinct messages, each a flat object of its fields.
map([._source.layers.infiniband | .. | objects | to_entries[] | select(.value | scalars)] | from_entries)
| unique
