/* SPDX-License-Identifier: BSD-3-Clause */
/* The verbs of `nvmfxd mirror` that choose its members. */
#include "daemon/cli/mirror/verbs.h"
#include "daemon/cli/verbs/device.h"
#include "daemon/mirrors/copy_target.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/mirror/kind.h"
#include "nvme/support/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct member_name {
	char text[BDEV_NAME_SIZE];
};

/* The name of a bdev that is gone may be another's by now, so such a member goes by its UUID. */
static struct member_name name_of(json_object *member)
{
	bool is_gone = !json_get(member, "backend") && json_get(member, "uuid");
	struct member_name name;

	snprintf(name.text, sizeof(name.text), "%s",
		 json_get_text(member, is_gone ? "uuid" : "bdev"));
	return name;
}

static bool has_state(json_object *member, const char *state)
{
	return strcmp(json_get_text(member, "state"), state) == 0;
}

static bool is_in_service(json_object *member)
{
	return has_state(member, "current") || has_state(member, "rebuilding");
}

static json_object *member_named(json_object *row, const char *name)
{
	json_object *members = json_get(row, "members");

	for (size_t i = 0; i < json_count(members); i++)
		if (strcmp(name_of(json_at(members, i)).text, name) == 0)
			return json_at(members, i);
	return NULL;
}

/* By its SPEC or its bdev's name. NULL if it is none. */
static json_object *look_for_member(const struct verb *verb, json_object *row, const char *text)
{
	json_object *devices = ns_find_rows(verb, text), *member = member_named(row, text);

	for (size_t i = 0; !member && i < json_count(devices); i++)
		member = member_named(row, json_get_text(json_at(devices, i), "bdev"));
	json_object_put(devices);
	return member ?: verb_find(json_get(row, "members"), "bdev", text);
}

static json_object *find_member(const struct verb *verb, json_object *row, const char *text,
				struct error *error)
{
	json_object *member = look_for_member(verb, row, text);

	if (!member)
		error_set(error, -ENOENT,
			  "%.300s is no member of mirror %.200s; `nvmfxd mirror list` shows them",
			  text, verb->argument);
	return member;
}

/* Only a file takes the block size that it is given. The daemon refuses another device's. */
static int get_device(struct verb *verb, const char *spec, uint64_t block_size,
		      struct verb_device *device, struct error *error)
{
	json_object *rows = ns_find_rows(verb, spec);
	bool has_own =
		json_count(rows) || ns_names_open_bdev(spec) || bdev_kind_of_ns(spec)->controller;

	json_object_put(rows);
	return verb_get_device(verb, spec, has_own ? 0 : block_size, device, error);
}

/* A volume, a part or a drive that has other uses stays open. */
static void close_former_member(struct mirror_settings *settings, const char *name)
{
	struct error ignored;

	if (!settings->keeps_open && verb_fetch(&settings->verb, &ignored) == 0 &&
	    verb_close_device(&settings->verb, name, &ignored) < 0 &&
	    verb_find(json_get(settings->verb.exports, "unexported"), "bdev", name))
		verb_say(&settings->verb, "note: " NS_BDEV_PREFIX "%s stays open", name);
}

/* With a NULL `name`, for all members. */
static int wait_until_current(struct verb *verb, const char *name, struct error *error)
{
	json_object *row = mirror_verb_wait(verb, "rebuild", error);
	json_object *members = json_get(row, "members");

	if (!row)
		return error->code;
	for (size_t i = 0; i < json_count(members); i++) {
		json_object *member = json_at(members, i);

		if ((!name || strcmp(name, name_of(member).text) == 0) &&
		    !has_state(member, "current"))
			return error_set(error, -EIO,
					 "member %.300s is %s, and has no whole copy; the daemon's "
					 "log says why",
					 name_of(member).text, json_get_text(member, "state"));
	}
	return 0;
}

static uint64_t block_size_of(struct verb *verb, const char *name)
{
	struct error ignored;

	if (verb_fetch(verb, &ignored) < 0)
		return 0;
	return json_get_number(verb_find(json_get(verb->exports, "unexported"), "bdev", name),
			       "block_size");
}

static int create_on(struct mirror_settings *settings, struct verb_device *devices,
		     struct error *error)
{
	struct verb *verb = &settings->verb;
	const char *const *specs = settings->words.values;

	if (verb_get_device(verb, specs[0], settings->block_size, devices, error) < 0)
		return error->code;

	uint64_t block_size = block_size_of(verb, devices->name);

	for (unsigned i = 1; i < settings->words.count; i++)
		if (get_device(verb, specs[i], block_size, &devices[i], error) < 0)
			return error->code;

	json_object *params = json_object_new_object();
	json_object *names = json_set(params, "base_bdevs", json_object_new_array());

	json_set_text(params, "name", verb->argument);
	json_set_text(params, "raid_level", "raid1");
	for (unsigned i = 0; i < settings->words.count; i++)
		json_append(names, json_object_new_string(devices[i].name));
	if (settings->has_superblock)
		json_set_flag(params, "superblock", true);
	if (verb->force)
		json_set_flag(params, COPY_TARGET_FORCE, true);
	return mirror_verb_call(verb, "bdev_raid_create", params, error);
}

static int run_create(void *input, struct error *error)
{
	struct mirror_settings *settings = input;
	struct verb *verb = input;
	struct verb_device *devices = calloc(settings->words.count, sizeof(*devices));
	int result = devices ? create_on(settings, devices, error)
			     : error_set(error, -ENOMEM, "out of memory");

	for (unsigned i = 0; devices && result < 0 && i < settings->words.count; i++)
		verb_give_up_device(verb, &devices[i], error);
	free(devices);
	if (result < 0)
		return result;
	verb_say(verb, "made mirror %s; hosts can have it at once, by `nvmfxd ns add bdev:%s`",
		 verb->argument, verb->argument);
	if (!settings->returns_at_once && wait_until_current(verb, NULL, error) < 0)
		return error->code;
	return mirror_verb_finish(verb, error);
}

/* A SPEC that is being rebuilt already counts as added, so that a command can be repeated. */
static int add_member(struct verb *verb, const char *spec, struct member_name *name,
		      struct error *error)
{
	json_object *row = mirror_verb_fetch(verb, error);
	struct verb_device device = {0};

	if (!row)
		return error->code;

	json_object *member = look_for_member(verb, row, spec);

	if (member && is_in_service(member)) {
		*name = name_of(member);
		return 0;
	}
	if (member)
		return error_set(error, -EEXIST,
				 "%.300s is a member already, and is %s; if a new device is there "
				 "now, use `nvmfxd mirror replace`",
				 spec, json_get_text(member, "state"));
	if (get_device(verb, spec, json_get_number(row, "block_size"), &device, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "raid_bdev", verb->argument);
	json_set_text(params, "base_bdev", device.name);
	json_set_flag(params, "nvmfx_grow", true);
	if (verb->force)
		json_set_flag(params, COPY_TARGET_FORCE, true);
	/* The daemon takes a missing member back by itself, as soon as that is open. */
	if (mirror_verb_call(verb, "bdev_raid_add_base_bdev", params, error) < 0 &&
	    !(error->code == -EPERM &&
	      member_named(mirror_verb_fetch(verb, &(struct error){0}), device.name)))
		return verb_give_up_device(verb, &device, error);
	snprintf(name->text, sizeof(name->text), "%s", device.name);
	verb_say(verb, "added %s to mirror %s", spec, verb->argument);
	return 0;
}

static int remove_member(struct mirror_settings *settings, const char *name, struct error *error)
{
	struct verb *verb = &settings->verb;
	json_object *params = json_object_new_object();

	json_set_text(params, "name", name);
	if (mirror_verb_call(verb, "bdev_raid_remove_base_bdev", params, error) < 0)
		return error->code;
	verb_say(verb, "removed %s from mirror %s", name, verb->argument);
	close_former_member(settings, name);
	return 0;
}

static int run_add(void *input, struct error *error)
{
	struct mirror_settings *settings = input;
	struct verb *verb = input;
	struct member_name name;

	if (add_member(verb, settings->words.values[0], &name, error) < 0 ||
	    (!settings->returns_at_once && wait_until_current(verb, name.text, error) < 0))
		return error->code;
	return mirror_verb_finish(verb, error);
}

static int run_remove(void *input, struct error *error)
{
	struct mirror_settings *settings = input;
	struct verb *verb = input;
	json_object *row = mirror_verb_fetch(verb, error);
	json_object *member = row ? find_member(verb, row, settings->words.values[0], error) : NULL;

	if (!member || remove_member(settings, name_of(member).text, error) < 0)
		return error->code;
	return mirror_verb_finish(verb, error);
}

/* Sets `old` to the one member that is out of service, or to NULL if only a place is empty. */
static int choose_old(const struct verb *verb, json_object *row, const char *spec,
		      json_object **old, struct error *error)
{
	json_object *members = json_get(row, "members"), *same = look_for_member(verb, row, spec);
	unsigned count = 0;

	*old = same;
	if (same && !is_in_service(same))
		return 0;
	*old = NULL;
	for (size_t i = 0; i < json_count(members); i++) {
		if (!is_in_service(json_at(members, i))) {
			*old = json_at(members, i);
			count++;
		}
	}
	if (count == 1 || (!count && (same || json_count(members) < MIRROR_MIN_MEMBERS)))
		return 0;
	return error_set(
		error, -EINVAL,
		"%s of mirror %.200s %s failed; name the one to replace before the new one",
		count ? "several members" : "no member", verb->argument, count ? "have" : "has");
}

/* `old_name` may be empty, or be no member's any more: the new device may be that very member. */
static int exchange(struct mirror_settings *settings, const char *old_name, const char *spec,
		    struct error *error)
{
	struct verb *verb = &settings->verb;
	struct member_name name;

	if (add_member(verb, spec, &name, error) < 0)
		return error->code;

	json_object *row = mirror_verb_fetch(verb, error), *old = member_named(row, old_name);
	bool is_needed = has_state(old, "current");

	if (!row || (old && !is_needed && remove_member(settings, old_name, error) < 0))
		return error->code;
	if (settings->returns_at_once)
		return 0;
	if (wait_until_current(verb, name.text, error) < 0)
		return error->code;
	return is_needed ? remove_member(settings, old_name, error) : 0;
}

static int run_replace(void *input, struct error *error)
{
	struct mirror_settings *settings = input;
	struct verb *verb = input;
	const char *spec = settings->words.values[settings->words.count - 1];
	json_object *row = mirror_verb_fetch(verb, error), *old = NULL;

	if (!row)
		return error->code;
	if (settings->words.count == 1 && choose_old(verb, row, spec, &old, error) < 0)
		return error->code;
	/* If the new one is in and the old one out, this repeats a command that was cut short. */
	if (settings->words.count > 1 &&
	    !(old = find_member(verb, row, settings->words.values[0], error)) &&
	    !has_state(look_for_member(verb, row, spec), "rebuilding"))
		return error->code;

	bool is_in_same_place = old && old == look_for_member(verb, row, spec);

	if (has_state(old, "current") && is_in_same_place)
		return error_set(error, -EINVAL, "%.300s is that very member, and it works", spec);
	if (has_state(old, "current") && settings->returns_at_once)
		return error_set(
			error, -EINVAL,
			"%.300s works, so it stays until the copy is whole; leave --no-wait "
			"out, or use `nvmfxd mirror add` now and `remove` later",
			name_of(old).text);

	const struct member_name old_name = name_of(is_in_same_place ? NULL : old);

	/* The new device can be opened there only once the old one is closed. */
	if (is_in_same_place && remove_member(settings, name_of(old).text, error) < 0)
		return error->code;
	return exchange(settings, old_name.text, spec, error) ?: mirror_verb_finish(verb, error);
}

/* The daemon need not know the mirror: a member with a superblock may come from another machine. */
static int run_start(void *input, struct error *error)
{
	struct mirror_settings *settings = input;
	struct verb *verb = input;
	const char *spec = settings->words.values[0];
	json_object *row = mirror_verb_fetch(verb, error);
	json_object *member = row ? look_for_member(verb, row, spec) : NULL;
	struct verb_device device = {0};

	if (!verb->exports)
		return error->code;
	if (!verb->force && (!row || has_state(row, "pending")))
		return error_set(error, -EPERM,
				 "whatever hosts wrote that %.300s has missed would be lost; add "
				 "--force if the other members cannot be brought back",
				 spec);
	if (member)
		memcpy(device.name, name_of(member).text, sizeof(device.name));
	else if (verb_get_device(verb, spec, settings->block_size, &device, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "name", verb->argument);
	json_set_text(params, "base_bdev", device.name);
	if (mirror_verb_call(verb, "nvmfx_mirror_start", params, error) < 0)
		return verb_give_up_device(verb, &device, error);
	return mirror_verb_finish(verb, error);
}

static int run_forget(void *input, struct error *error)
{
	struct verb *verb = input;
	struct verb_device device = {0};

	if (verb_get_device(verb, verb->argument, 0, &device, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "base_bdev", device.name);

	int result = mirror_verb_call(verb, "nvmfx_mirror_forget", params, error);

	verb_give_up_device(verb, &device, error);
	if (result < 0)
		return result;
	verb_say(verb, "%s belongs to no mirror now, and has the data that it had", verb->argument);
	if (verb->client.json)
		puts("[]");
	return output_flush("the output", error);
}

static int check_can_delete(const struct verb *verb, struct error *error)
{
	json_object *rows = ns_get_rows(verb), *own = verb_find(rows, "bdev", verb->argument);
	int result = 0;

	if (json_get(own, "nsid"))
		result = error_set(error, -EBUSY,
				   "mirror %.200s is namespace %s of %s; run `nvmfxd ns remove "
				   "--keep-open` first",
				   verb->argument, json_get_text(own, "nsid"),
				   json_get_text(own, "subsystem_nqn"));
	json_object_put(rows);
	return result;
}

static int run_delete(void *input, struct error *error)
{
	struct mirror_settings *settings = input;
	struct verb *verb = input;
	json_object *row = mirror_verb_fetch(verb, error);

	if (!row || check_can_delete(verb, error) < 0)
		return error->code;

	json_object *params = json_object_new_object(), *rows = json_object_new_array();
	json_object *members = json_get(json_append(rows, json_object_get(row)), "members");

	json_set_text(params, "name", verb->argument);
	json_set_flag(params, "clear_sb", verb->force);

	int result = mirror_verb_call(verb, "bdev_raid_delete", params, error);

	if (result == 0)
		verb_say(verb, "deleted mirror %s; its data stays on the members", verb->argument);
	for (size_t i = 0; result == 0 && i < json_count(members); i++)
		close_former_member(settings, name_of(json_at(members, i)).text);
	if (result == 0 && verb->client.json)
		output_print_json(rows);
	json_object_put(rows);
	return result ?: output_flush("the output", error);
}

#define SPEC_DOC "A SPEC is as for `nvmfxd ns add`: a path, vfio:PCI-ADDR or bdev:NAME."
#define MEMBER_DOC "A member is named by its SPEC, or by its bdev."
#define OVERWRITE_OPTION VERB_FORCE_OPTION("even over the data that a new member holds")

const struct command mirror_create_command = {
	.name = "create",
	.argp = {(const struct argp_option[]){
			 {"superblock", MIRROR_OPTION_SUPERBLOCK,
			  .doc = "keep the mirror's record on its members, which must all be "
				 "blank, "
				 "and not in the state directory"},
			 {"block-size", MIRROR_OPTION_BLOCK_SIZE, "SIZE",
			  .doc = "of files (default: the first member's)"},
			 OVERWRITE_OPTION,
			 MIRROR_NO_WAIT_OPTION,
			 CLIENT_OPTIONS,
			 {0},
		 },
		 mirror_verb_parse, "MIRROR SPEC SPEC...",
		 .doc = "Make a mirror, which has the data of its first member.\v" SPEC_DOC
			" For example:\n"
			"  nvmfxd mirror create safe vfio:0000:17:00.0 vfio:0000:18:00.0"},
	.settings = &(struct mirror_settings){.min_words = 2, .max_words = MIRROR_MAX_MEMBERS},
	.run = run_create,
};

const struct command mirror_add_command = {
	.name = "add",
	.argp = {(const struct argp_option[]){
			 OVERWRITE_OPTION, MIRROR_NO_WAIT_OPTION, CLIENT_OPTIONS, {0}},
		 mirror_verb_parse, "MIRROR SPEC",
		 .doc = "Add a member, and copy the data to it.\v" SPEC_DOC},
	.settings = &(struct mirror_settings){.min_words = 1, .max_words = 1},
	.run = run_add,
};

const struct command mirror_remove_command = {
	.name = "remove",
	.argp = {(const struct argp_option[]){MIRROR_KEEP_OPEN_OPTION, CLIENT_OPTIONS, {0}},
		 mirror_verb_parse, "MIRROR MEMBER",
		 .doc = "Take a member out, and close it.\v" MEMBER_DOC},
	.settings = &(struct mirror_settings){.min_words = 1, .max_words = 1},
	.run = run_remove,
};

const struct command mirror_replace_command = {
	.name = "replace",
	.argp = {(const struct argp_option[]){
			 OVERWRITE_OPTION, MIRROR_NO_WAIT_OPTION, CLIENT_OPTIONS, {0}},
		 mirror_verb_parse, "MIRROR [MEMBER] SPEC",
		 .doc = "Put a new device in the place of the member that has failed.\v" SPEC_DOC
			" It may be where the old one was. A MEMBER that still works is taken out "
			"once the copy is whole."},
	.settings = &(struct mirror_settings){.min_words = 1, .max_words = 2},
	.run = run_replace,
};

const struct command mirror_start_command = {
	.name = "start",
	.argp = {(const struct argp_option[]){
			 VERB_FORCE_OPTION("give up the writes that it has missed"),
			 {"block-size", MIRROR_OPTION_BLOCK_SIZE, "SIZE",
			  .doc = "of a file that is not open"},
			 CLIENT_OPTIONS,
			 {0},
		 },
		 mirror_verb_parse, "MIRROR MEMBER",
		 .doc = "Serve a pending mirror from a member that may be out of date.\v" MEMBER_DOC
			" Unmount the mirror on its hosts first, and check its file systems "
			"after."},
	.settings = &(struct mirror_settings){.min_words = 1, .max_words = 1},
	.run = run_start,
};

const struct command mirror_forget_command = {
	.name = "forget",
	.argp = {client_options, mirror_verb_parse, "SPEC",
		 .doc = "Free a former member, with its old data, for other uses.\v" SPEC_DOC},
	.settings = &(struct mirror_settings){},
	.run = run_forget,
};

const struct command mirror_delete_command = {
	.name = "delete",
	.argp = {(const struct argp_option[]){
			 VERB_FORCE_OPTION("for good: erase its record, and any superblocks"),
			 MIRROR_KEEP_OPEN_OPTION,
			 CLIENT_OPTIONS,
			 {0},
		 },
		 mirror_verb_parse, "MIRROR",
		 .doc = "Close a mirror and its members, and leave their data."},
	.settings = &(struct mirror_settings){},
	.run = run_delete,
};
