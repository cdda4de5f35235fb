/* SPDX-License-Identifier: BSD-3-Clause */
/* Local drives that the command line does not name one by one. */
#pragma once

#include "tools/nvmfxperf/options.h"

/*
 * Replaces a PCIe address that has no traddr by one for each drive that -b names, or else for each
 * that is bound to vfio-pci. Refuses a drive that -r names and -b leaves out.
 */
int drives_expand(struct options *options, struct error *error);
