/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/waiting.h"

#include <stdlib.h>
#include <string.h>

void *request_spill_if_short(struct buffer_user *user, struct target_request *request,
			     bool is_deferred)
{
	const struct buffer_pool *pool = &user->worker->pool;
	/* A rate limit's wait is long, and should leave others the half that they may use. */
	size_t enough = is_deferred ? pool->size / 4 * 3 : pool->size / 2;

	if (!request->data || !request->length || pool->free_bytes >= enough)
		return NULL;

	void *spilled = undumped_alloc(request->length);

	if (!spilled)
		return NULL;
	memcpy(spilled, request->data, request->length);
	buffer_put_uncharged(user, request->data);
	request->data = NULL;
	return spilled;
}
