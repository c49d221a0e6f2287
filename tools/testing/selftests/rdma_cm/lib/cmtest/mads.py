# SPDX-License-Identifier: GPL-2.0
"""The MADs that the InfiniBand tests read and forge."""

from collections.abc import Mapping
from typing import NamedTuple

from .values import Fields

CM, SA = 7, 3
_SIZE = 256
_SET, _SEND = 2, 3


class Message(NamedTuple):
    """`layout` lists the fields after the MAD header as NAME:BITS, with _ for unused bits."""

    mgmt_class: int
    attribute: int
    layout: str = ""

    def _places(self) -> dict[str, tuple[int, int]]:
        header = "base:8 mgmt_class:8 version:8 method:8 _:32 tid:64 attribute:16 _:48 "
        places, shift = {}, _SIZE * 8
        for name, bits in (word.split(":") for word in (header + self.layout).split()):
            shift -= int(bits)
            places[name] = shift, int(bits)
        del places["_"]
        return places

    def pack(self, fields: Mapping[str, int]) -> bytes:
        method = _SEND if self.mgmt_class == CM else _SET
        header = {"base": 1, "mgmt_class": self.mgmt_class, "version": 2, "method": method}
        values = header | {"attribute": self.attribute} | dict(fields)
        places = self._places()
        return sum(value << places[name][0] for name, value in values.items()).to_bytes(_SIZE)

    def unpack(self, mad: int) -> Fields:
        places = self._places().items()
        return Fields({name: mad >> shift & (1 << bits) - 1 for name, (shift, bits) in places})

    def matches(self, mad: int) -> bool:
        header = Message(0, 0).unpack(mad)
        return (header.mgmt_class, header.attribute) == self[:2]


_IDS = "local_id:32 remote_id:32 "
_ENDS = "local_lid:16 remote_lid:16 local_gid:128 remote_gid:128 flow_label:20 "
_PATH = _ENDS + "_:6 rate:6 traffic_class:8 hop_limit:8 sl:4 subnet_local:1 _:3 ack_timeout:5 _:3"
_SA_HEADER = "_:96 _:64 _:32 components:64 "

REQ = Message(
    CM,
    0x10,
    """local_id:32 _:32 service_id:64 ca_guid:64 _:64 qpn:24 responder_resources:8 _:24
    initiator_depth:8 _:24 remote_timeout:5 transport:2 flow_control:1 psn:24 local_timeout:5
    retry_count:3 pkey:16 mtu:4 _:1 rnr_retry_count:3 max_retries:4 srq:1 extended_transport:3 """
    + " ".join(_PATH.split() + [f"alt_{w}".replace("alt__", "_") for w in _PATH.split()])
    + " data:736",
)
REJ = Message(CM, 0x12, _IDS + "rejected:2 _:6 info_length:7 _:1 reason:16 info:576")
REP = Message(
    CM,
    0x13,
    _IDS
    + """_:32 qpn:24 _:8 eecn:24 _:8 psn:24 _:8 responder_resources:8 initiator_depth:8
    ack_delay:5 failover:2 flow_control:1 rnr_retry_count:3 srq:1 _:4 ca_guid:64""",
)
RTU = Message(CM, 0x14, _IDS)
DREQ = Message(CM, 0x15, _IDS + "remote_qpn:24")
LAP = Message(
    CM,
    0x19,
    _IDS
    + "_:32 remote_qpn:24 remote_timeout:5 _:35 "
    + _ENDS
    + "_:4 traffic_class:8 hop_limit:8 _:2 rate:6 sl:4 subnet_local:1 _:3 ack_timeout:5",
)
APR = Message(CM, 0x1A, _IDS + "info_length:8 status:8")

SERVICE_RECORD = Message(SA, 0x31, _SA_HEADER + "service_id:64 gid:128 pkey:16 _:16 lease:32 _:128 name:512")
PATH_RECORD = Message(
    SA,
    0x35,
    _SA_HEADER
    + """service_id:64 dgid:128 sgid:128 dlid:16 slid:16 _:4 flow_label:20 hop_limit:8
    traffic_class:8 reversible:1 numb_path:7 pkey:16 qos_class:12 sl:4""",
)
MEMBER_RECORD = Message(
    SA,
    0x38,
    _SA_HEADER
    + """mgid:128 port_gid:128 qkey:32 mlid:16 mtu:8 traffic_class:8 pkey:16 rate:8 life_time:8
    sl:4 flow_label:20 hop_limit:8 scope:4 join_state:4""",
)
