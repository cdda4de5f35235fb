/* SPDX-License-Identifier: BSD-3-Clause */
/* Namespaces as rows: how `nvmfxd ns` shows them, and finds those that it is given. */
#include "daemon/cli/verbs/ns.h"
#include "daemon/config/plan.h"
#include "daemon/rpc/bdev.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NS_LIMITS_TEXT_SIZE 160

static void add_rows(const struct verb *verb, json_object *subsystem, json_object *rows)
{
	json_object *namespaces = json_get(subsystem, "namespaces");
	json_object *connected = verb_connected_hosts(subsystem, NULL, NULL);

	(void)verb;
	for (size_t i = 0; i < json_count(namespaces); i++) {
		json_object *row = verb_add_row(rows, subsystem, json_at(namespaces, i));
		json_object *viewers = json_get(row, "visible_to");
		json_object *users =
			json_set(row, "used_by",
				 viewers ? json_object_new_array() : json_object_get(connected));

		for (size_t each = 0; each < json_count(viewers); each++)
			if (verb_has_text(connected,
					  json_object_get_string(json_at(viewers, each))))
				json_append(users, json_object_get(json_at(viewers, each)));
	}
	json_object_put(connected);
}

static void append(char *text, size_t size, const char *item)
{
	size_t used = strlen(text);

	if (*item)
		snprintf(text + used, size - used, "%s%s", used ? ", " : "", item);
}

static const char *format_limits(json_object *row, char text[NS_LIMITS_TEXT_SIZE])
{
	static const char *const units[BDEV_LIMIT_COUNT] = {"IOPS", "MiB/s", "MiB/s read",
							    "MiB/s written"};
	char item[64];

	*text = '\0';
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		uint64_t limit =
			json_get_number(json_get(row, "rate_limits"), rpc_limit_names[kind]);

		snprintf(item, sizeof(item), "%" PRIu64 " %s", limit, units[kind]);
		append(text, NS_LIMITS_TEXT_SIZE, limit ? item : "");
	}
	return text;
}

static void add_cells(json_object *row)
{
	const char *state = json_get_text(row, "state");
	char notes[2 * NS_LIMITS_TEXT_SIZE] = "", item[NS_LIMITS_TEXT_SIZE];

	append(notes, sizeof(notes), json_get(row, "nsid") ? "" : "not exported");
	snprintf(item, sizeof(item), "holds store %s", json_get_text(row, "store"));
	append(notes, sizeof(notes), json_get(row, "store") ? item : "");
	snprintf(item, sizeof(item), "base of %s", json_get_text(row, "base_of"));
	append(notes, sizeof(notes), json_get(row, "base_of") ? item : "");
	append(notes, sizeof(notes), strcmp(state, "ok") != 0 ? state : "");
	append(notes, sizeof(notes), json_get_flag(row, "read_only") ? "read-only" : "");
	append(notes, sizeof(notes), json_get_flag(row, "shared") ? "shared" : "");
	append(notes, sizeof(notes), json_get(row, "visible_to") ? "masked" : "");
	snprintf(item, sizeof(item), "ANA group %s", json_get_text(row, "ana_group"));
	append(notes, sizeof(notes), json_get_number(row, "ana_group") > 1 ? item : "");
	append(notes, sizeof(notes), format_limits(row, item));
	json_set_text(row, "notes", notes);
	json_set_number(row, "host_count", json_count(json_get(row, "used_by")));
}

const struct noun ns_noun = {
	"namespaces",
	(const struct column[]){
		{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem"},
		{"NSID", COLUMN_NUMBER, .key = "nsid"},
		{"BDEV", COLUMN_TEXT, .key = "bdev"},
		{"SIZE", COLUMN_SIZE, .key = "size"},
		{"BLOCK", COLUMN_NUMBER, .key = "block_size"},
		{"HOSTS", COLUMN_NUMBER, .key = "host_count"},
		{"BACKEND", COLUMN_TEXT, .key = "backend"},
		{"NOTES", COLUMN_TEXT, .key = "notes"},
		{0},
	},
	add_rows,
	add_cells,
};

json_object *ns_get_rows(const struct verb *verb)
{
	json_object *rows = verb_get_rows(verb, &ns_noun);
	json_object *unexported = verb->subsystem ? NULL : json_get(verb->exports, "unexported");

	for (size_t i = 0; i < json_count(unexported); i++)
		json_set(verb_add_row(rows, NULL, json_at(unexported, i)), "nsid", NULL);
	return rows;
}

/* The `backend` that the daemon would show for that SPEC. Empty if that is not unique. */
static void spell_backend(const char *spec, char backend[PATH_MAX])
{
	const struct bdev_kind *kind = bdev_kind_of_ns(spec);
	json_object *params = json_object_new_object();
	struct error ignored;

	*backend = '\0';
	if (kind->source_is_path && plan_locate_file(spec, backend, &ignored) < 0)
		*backend = '\0';
	else if (!kind->source_is_path && kind->source_param &&
		 kind->parse_ns(spec + strlen(kind->ns_prefix), false, params, &ignored) == 0)
		snprintf(backend, PATH_MAX, "%s%s", kind->ns_prefix,
			 json_get_text(params, kind->source_param));
	json_object_put(params);
}

static void add_matches(json_object *all, const char *key, const char *text, json_object *found)
{
	for (size_t i = 0; *text && i < json_count(all); i++)
		if (strcmp(json_get_text(json_at(all, i), key), text) == 0)
			json_append(found, json_object_get(json_at(all, i)));
}

bool ns_names_open_bdev(const char *spec)
{
	return strncmp(spec, NS_BDEV_PREFIX, strlen(NS_BDEV_PREFIX)) == 0 ||
	       !bdev_kind_of_ns(spec)->create_method;
}

json_object *ns_find_rows(const struct verb *verb, const char *text)
{
	json_object *all = ns_get_rows(verb), *found = json_object_new_array();
	char backend[PATH_MAX];

	if (ns_names_open_bdev(text)) {
		const char *name = strchr(text, ':') + 1;
		json_object *volume = verb_find(json_get(verb->exports, "volumes"), "name", name);

		add_matches(all, "bdev", volume ? json_get_text(volume, "uuid") : name, found);
	} else {
		spell_backend(text, backend);
		add_matches(all, "backend", backend, found);
		/* Only now, since the storage that is to be removed may hang. */
		if (!json_count(found) && realpath(text, backend))
			add_matches(all, "backend", backend, found);
	}
	json_object_put(all);
	return found;
}

int ns_finish(const struct verb *verb, json_object *rows, struct error *error)
{
	if (verb->client.json)
		return verb_print_rows(verb, &ns_noun, rows, error);
	json_object_put(rows);
	return output_flush("the output", error);
}
