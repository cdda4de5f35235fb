/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/methods/ptpl_file.h"

#include "daemon/config/backing.h"
#include "nvme/support/log.h"
#include "nvme/support/utf8.h"

#include <errno.h>

static void read_file(void *state)
{
	struct rpc_ptpl_file *ptpl = state;

	reservation_file_read(&ptpl->file, &ptpl->error);
}

static void refuse(struct rpc_call *call, const struct error *error)
{
	rpc_fail(call, RPC_INVALID_PARAMS, "ptpl_file: %s", error->text);
}

static void use_file(struct rpc_call *call, void *state)
{
	struct rpc_ptpl_file *ptpl = state;
	bool is_dry_run = call->service->options->is_dry_run;

	if (ptpl->error.code) {
		refuse(call, &ptpl->error);
		return;
	}
	/* A dry run makes up the UUIDs of its devices. */
	if (is_dry_run && (!ptpl->can_tell_owner || ptpl->file.is_from_spdk))
		uuid_clear(ptpl->file.owner);
	/* Not an error: the reservations that it holds are still worth keeping in force. */
	if (!is_dry_run && !ptpl->file.is_writable)
		log_warning("%s: it or its folder cannot be written, so hosts cannot change "
			    "reservations that persist; allow that, or choose another place",
			    ptpl->file.path);
	ptpl->then(call, state);
}

static int choose_path(struct rpc_call *call, struct rpc_ptpl_file *ptpl, struct error *error)
{
	if (!*ptpl->name)
		return error_set(error, -EINVAL, "is empty; name a file, or omit it");
	if (backing_absolute_path(ptpl->name, ptpl->file.path, error) < 0)
		return error->code;
	if (!utf8_is_printable(ptpl->file.path))
		return error_set(error, -EILSEQ, "%s: is not plain UTF-8; choose another path",
				 ptpl->file.path);
	/* Now as well as later: a namespace that is being removed may write to it once more. */
	return target_check_reservation_file_is_free(server_target(call->service->server),
						     &ptpl->file, error);
}

void rpc_read_ptpl_file(struct rpc_call *call, bool namespace_uuid_is_given,
			void (*then)(struct rpc_call *call, void *state))
{
	struct rpc_ptpl_file *ptpl = (struct rpc_ptpl_file *)call->state;

	ptpl->can_tell_owner = namespace_uuid_is_given;
	ptpl->then = then;
	if (!ptpl->name)
		then(call, call->state);
	else if (choose_path(call, ptpl, &ptpl->error) < 0)
		refuse(call, &ptpl->error);
	else
		rpc_run_in_background(call, &ptpl->background, read_file, use_file);
}
