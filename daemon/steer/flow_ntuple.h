/* SPDX-License-Identifier: BSD-3-Clause */
/* A flow's ntuple rule, which has the NIC deliver it to a queue of its worker's. */
#pragma once

#include "daemon/steer/flows.h"

/* Does nothing if the NIC has no ntuple filters, or the flow already arrives on such a queue. */
void flow_ntuple_update(struct flow *flow);
void flow_ntuple_remove(struct flow *flow);
