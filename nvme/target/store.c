/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/store.h"

#include "nvme/support/error.h"
#include "nvme/target/core/target.h"
#include "nvme/target/records/cntlids.h"
#include "nvme/target/records/first_address.h"
#include "nvme/target/records/known_hosts.h"
#include "nvme/target/records/nsids.h"
#include "nvme/target/reservation/records.h"

#include <errno.h>
#include <string.h>

void target_set_store(struct target *target, struct target_store *store)
{
	target->records.store = store;
}

static int restore(struct target *target, const char *key, const json_object *value,
		   struct error *error)
{
	static const struct {
		const char *prefix;
		int (*restore)(struct target *target, const json_object *value,
			       struct error *error);
	} kinds[] = {
		{"cntlid/", cntlids_restore},
		{"first_address/", first_address_restore},
		{"nsid/", nsid_restore},
		{"host/", known_host_restore},
		{"reservations/", reservation_record_restore},
	};

	if (!json_object_is_type(value, json_type_object))
		return error_set(error, -EBADMSG, "it is no JSON object");
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (strncmp(key, kinds[i].prefix, strlen(kinds[i].prefix)) == 0)
			return kinds[i].restore(target, value, error);
	}
	return error_set(error, -ENOTSUP, "nvmfxd " NVMFX_VERSION " does not know its kind");
}

int target_restore_record(struct target *target, const char *key, const char *value,
			  struct error *error)
{
	json_object *parsed = json_tokener_parse(value);
	int result = restore(target, key, parsed, error);

	json_object_put(parsed);
	return result < 0 ? error_prefix(error, "the record %.300s", key) : 0;
}
