/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/transfers.h"

#include "nvme/support/shell.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdio.h>
#include <time.h>

#define SECTION "transfers"

json_object *transfers_get(const struct state *state, const char *id)
{
	return state ? store_get_json(state->store, SECTION, id) : NULL;
}

json_object *transfers_list(const struct state *state)
{
	json_object *list = json_object_new_array();
	json_object *rows = state ? store_find_section(state->store, SECTION) : NULL;

	model_for_each(id, text, rows) {
		json_object *record = transfers_get(state, id);

		if (record)
			json_set_text(json_append(list, record), "id", id);
	}
	return list;
}

static bool has_text(const json_object *record, const char *key, const char *text)
{
	return strcmp(json_get_text(record, key), text) == 0;
}

static uint64_t add_to_hash(uint64_t hash, const json_object *record, const char *key)
{
	const char *text = json_get_text(record, key);

	return crc64_ecma_refl(hash, (const uint8_t *)text, strlen(text) + 1);
}

static void put(struct state *state, const char *id, json_object *record)
{
	json_set_number(record, "updated_at", time(NULL));
	store_put_json(state->store, SECTION, id, record);
}

static void remove_exports_to(struct state *state, const char *file)
{
	json_object *list = transfers_list(state);

	for (size_t i = 0; i < json_count(list); i++)
		if (has_text(json_at(list, i), "kind", "export") &&
		    has_text(json_at(list, i), "file", file))
			transfers_remove(state, json_get_text(json_at(list, i), "id"));
	json_object_put(list);
}

void transfers_add(struct state *state, json_object *record, char id[TRANSFER_ID_SIZE])
{
	uint64_t hash = add_to_hash(0, record, "volume");

	if (has_text(record, "kind", "export")) {
		hash = add_to_hash(add_to_hash(hash, record, "base"), record, "file");
		remove_exports_to(state, json_get_text(record, "file"));
	}
	snprintf(id, TRANSFER_ID_SIZE, "%016" PRIx64, hash);
	put(state, id, record);
}

void transfers_remove(struct state *state, const char *id)
{
	if (state && store_get(state->store, SECTION, id))
		store_put(state->store, SECTION, id, NULL);
}

void transfers_note_progress(struct state *state, const char *id, uint64_t done)
{
	json_object *record = transfers_get(state, id);

	if (record && (json_get_number(record, "updated_at") != (uint64_t)time(NULL) ||
		       (done && !json_get_number(record, "done")))) {
		json_set_number(record, "done", MIN(done, json_get_number(record, "total")));
		put(state, id, record);
	}
	json_object_put(record);
}

int transfers_check_unused(const struct state *state, const uint8_t uuid[16], struct error *error)
{
	char text[UUID_STR_LEN], word[SHELL_WORD_SIZE(BDEV_ALIAS_SIZE)];
	json_object *list = transfers_list(state);
	int result = 0;

	uuid_unparse_lower(uuid, text);
	for (size_t i = 0; result == 0 && i < json_count(list); i++) {
		const json_object *record = json_at(list, i);
		const char *name = json_get_text(record, "name");

		if (has_text(record, "store", text) || has_text(record, "volume", text) ||
		    has_text(record, "base", text))
			result = error_set(error, -EBUSY,
					   "the %.6s of %.127s needs it; let that finish, or run "
					   "`nvmfxd volume cancel %s`",
					   json_get_text(record, "kind"), name,
					   shell_quote(word, sizeof(word), name));
	}
	json_object_put(list);
	return result;
}
