/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/parts.h"

#include "daemon/upgrade/devices.h"
#include "daemon/upgrade/hosts.h"
#include "nvme/parcel/transfer.h"

/* From the hosts down to the storage. */
/* clang-format off */
static const struct upgrade_part *const parts[] = {
	&control_part,
	&listeners_part,
	&hosts_part,
	&objects_part,
	&moves_part,
	&nics_part,
	&devices_part,
	&store_part,
};
/* clang-format on */

typedef int write_step(struct server *server, struct parcel *parcel, struct error *error);

static int write_group(struct server *server, const char *name, write_step *step,
		       struct parcel *parcel, struct error *error)
{
	if (!step)
		return 0;
	parcel_begin(parcel, name);
	if (step(server, parcel, error) < 0)
		return error->code;
	parcel_end(parcel);
	return parcel_check(parcel, error);
}

int parts_describe(struct server *server, struct parcel *parcel, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (write_group(server, parts[i]->name, parts[i]->describe, parcel, error) < 0)
			return error->code;
	return 0;
}

int parts_pause(struct server *server, uint64_t deadline, size_t *paused, struct error *error)
{
	for (*paused = 0; *paused < ARRAY_SIZE(parts);) {
		const struct upgrade_part *part = parts[(*paused)++];

		if (part->pause && part->pause(server, deadline, error) < 0)
			return error->code;
	}
	return 0;
}

int parts_save(struct server *server, struct parcel *parcel, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (write_group(server, parts[i]->name, parts[i]->save, parcel, error) < 0)
			return error->code;
	return 0;
}

void parts_resume(struct server *server, size_t paused)
{
	while (paused--)
		if (parts[paused]->resume)
			parts[paused]->resume(server);
}

void parts_abandon(struct server *server)
{
	for (size_t i = ARRAY_SIZE(parts); i--;)
		if (parts[i]->abandon)
			parts[i]->abandon(server);
}

int parts_load(struct server *server, struct parcel *saved, struct error *error)
{
	struct parcel_node root = parcel_root(saved);

	for (size_t i = ARRAY_SIZE(parts); i--;) {
		struct parcel_node group = parcel_get_group(&root, parts[i]->name);

		if ((parts[i]->load && parts[i]->load(server, &group, error) < 0) ||
		    parcel_check(saved, error) < 0)
			return error->code;
	}
	return 0;
}

void parts_serve(struct server *server)
{
	for (size_t i = ARRAY_SIZE(parts); i--;)
		if (parts[i]->serve)
			parts[i]->serve(server);
}

void parts_finish(struct server *server)
{
	for (size_t i = ARRAY_SIZE(parts); i--;)
		if (parts[i]->finish)
			parts[i]->finish(server);
}
