#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""usage: reject.py ADDRESS PORT

Rejects one connection request, with private data.
"""

import sys

from pyverbs.cm_enums import RAI_PASSIVE, RDMA_PS_TCP
from pyverbs.cmid import CMID, AddrInfo

listener = CMID(creator=AddrInfo(src=sys.argv[1], src_service=sys.argv[2], port_space=RDMA_PS_TCP, flags=RAI_PASSIVE))
listener.listen()
listener.get_request().reject(b"no, thank you")
