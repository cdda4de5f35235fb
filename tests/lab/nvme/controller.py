# SPDX-License-Identifier: BSD-3-Clause
"""A host's association with one controller."""

import functools
import uuid

from ..waiting import wait_until
from . import commands, structures
from .commands import Cns, Feature, Log, Property

CC_ENABLED = 4 << 20 | 6 << 16 | 1  # 16-byte completions, 64-byte commands, EN
CC_SHUTDOWN = 1 << 14
CSTS_READY, CSTS_FATAL, CSTS_SHUT_DOWN = 1, 2, 8
DYNAMIC_CONTROLLER = 0xFFFF


class Controller:
    """`dial()` returns a new Queue on which nothing has been sent yet."""

    def __init__(self, dial, nqn, host_nqn=None):
        self.dial = dial
        self.nqn = nqn
        self.host_id = uuid.uuid4().bytes
        random_nqn = f"nqn.2014-08.org.nvmexpress:uuid:{uuid.uuid4()}"
        self.host_nqn = random_nqn if host_nqn is None else host_nqn
        self.cntlid = DYNAMIC_CONTROLLER
        self.admin = None
        self._last_qid = 0

    def connect_command(self, qid=0, **changes):
        fields = {"nqn": self.nqn, "host_nqn": self.host_nqn, "host_id": self.host_id}
        fields |= {"qid": qid, "size": 128 if qid else 32, "cntlid": self.cntlid}
        return commands.connect(**fields | changes)

    def open(self, **negotiation):
        queue = self.dial()
        queue.initialize(**negotiation)
        return queue

    def try_connect(self, qid=0, **changes):
        """Send a Connect on a new connection and return the completed request."""
        return self.open().execute(self.connect_command(qid, **changes))

    def connect(self, *, kato=0, in_capsule=True, **negotiation):
        self.admin = self.open(**negotiation)
        request = self.admin.submit(self.connect_command(kato=kato), in_capsule=in_capsule)
        self.admin.finish(request)
        self.cntlid = request.result & 0xFFFF
        return self

    def csts(self):
        return self.admin.result(commands.property_get(Property.CSTS))

    def set_cc(self, value):
        self.admin.run(commands.property_set(Property.CC, value))

    def enable(self):
        self.set_cc(CC_ENABLED)
        wait_until(lambda: self.csts() == CSTS_READY, "CSTS.RDY")
        self._last_qid = 0
        return self

    def io_queue(self, qid=None, *, size=128, flow_control=True, in_capsule=True, **negotiation):
        if self._last_qid == 0:
            self.admin.run(commands.set_features(Feature.NUMBER_OF_QUEUES, 126 << 16 | 126))
        self._last_qid = qid = qid or self._last_qid + 1
        queue = self.open(**negotiation)
        command = self.connect_command(qid, size=size, flow_control=flow_control)
        request = queue.submit(command, in_capsule=in_capsule)
        queue.finish(request)
        assert (request.sqhd != 0xFFFF) == flow_control, f"SQHD {request.sqhd:#x}"
        queue.qid, queue.flow_control = qid, flow_control
        queue.in_capsule_limit = self.identity.ioccsz * 16 - 64
        return queue

    @functools.cached_property
    def identity(self):
        data = self.admin.run(commands.identify(Cns.CONTROLLER))
        return structures.parse(structures.CONTROLLER, data)

    @property
    def max_transfer(self):
        return 4096 << self.identity.mdts

    def active_namespaces(self, above=0):
        data = self.admin.run(commands.identify(Cns.ACTIVE_NAMESPACES, above))
        return structures.namespace_list(data)

    def rescan(self):
        """As Linux does after an event. Returns the NSIDs that are listed."""
        self.log(Log.CHANGED_NAMESPACES, 4096)
        listed = self.active_namespaces()
        for nsid in listed:
            self.identifiers(nsid)
        return listed

    def shut_down(self):
        self.set_cc(CC_ENABLED | CC_SHUTDOWN)
        wait_until(lambda: self.csts() & CSTS_SHUT_DOWN, "CSTS.SHST")

    def namespace(self, nsid):
        data = self.admin.run(commands.identify(Cns.NAMESPACE, nsid))
        fields = structures.parse(structures.NAMESPACE, data)
        fields.block_size = 1 << data[128 + 4 * (fields.flbas & 0xF) + 2]
        return fields

    def identifiers(self, nsid):
        data = self.admin.run(commands.identify(Cns.NAMESPACE_DESCRIPTORS, nsid))
        return structures.namespace_descriptors(data)

    def volume(self, nsid):
        fields = self.namespace(nsid)
        return commands.Volume(nsid, fields.block_size, fields.nsze * fields.block_size)

    def log(self, log, length, **options):
        return self.admin.run(commands.get_log_page(log, length, **options))

    def discover(self):
        """The discovery log's header and its entries, read one at a time."""
        header = structures.parse(
            structures.DISCOVERY_HEADER, self.log(Log.DISCOVERY, 1024, nsid=0)
        )
        pages = (
            self.log(Log.DISCOVERY, 1024, nsid=0, offset=1024 * (1 + index))
            for index in range(header.numrec)
        )
        return header, [structures.parse(structures.DISCOVERY_ENTRY, page) for page in pages]
