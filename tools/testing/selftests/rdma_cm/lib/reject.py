#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""usage: reject.py ADDRESS PORT

Rejects one connection request, with private data.
"""

import sys

from cmtest.ucma import Ucma
from cmtest.values import CmEvent, IpAddress

with Ucma() as cm:
    listener = cm.id().serve(IpAddress(sys.argv[1], int(sys.argv[2])))
    listener.expect(CmEvent.CONNECT_REQUEST, seconds=120).id.reject(b"no, thank you")
