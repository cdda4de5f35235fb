/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/progress/transfers.h"

#include "daemon/state/transfers.h"
#include "daemon/volume_stores.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SILENCE_SECONDS 60 /* after which the command is taken for gone */

static void add_record(const json_object *record, json_object *list)
{
	const char *kind = json_get_text(record, "kind");
	bool is_export = strcmp(kind, "export") == 0;
	bool is_silent =
		(uint64_t)time(NULL) > json_get_number(record, "updated_at") + SILENCE_SECONDS;
	char name[BDEV_ALIAS_SIZE + PATH_MAX];

	snprintf(name, sizeof(name), "%s%s%s", json_get_text(record, "name"),
		 is_export ? " to " : "", is_export ? json_get_text(record, "file") : "");
	progress_add(list, &(struct long_work){kind, name, is_silent ? "interrupted" : "copying",
					       json_get_number(record, "done"),
					       json_get_number(record, "total")});
}

static bool has_record(const json_object *records, const uint8_t uuid[16])
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid, text);
	for (size_t i = 0; i < json_count(records); i++)
		if (strcmp(json_get_text(json_at(records, i), "volume"), text) == 0)
			return true;
	return false;
}

/* As when the store has come from another machine. */
static void add_unrecorded(struct volume_store *store, const json_object *records,
			   json_object *list)
{
	unsigned count = 0;
	struct volume_info *volumes = volume_list(store, &count);
	struct volume_store_info owner;
	char name[BDEV_ALIAS_SIZE];

	volume_store_get_info(store, &owner);
	for (unsigned i = 0; i < count; i++) {
		if (!volumes[i].is_unfinished || has_record(records, volumes[i].uuid))
			continue;
		snprintf(name, sizeof(name), "%s/%s", owner.name, volumes[i].name);
		progress_add(list, &(struct long_work){"import", name, "interrupted",
						       volumes[i].imported, volumes[i].size});
	}
	free(volumes);
}

void progress_add_transfers(struct rpc_service *service, json_object *list)
{
	json_object *records = transfers_list(service->state);

	for (size_t i = 0; i < json_count(records); i++)
		add_record(json_at(records, i), list);
	volume_stores_for_each(store, server_volume_stores(service->server))
		if (volume_store_get_totals(store).unfinished)
			add_unrecorded(store, records, list);
	json_object_put(records);
}
