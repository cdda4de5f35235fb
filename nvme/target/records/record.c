/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/records/record.h"

#include "nvme/support/error.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/store.h"
#include "nvme/target/core/target.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <uuid/uuid.h>

void record_put(struct target *target, json_object *value, const char *key_format, ...)
{
	struct target_store *store = target->records.store;
	char key[TARGET_NQN_SIZE + 32];
	va_list arguments;

	if (store) {
		const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN);

		va_start(arguments, key_format);
		vsnprintf(key, sizeof(key), key_format, arguments);
		va_end(arguments);
		/* Without text the store changes nothing either, and fails its next sync. */
		store->put(store, key, !text ? "" : value ? text : NULL);
	}
	json_object_put(value);
}

int record_get_text(const json_object *value, const char *member, char *text, size_t size,
		    struct error *error)
{
	if (!json_object_is_type(json_get(value, member), json_type_string) ||
	    (size_t)snprintf(text, size, "%s", json_get_text(value, member)) >= size)
		return error_set(error, -EBADMSG, "\"%s\" must be text of up to %zu bytes", member,
				 size - 1);
	return 0;
}

int record_get_number(const json_object *value, const char *member, uint64_t minimum,
		      uint64_t maximum, uint64_t *number, struct error *error)
{
	const json_object *found = json_get(value, member);

	*number = json_get_number(value, member);
	if (!json_object_is_type(found, json_type_int) || json_object_get_int64(found) < 0 ||
	    *number < minimum || *number > maximum)
		return error_set(error, -EBADMSG,
				 "\"%s\" must be a number from %" PRIu64 " to %" PRIu64, member,
				 minimum, maximum);
	return 0;
}

int record_get_uuid(const json_object *value, const char *member, uuid_t uuid, struct error *error)
{
	if (uuid_parse(json_get_text(value, member), uuid) < 0)
		return error_set(error, -EBADMSG, "\"%s\" must be a UUID", member);
	return 0;
}

void record_set_uuid(json_object *value, const char *member, const uuid_t uuid)
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid, text);
	json_set_text(value, member, text);
}
