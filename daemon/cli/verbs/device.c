/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/verbs/device.h"

#include "daemon/cli/verbs/parts.h"

#include <errno.h>
#include <string.h>

static int plan_opening(struct verb *verb, json_object *calls, struct error *error)
{
	return ns_plan_opening(container_of(verb, struct ns_settings, verb), calls, error);
}

int verb_get_device(struct verb *verb, const char *spec, uint64_t block_size,
		    struct verb_device *device, struct error *error)
{
	if (verb_fetch(verb, error) < 0)
		return error->code;
	*device = (struct verb_device){
		.opening = {{.client = verb->client, .argument = spec}, .block_size = block_size}};

	json_object *rows = ns_find_rows(verb, spec);
	size_t count = json_count(rows);
	uint64_t own_block_size = json_get_number(json_at(rows, 0), "block_size");

	snprintf(device->name, sizeof(device->name), "%s", json_get_text(json_at(rows, 0), "bdev"));
	json_object_put(rows);
	if (count && block_size && block_size != own_block_size)
		return error_set(
			error, -EINVAL,
			"%.300s is open with blocks of another size; leave --block-size out", spec);
	if (!count && ns_names_open_bdev(spec))
		return error_set(error, -ENOENT,
				 "%.300s: no such bdev; `nvmfxd ns list` shows them", spec);
	if (!count) {
		int result = verb_change(&device->opening.verb, plan_opening, error);
		json_object *names = json_at(device->opening.verb.results, 0);

		count = json_count(names);
		snprintf(device->name, sizeof(device->name), "%s",
			 json_object_get_string(json_at(names, 0)) ?: "");
		json_object_put(device->opening.verb.results);
		json_object_put(device->opening.verb.exports);
		if (result < 0)
			return result;
		device->is_opened_here = true;
	}
	if (count > 1)
		return error_set(
			error, -EINVAL,
			"%.300s has %zu namespaces, which `nvmfxd ns list` now shows; name "
			"one, as in " NS_BDEV_PREFIX "%.200s",
			spec, count, device->name);
	return 0;
}

/* Appends the call that closes the bdev, if it can be closed by itself. */
static void plan_closing(struct verb *verb, const char *name, json_object *calls)
{
	json_object *all = ns_get_rows(verb), *rows = json_object_new_array();

	if (verb_find(all, "bdev", name))
		json_append(rows, json_object_get(verb_find(all, "bdev", name)));
	plan_closing_devices(verb, rows, calls);
	json_object_put(rows);
	json_object_put(all);
}

int verb_close_device(struct verb *verb, const char *name, struct error *error)
{
	json_object *params = json_object_new_object();
	json_object *calls = json_set(params, "calls", json_object_new_array());

	plan_closing(verb, name, calls);
	if (json_count(calls)) {
		json_object *results = NULL;
		int result =
			verb_call_patiently(verb, "nvmfx_transaction", params, &results, error);

		json_object_put(results);
		return result;
	}
	json_object_put(params);
	return error_set(
		error, -EBUSY,
		"bdev %.300s cannot be closed by itself: it lies on other bdevs, or its drive is "
		"in use; "
		"bdev_raid_delete, bdev_crypto_delete and bdev_split_delete close a store too",
		name);
}

int verb_give_up_device(struct verb *verb, const struct verb_device *device,
			const struct error *error)
{
	struct error ignored;

	if (device->is_opened_here && verb_fetch(verb, &ignored) == 0)
		verb_close_device(verb, device->name, &ignored);
	return error->code;
}

void verb_name_force_option(struct error *error)
{
	static const char parameter[] = "give nvmfx_force";
	const struct error cause = *error;
	const char *place = strstr(cause.text, parameter);

	if (place)
		error_set(error, cause.code, "%.*sadd --force%s", (int)(place - cause.text),
			  cause.text, place + strlen(parameter));
}

void verb_name_option(struct error *error)
{
	static const char start[] = "give allow_";
	const struct error cause = *error;
	const char *place = strstr(cause.text, start);

	verb_name_force_option(error);
	if (!place)
		return;
	error_set(error, cause.code, "%.*sadd --allow-%s", (int)(place - cause.text), cause.text,
		  place + strlen(start));
	for (char *each = error->text + (place - cause.text); *each; each++)
		if (*each == '_')
			*each = '-';
}
