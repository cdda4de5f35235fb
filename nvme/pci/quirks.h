/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Where particular drives depart from the specification, in ways that this driver would meet. It
 * uses no interrupts, power states, SGLs or subsystem NQN, and no bus address above 39 bits, so
 * faults in those are not listed.
 */
#pragma once

#include "nvmfx/nvme_wire.h"

enum pci_quirk {
	/* Other drives of the model may report the same UUID, NGUID or EUI-64. */
	PCI_QUIRK_BOGUS_IDENTIFIERS = 1 << 0,
	/* It offers Write Zeroes, which then fails, hangs or is very slow. */
	PCI_QUIRK_NO_WRITE_ZEROES = 1 << 1,
	/* Its registers must be left alone for a while after CC.EN is cleared. */
	PCI_QUIRK_DELAY_AFTER_DISABLE = 1 << 2,
	/* The same after a reset of the PCI function, which vfio does when it opens one. */
	PCI_QUIRK_DELAY_AFTER_FUNCTION_RESET = 1 << 3,
	/* A command is slow if it crosses a multiple of MDTS. */
	PCI_QUIRK_STRIPES = 1 << 4,
	/* It claims NVMe 1.3, but has no Namespace Identification Descriptor list. */
	PCI_QUIRK_NO_DESCRIPTOR_LIST = 1 << 5,
	/* It claims NVMe 1.1, but reads only one bit of Identify's CNS. */
	PCI_QUIRK_ONE_BIT_CNS = 1 << 6,
	/* It heeds a queue's priority even under round robin, and 0 means urgent. */
	PCI_QUIRK_MEDIUM_PRIORITY = 1 << 7,
	/* A PRP list must stay clear of the end of its page. */
	PCI_QUIRK_SHORT_PRP_LISTS = 1 << 8,
	/* It resets itself and loses data if a queue has two commands. */
	PCI_QUIRK_DEPTH_ONE = 1 << 9,
	/* CAP.MQES may be 0 although it has queues of 64 entries. */
	PCI_QUIRK_ZERO_MQES = 1 << 10,
	/* Its submission queue entries are not NVMe's, so it cannot be driven. */
	PCI_QUIRK_FOREIGN_QUEUES = 1 << 11,
};

/* These return a set of `enum pci_quirk`. The second is for models that share another's PCI id. */
unsigned pci_quirks_of_id(uint16_t vendor_id, uint16_t device_id);
unsigned pci_quirks_of_model(const struct nvme_id_ctrl *identity);
