/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/cores.h"

#include "nvme/support/parse.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

#define MAX_DEFAULT_WORKERS 4

int cores_parse(struct server_options *server, const char *text, struct error *error)
{
	int count = parse_cores(text, server->cores, SERVER_MAX_WORKERS, error);

	if (count < 0)
		return count;
	server->core_count = count;
	return 0;
}

int cores_choose_default(struct server_options *server, struct error *error)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return error_set(error, -errno, "cannot read the affinity mask: %s",
				 strerror(errno));

	unsigned wanted = MAX(1, MIN(CPU_COUNT(&allowed) / 2, MAX_DEFAULT_WORKERS));
	bool skip = CPU_COUNT(&allowed) > 1;

	for (unsigned core = 0; server->core_count < wanted; core++) {
		if (!CPU_ISSET(core, &allowed))
			continue;
		if (!skip)
			server->cores[server->core_count++] = core;
		skip = false;
	}
	return 0;
}
