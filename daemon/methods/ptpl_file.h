/* SPDX-License-Identifier: BSD-3-Clause */
/* The ptpl_file of nvmf_subsystem_add_ns, which is read before the namespace is added. */
#pragma once

#include "daemon/rpc/background.h"
#include "nvme/target/reservation_file.h"

struct rpc_ptpl_file {
	const char *name; /* the parameter, or NULL */
	struct reservation_file file;

	/* The reader's own. */
	bool can_tell_owner;
	void (*then)(struct rpc_call *call, void *state);
	struct rpc_background background;
	struct error error;
};

/*
 * The call's state must begin with a struct rpc_ptpl_file. Fails the call if the file is of no use,
 * and otherwise runs `then`, at once if no file is named.
 */
void rpc_read_ptpl_file(struct rpc_call *call, bool namespace_uuid_is_given,
			void (*then)(struct rpc_call *call, void *state));
