/* SPDX-License-Identifier: BSD-3-Clause */
/* What RDMA listeners mean for a start. */
#pragma once

#include "daemon/config/plan.h"

bool plan_listens_on_rdma(const struct plan *plan);

/* For a file whose listeners --listen has replaced. Does nothing if it has the transport. */
int config_add_rdma_transport(struct config *config, struct error *error);
