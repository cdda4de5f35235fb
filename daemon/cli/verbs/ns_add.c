/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd ns add`. */
#include "daemon/cli/verbs/ns.h"
#include "daemon/config/model.h"
#include "daemon/config/plan.h"
#include "daemon/config/save.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/parse.h"
#include "nvme/support/shell.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* In a transaction, stands for each result of the last call that has been appended. */
static json_object *results_of_last(json_object *calls)
{
	json_object *placeholder = json_object_new_object();

	json_set_number(placeholder, "result_of", json_count(calls) - 1);
	return placeholder;
}

static void choose_name(const struct verb *verb, const struct bdev_kind *kind, json_object *params)
{
	const struct verb everywhere = {.exports = verb->exports};
	json_object *rows = ns_get_rows(&everywhere), *taken = json_object_new_object();
	char name[BDEV_NAME_SIZE];
	unsigned number = 0;

	for (size_t i = 0; i < json_count(rows); i++) {
		json_set_flag(taken, json_get_text(json_at(rows, i), "bdev"), true);
		json_set_flag(taken, json_get_text(json_at(rows, i), "controller"), true);
	}
	do
		snprintf(name, sizeof(name), "%s%u", kind->name_stem, number++);
	while (json_get(taken, name));
	json_set_text(params, "name", name);
	json_object_put(taken);
	json_object_put(rows);
}

static int set_block_size(const struct bdev_kind *kind, uint64_t block_size, json_object *params,
			  struct error *error)
{
	uint64_t size =
		json_get_number(params, "num_blocks") * json_get_number(params, "block_size");

	if (kind->controller)
		return error_set(
			error, -EINVAL,
			"a drive's block size comes from its format; leave --block-size out");
	if (size % block_size)
		return error_set(error, -EINVAL,
				 "the size is not a multiple of %" PRIu64
				 " bytes; change it or --block-size",
				 block_size);
	json_set_number(params, "block_size", block_size);
	if (size)
		json_set_number(params, "num_blocks", size / block_size);
	return 0;
}

int ns_plan_opening(const struct ns_settings *settings, json_object *calls, struct error *error)
{
	const char *spec = settings->verb.argument;
	const struct bdev_kind *kind = bdev_kind_of_ns(spec);
	json_object *params = save_new_call(calls, kind->create_method);
	char path[PATH_MAX];

	if ((kind->source_is_path && plan_locate_file(spec, path, error) < 0) ||
	    kind->parse_ns(kind->source_is_path ? path : spec + strlen(kind->ns_prefix),
			   settings->read_only, params, error) < 0 ||
	    (settings->block_size && set_block_size(kind, settings->block_size, params, error) < 0))
		return error_prefix(error, "%.300s", spec);
	if (settings->shared && kind->source_is_path)
		json_set_flag(params, "nvmfx_shared", true);
	choose_name(&settings->verb, kind, params);
	return 0;
}

/* `row` is that of the storage that the SPEC names, or NULL if it is not open. */
static int check_storage(const struct ns_settings *settings, json_object *row, bool is_bdev,
			 struct error *error)
{
	const char *spec = settings->verb.argument;

	if (!row && !bdev_kind_of_ns(spec)->create_method)
		return error_set(
			error, -ENOENT,
			"%.300s: there is no volume by that name; `nvmfxd volume list` shows them",
			spec);
	if (json_get(row, "store"))
		return error_set(error, -EBUSY,
				 "%.300s holds the volume store %s; export its volumes instead",
				 spec, json_get_text(row, "store"));
	if (!row && is_bdev)
		return error_set(error, -ENOENT,
				 "%.300s: no such bdev; `nvmfxd ns list` shows them", spec);
	if (json_get(row, "nsid"))
		return error_set(
			error, -EEXIST,
			"%.300s is exported already, as namespace %s of %s; remove that first",
			spec, json_get_text(row, "nsid"), json_get_text(row, "subsystem_nqn"));
	if (row && !is_bdev)
		return error_set(
			error, -EEXIST,
			"%.300s is open already, but not exported; add it as " NS_BDEV_PREFIX
			"%s, or remove that first",
			spec, json_get_text(row, "bdev"));
	if (row && settings->block_size &&
	    settings->block_size != json_get_number(row, "block_size"))
		return error_set(error, -EINVAL,
				 "%.300s is open with blocks of %s bytes; leave --block-size out",
				 spec, json_get_text(row, "block_size"));
	return 0;
}

static int check_subsystem(const struct ns_settings *settings, const struct bdev_kind *kind,
			   struct error *error)
{
	const struct verb *verb = &settings->verb;

	if (subsystem_is_discovery(verb->subsystem))
		return error_set(error, -EINVAL,
				 "the discovery subsystem has no namespaces; name another");
	if (settings->ana_group && !json_get_flag(verb->subsystem, "ana"))
		return error_set(error, -EINVAL,
				 "subsystem %s does not report ANA; leave --ana-group out",
				 verb_nqn(verb));
	if (json_get_flag(verb->subsystem, "open_by_default") &&
	    kind->retention == BDEV_KEEPS_DATA && !settings->shown_to.count && !verb->force)
		return error_set(
			error, -EPERM,
			"subsystem %s was started with no list of hosts, and a file or drive "
			"is exported only to hosts that you allow; " VERB_CLOSE_OR_FORCE,
			verb_nqn(verb));
	return 0;
}

/* Takes `bdev_name`. */
static void plan_export(const struct ns_settings *settings, json_object *bdev_name,
			json_object *calls)
{
	const char *nqn = verb_nqn(&settings->verb);
	/* Otherwise two machines that agree on the UUID would still differ in this. */
	const char *nguid = settings->nguid ?: settings->uuid;
	json_object *namespace = json_set(verb_add_call(calls, "nvmf_subsystem_add_ns", nqn),
					  "namespace", json_object_new_object());
	json_object *nsids = results_of_last(calls);

	json_set(namespace, "bdev_name", bdev_name);
	if (settings->nsid)
		json_set_number(namespace, "nsid", settings->nsid);
	if (settings->uuid)
		json_set_text(namespace, "uuid", settings->uuid);
	if (nguid)
		json_set_text(namespace, "nguid", nguid);
	if (settings->eui64)
		json_set_text(namespace, "eui64", settings->eui64);
	if (settings->ana_group)
		json_set_number(namespace, "anagrpid", settings->ana_group);
	if (settings->read_only)
		json_set_flag(namespace, "nvmfx_read_only", true);
	if (settings->shared)
		json_set_flag(namespace, "nvmfx_shared", true);
	if (settings->shown_to.count)
		json_set_flag(namespace, "no_auto_visible", true);
	for (unsigned i = 0; i < settings->shown_to.count; i++) {
		json_object *params = verb_add_call(calls, "nvmf_ns_add_host", nqn);

		json_set(params, "nsid", json_object_get(nsids));
		json_set_text(params, "host", settings->shown_to.values[i]);
	}
	json_object_put(nsids);
}

/* The limits come before the namespace, so that they hold from its first command. */
static int plan_add(struct verb *verb, json_object *calls, struct error *error)
{
	const struct ns_settings *settings = container_of(verb, struct ns_settings, verb);
	bool is_bdev = ns_names_open_bdev(verb->argument);
	const struct verb everywhere = {.exports = verb->exports};
	json_object *rows = ns_find_rows(&everywhere, verb->argument);
	/* Those that are not exported come last, and are the ones to point to. */
	int result = check_storage(settings, json_at(rows, json_count(rows) - 1), is_bdev, error);

	json_object_put(rows);
	if (result < 0 || verb_choose_subsystem(verb, error) < 0 ||
	    check_subsystem(settings, bdev_kind_of_ns(verb->argument), error) < 0 ||
	    (!is_bdev && ns_plan_opening(settings, calls, error) < 0))
		return error->code;

	json_object *name = is_bdev ? json_object_new_string(strchr(verb->argument, ':') + 1)
				    : results_of_last(calls);

	ns_plan_limits(settings, json_object_get(name), calls);
	plan_export(settings, name, calls);
	return 0;
}

static void say_what_sharing_needs(const struct verb *verb, json_object *row)
{
	char serial[SHELL_WORD_SIZE(sizeof(((struct nvme_id_ctrl *)0)->sn))];

	verb_say(verb, "a daemon on another machine must match:");
	verb_say(verb, "  subsystem add --serial %s",
		 shell_quote(serial, sizeof(serial),
			     json_get_text(verb->subsystem, "serial_number")));
	verb_say(verb, "  ns add --shared --nsid %s --uuid %s%s%s", json_get_text(row, "nsid"),
		 json_get_text(row, "uuid"), json_get(row, "controller") ? "" : " --block-size ",
		 json_get(row, "controller") ? "" : json_get_text(row, "block_size"));
	if (json_get_number(verb->subsystem, "min_cntlid") == 1 &&
	    json_get_number(verb->subsystem, "max_cntlid") == TARGET_MAX_CNTLID)
		verb_say(verb, "note: a host refuses a second path with the same controller id, so "
			       "make each daemon's subsystem with its own --cntlids");
}

static void say_added(const struct verb *verb, json_object *row)
{
	char size[SIZE_TEXT_SIZE];

	verb_say(verb, "added namespace %s to %s: %s, %s in blocks of %s bytes%s",
		 json_get_text(row, "nsid"), verb_nqn(verb), json_get_text(row, "backend"),
		 format_size(json_get_number(row, "size"), size), json_get_text(row, "block_size"),
		 json_get_flag(row, "read_only") ? ", read-only" : "");
	if (strcmp(json_get_text(row, "state"), "pending") == 0)
		verb_say(verb,
			 "note: it is pending, so hosts cannot use it; `nvmfxd status` says why");
	if (json_get_flag(row, "shared"))
		say_what_sharing_needs(verb, row);
}

/* How many namespaces a drive has shows only once it is attached. */
static int explain_failure(const struct ns_settings *settings, struct error *error)
{
	const struct error cause = *error;

	if (cause.code != RPC_INVALID_PARAMS ||
	    !bdev_kind_of_ns(settings->verb.argument)->controller ||
	    !(settings->nsid || settings->uuid || settings->nguid || settings->eui64))
		return cause.code;
	return error_set(error, cause.code,
			 "%.600s (if the drive has several namespaces, leave --nsid and the "
			 "identifiers out)",
			 cause.text);
}

static int run_add(void *input, struct error *error)
{
	const struct ns_settings *settings = input;
	struct verb *verb = input;

	if (verb_change(verb, plan_add, error) < 0)
		return explain_failure(settings, error);
	if (verb_fetch(verb, error) < 0)
		return error->code;

	json_object *nsids =
		json_at(verb->results, json_count(verb->results) - 1 - settings->shown_to.count);
	json_object *all = ns_get_rows(verb), *added = json_object_new_array();

	for (size_t i = 0; i < json_count(all); i++) {
		json_object *row = json_at(all, i);

		if (!verb_has_text(nsids, json_get_text(row, "nsid")))
			continue;
		say_added(verb, row);
		verb_set_connect_commands(row, verb->subsystem, NULL);
		json_append(added, json_object_get(row));
	}
	json_object_put(all);
	verb_say_how_to_connect(verb, NULL);
	return ns_finish(verb, added, error);
}

#define SPEC_HELP "the path of a file or block device, or " NS_BDEV_PREFIX "NAME for an open bdev"

/* Puts the prefixes of all bdev kinds into the help of SPEC. argp frees a text that is new. */
static char *filter_help(int key, const char *text, void *input)
{
	char prefixes[BDEV_KINDS_TEXT_SIZE], *help;

	(void)key, (void)input;
	if (!text || strcmp(text, SPEC_HELP) != 0 ||
	    asprintf(&help, "%s, %s", bdev_kinds_list_prefixes(prefixes), text) < 0)
		return (char *)text;
	return help;
}

static const struct argp_option options[] = {
	{"SPEC", .flags = OPTION_DOC, .doc = SPEC_HELP},
	VERB_SUBSYSTEM_OPTION,
	VERB_FORCE_OPTION("even if the subsystem is open to any host only by default"),
	CLIENT_OPTIONS,

	{.doc = "What hosts see:"},
	{"block-size", NS_OPTION_BLOCK_SIZE, "SIZE",
	 .doc = "as in 4K (default: a device's own, and otherwise 512)"},
	{"nsid", NS_OPTION_NSID, "N",
	 .doc = "its number (default: the one that it had, or a free one)"},
	{"uuid", NS_OPTION_UUID, "UUID",
	 .doc = "its UUID (default: one that stays with the storage)"},
	{"nguid", NS_OPTION_NGUID, "HEX",
	 .doc = "its NGUID, in 32 digits (default: that of --uuid)"},
	{"eui64", NS_OPTION_EUI64, "HEX", .doc = "its EUI-64, in 16 digits"},

	{.doc = "Access:"},
	{"read-only", NS_OPTION_READ_ONLY,
	 .doc = "let hosts only read it, and open a file or device read-only"},
	{"shared", NS_OPTION_SHARED, .doc = "another daemon exports the same storage"},
	{"show-to", NS_OPTION_SHOW_TO, "NQN...",
	 .doc = "mask it: of the subsystem's hosts, only those named here see it"},
	{"ana-group", NS_OPTION_ANA_GROUP, "N", .doc = "put it in this ANA group"},

	NS_LIMIT_OPTIONS,
	{0},
};

const struct command ns_add_command = {
	.name = "add",
	.argp = {options, ns_parse_option, "SPEC",
		 .doc = "Export a disk, and print the command that connects a host.\v"
			"A drive gives one namespace for each of its own. For example:\n"
			"  nvmfxd ns add /srv/disk.img --block-size 4K --max-iops 20000",
		 .help_filter = filter_help},
	.settings = &(struct ns_settings){},
	.run = run_add,
};
