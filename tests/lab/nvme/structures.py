# SPDX-License-Identifier: BSD-3-Clause
"""The data structures that a controller returns. Fields have the specification's names."""

import struct
from types import SimpleNamespace

# name: (offset, struct layout)
CONTROLLER = {
    "sn": (4, "20s"),
    "mn": (24, "40s"),
    "fr": (64, "8s"),
    "cmic": (76, "B"),
    "mdts": (77, "B"),
    "cntlid": (78, "H"),
    "ver": (80, "I"),
    "oaes": (92, "I"),
    "cntrltype": (111, "B"),
    "aerl": (259, "B"),
    "frmw": (260, "B"),
    "lpa": (261, "B"),
    "kas": (320, "H"),
    "sqes": (512, "B"),
    "cqes": (513, "B"),
    "maxcmd": (514, "H"),
    "nn": (516, "I"),
    "oncs": (520, "H"),
    "vwc": (525, "B"),
    "sgls": (536, "I"),
    "subnqn": (768, "256s"),
    "ioccsz": (1792, "I"),
    "iorcsz": (1796, "I"),
    "icdoff": (1800, "H"),
    "msdbd": (1803, "B"),
}
NAMESPACE = {
    "nsze": (0, "Q"),
    "ncap": (8, "Q"),
    "nuse": (16, "Q"),
    "flbas": (26, "B"),
    "dlfeat": (33, "B"),
    "nguid": (104, "16s"),
    "eui64": (120, "8s"),
}
HEALTH_LOG = {
    "critical_warning": (0, "B"),
    "temperature": (1, "H"),
    "data_units_read": (32, "Q"),
    "data_units_written": (48, "Q"),
    "host_reads": (64, "Q"),
    "host_writes": (80, "Q"),
}
ERROR_ENTRY = {"count": (0, "Q"), "sqid": (8, "H"), "cid": (10, "H"), "status": (12, "H")}
DISCOVERY_HEADER = {"genctr": (0, "Q"), "numrec": (8, "Q"), "recfmt": (16, "H")}
DISCOVERY_ENTRY = {
    "trtype": (0, "B"),
    "adrfam": (1, "B"),
    "subtype": (2, "B"),
    "treq": (3, "B"),
    "portid": (4, "H"),
    "cntlid": (6, "H"),
    "asqsz": (8, "H"),
    "trsvcid": (32, "32s"),
    "subnqn": (256, "256s"),
    "traddr": (512, "256s"),
    "sectype": (768, "B"),
}


def parse(fields, data):
    return SimpleNamespace(
        **{name: struct.unpack_from("<" + form, data, at)[0] for name, (at, form) in fields.items()}
    )


def text(field):
    return field.rstrip(b"\0 ").decode()


def namespace_list(data):
    return [nsid for (nsid,) in struct.iter_unpack("<I", data) if nsid]


def namespace_descriptors(data):
    """{"eui64" | "nguid" | "uuid" | "csi": bytes}"""
    kinds = {1: ("eui64", 8), 2: ("nguid", 16), 3: ("uuid", 16), 4: ("csi", 1)}
    found = {}
    while data[0]:
        name, length = kinds[data[0]]
        assert data[1] == length and name not in found
        found[name], data = data[4 : 4 + length], data[4 + length :]
    return found
