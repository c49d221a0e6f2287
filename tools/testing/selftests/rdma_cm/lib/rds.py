#!/usr/bin/python3 -IS
# SPDX-License-Identifier: GPL-2.0
"""usage: rds.py ADDRESS

Sends a random datagram to itself over RDS's RDMA transport, and checks that it arrives unchanged.
"""

import os
import socket
import sys

SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB = 276, 8, 0


def bound_socket(port: int) -> socket.socket:
    rds = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    rds.setsockopt(SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB)
    rds.bind((sys.argv[1], port))
    return rds


with bound_socket(4000) as receiver, bound_socket(4001) as sender:
    payload = os.urandom(65536)
    sender.sendto(payload, receiver.getsockname())
    sys.exit(receiver.recv(len(payload) + 1) != payload)
