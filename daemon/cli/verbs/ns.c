/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd ns`, and its verbs for namespaces that exist. */
#include "daemon/cli/verbs/ns.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/verbs/parts.h"
#include "daemon/config/model.h"
#include "daemon/config/save.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/volume/volume.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <string.h>

struct settings {
	struct ns_settings ns;
	json_object *rows; /* those that the argument names */
};

static struct settings *settings_of(struct verb *verb)
{
	return container_of(verb, struct settings, ns.verb);
}

static json_object *find_by_key(const struct verb *verb, const char *key, const char *text)
{
	json_object *all = ns_get_rows(verb), *rows = json_object_new_array();

	if (verb_find(all, key, text))
		json_append(rows, json_object_get(verb_find(all, key, text)));
	json_object_put(all);
	return rows;
}

json_object *ns_find_named(struct verb *verb, struct error *error)
{
	const char *text = verb->argument;
	bool is_nsid = !text[strspn(text, "0123456789")];

	if (is_nsid && verb_choose_subsystem(verb, error) < 0)
		return NULL;

	json_object *rows = find_by_key(verb, is_nsid ? "nsid" : "bdev", text);

	if (!json_count(rows) && !is_nsid) {
		json_object_put(rows);
		rows = ns_find_rows(verb, text);
	}
	if (json_count(rows))
		return rows;
	json_object_put(rows);
	error_set(error, -ENOENT, "there is no namespace %.300s%s%s; `nvmfxd ns list` shows them",
		  text, verb->subsystem ? " in " : "", verb_nqn(verb));
	return NULL;
}

static int find_named(struct settings *settings, struct error *error)
{
	json_object_put(settings->rows);
	settings->rows = ns_find_named(&settings->ns.verb, error);
	return settings->rows ? 0 : error->code;
}

/* "namespace 1 of NQN", or "bdev NAME" if it is not exported. */
struct row_name {
	char text[2 * TARGET_NQN_SIZE + BDEV_NAME_SIZE];
};

static struct row_name name_of(json_object *row)
{
	struct row_name name;

	if (json_get(row, "nsid"))
		snprintf(name.text, sizeof(name.text), "namespace %s of %s",
			 json_get_text(row, "nsid"), json_get_text(row, "subsystem_nqn"));
	else
		snprintf(name.text, sizeof(name.text), "bdev %s", json_get_text(row, "bdev"));
	return name;
}

static json_object *add_namespace_call(json_object *calls, const char *method, json_object *row)
{
	json_object *params = verb_add_call(calls, method, json_get_text(row, "subsystem_nqn"));

	json_set_number(params, "nsid", json_get_number(row, "nsid"));
	return params;
}

/*
 * Kinds of one name have the same methods. NULL for a volume or another device that lies on others:
 * deleting that is more than closing it, as nothing else says where its data is.
 */
static const struct bdev_kind *kind_of(json_object *row)
{
	for (size_t i = 0; bdev_kinds[i]; i++)
		if (strcmp(bdev_kinds[i]->name, json_get_text(row, "kind")) == 0)
			return bdev_kinds[i]->lies_on_bdevs ? NULL : bdev_kinds[i];
	return NULL;
}

/* As keys, the controllers with an exported namespace, a store or a base that is not among
 * `leaving`. */
static json_object *list_controllers_in_use(const struct verb *verb, json_object *leaving)
{
	const struct verb everywhere = {.exports = verb->exports};
	json_object *rows = ns_get_rows(&everywhere), *in_use = json_object_new_object();

	for (size_t i = 0; i < json_count(rows); i++) {
		json_object *row = json_at(rows, i);

		if (json_get(row, "controller") &&
		    (json_get(row, "nsid") || json_get(row, "store") || json_get(row, "base_of")) &&
		    !verb_find(leaving, "bdev", json_get_text(row, "bdev")))
			json_set_flag(in_use, json_get_text(row, "controller"), true);
	}
	json_object_put(rows);
	return in_use;
}

void plan_closing_devices(const struct verb *verb, json_object *namespaces, json_object *calls)
{
	json_object *skipped = list_controllers_in_use(verb, namespaces);
	json_object *by_method = json_object_new_object();

	for (size_t i = 0; i < json_count(namespaces); i++) {
		json_object *row = json_at(namespaces, i),
			    *controller = json_get(row, "controller");
		const struct bdev_kind *kind = kind_of(row);

		if (!kind || (controller && json_get(skipped, json_object_get_string(controller))))
			continue;
		if (controller)
			json_set_flag(skipped, json_object_get_string(controller), true);
		if (!json_get(by_method, kind->delete_method))
			json_set(by_method, kind->delete_method,
				 json_object_get(verb_set_each(
					 save_new_call(calls, kind->delete_method), "name")));
		json_append(json_get(by_method, kind->delete_method),
			    json_object_get(controller ?: json_get(row, "bdev")));
	}
	json_object_put(by_method);
	json_object_put(skipped);
}

static int check_unused(const struct verb *verb, json_object *row, struct error *error)
{
	if (verb_check_unused(verb, json_object_get(json_get(row, "used_by")), error, "%s",
			      name_of(row).text) < 0)
		return error->code;
	if (json_get(row, "absent_host") && !verb->force)
		return error_set(
			error, -EBUSY,
			"host %s has lost its connection to %.300s, and may be waiting for "
			"it; add --force if it is not",
			json_get_text(row, "absent_host"), name_of(row).text);
	return 0;
}

static int plan_remove(struct verb *verb, json_object *calls, struct error *error)
{
	struct settings *settings = settings_of(verb);

	if (find_named(settings, error) < 0)
		return error->code;
	for (size_t i = 0; i < json_count(settings->rows); i++) {
		json_object *row = json_at(settings->rows, i);

		if (check_unused(verb, row, error) < 0)
			return error->code;
		/* Closing any other device removes its namespace in the same step. */
		if (json_get(row, "nsid") &&
		    (settings->ns.keep_open || json_get(row, "controller") || !kind_of(row)))
			add_namespace_call(calls, "nvmf_subsystem_remove_ns", row);
	}
	if (!settings->ns.keep_open)
		plan_closing_devices(verb, settings->rows, calls);
	if (json_count(calls))
		return 0;

	json_object *row = json_at(settings->rows, 0);
	const char *kind = json_get_text(row, "kind");

	if (strcmp(kind, bdev_volume_kind.name) == 0)
		return error_set(error, -EINVAL,
				 "%.300s is not exported; `nvmfxd volume delete` deletes it",
				 verb->argument);
	if (!kind_of(row))
		return error_set(error, -EINVAL,
				 "%.300s is not exported; bdev_%s_delete deletes it",
				 verb->argument, kind);
	return error_set(error, -EBUSY, "%.300s is not exported, and stays open %s", verb->argument,
			 settings->ns.keep_open
				 ? "with --keep-open; leave that out"
				 : "with its drive; remove the drive's other namespaces");
}

static int run_remove(void *input, struct error *error)
{
	struct settings *settings = input;
	struct verb *verb = input;

	if (verb_change(verb, plan_remove, error) < 0)
		return error->code;
	for (size_t i = 0; i < json_count(settings->rows); i++) {
		json_object *row = json_at(settings->rows, i);

		verb_say(verb, "removed %s: %s%s%s", name_of(row).text,
			 json_get_text(row, "backend"),
			 settings->ns.keep_open ? ", which stays open as " NS_BDEV_PREFIX : "",
			 settings->ns.keep_open ? json_get_text(row, "bdev") : "");
	}
	return ns_finish(verb, json_object_get(settings->rows), error);
}

static bool changes_access(const struct ns_settings *ns)
{
	return ns->shown_to.count || ns->hidden_from.count || ns->ana_group;
}

static int check_access_change(const struct ns_settings *ns, json_object *row, struct error *error)
{
	if (changes_access(ns) && !json_get(row, "nsid"))
		return error_set(error, -EINVAL,
				 "%.300s is not exported; give these options to `nvmfxd ns add`",
				 name_of(row).text);
	if ((ns->shown_to.count || ns->hidden_from.count) && !json_get(row, "visible_to"))
		return error_set(
			error, -EINVAL,
			"%.300s is not masked, so every host sees it; remove it, and add it "
			"with --show-to",
			name_of(row).text);

	json_object *losers = json_object_new_array();

	for (unsigned i = 0; i < ns->hidden_from.count; i++)
		if (verb_has_text(json_get(row, "used_by"), ns->hidden_from.values[i]))
			json_append(losers, json_object_new_string(ns->hidden_from.values[i]));
	if (verb_check_unused(&ns->verb, losers, error, "%s", name_of(row).text) < 0)
		return error->code;
	for (unsigned i = 0; i < ns->hidden_from.count; i++)
		if (!verb_has_text(json_get(row, "visible_to"), ns->hidden_from.values[i]))
			return error_set(error, -ENOENT,
					 "%.300s is hidden from host %s already; check the NQN",
					 name_of(row).text, ns->hidden_from.values[i]);
	return 0;
}

static void plan_viewers(const char *method, const struct option_list *hosts, json_object *row,
			 json_object *calls)
{
	json_object *each =
		hosts->count ? verb_set_each(add_namespace_call(calls, method, row), "host") : NULL;

	for (unsigned i = 0; i < hosts->count; i++)
		json_append(each, json_object_new_string(hosts->values[i]));
}

/* What cannot be undone comes last, and of that first what may be refused. */
static int plan_set(struct verb *verb, json_object *calls, struct error *error)
{
	struct settings *settings = settings_of(verb);
	const struct ns_settings *ns = &settings->ns;

	if (find_named(settings, error) < 0)
		return error->code;
	for (size_t i = 0; i < json_count(settings->rows); i++) {
		json_object *row = json_at(settings->rows, i);

		if (check_access_change(ns, row, error) < 0)
			return error->code;
		ns_plan_limits(ns, json_object_get(json_get(row, "bdev")), calls);
		plan_viewers("nvmf_ns_add_host", &ns->shown_to, row, calls);
	}
	for (size_t i = 0; i < json_count(settings->rows); i++) {
		json_object *row = json_at(settings->rows, i);

		if (ns->ana_group)
			json_set_number(
				add_namespace_call(calls, "nvmf_subsystem_set_ns_ana_group", row),
				"anagrpid", ns->ana_group);
		plan_viewers("nvmf_ns_remove_host", &ns->hidden_from, row, calls);
	}
	return 0;
}

/* Then prints the namespaces as they have become. */
static int change_and_list(struct verb *verb, verb_plan_t *plan, struct error *error)
{
	struct settings *settings = settings_of(verb);

	if (verb_change(verb, plan, error) < 0 || verb_fetch(verb, error) < 0 ||
	    find_named(settings, error) < 0)
		return error->code;
	return verb_print_rows(verb, &ns_noun, json_object_get(settings->rows), error);
}

static int run_set(void *input, struct error *error)
{
	const struct ns_settings *ns = input;

	if (ns->given_limits || changes_access(ns))
		return change_and_list(input, plan_set, error);
	error_set(error, -EINVAL, "there is nothing to set; see `nvmfxd ns set --help`");
	return EXIT_USAGE;
}

static int plan_rescan(struct verb *verb, json_object *calls, struct error *error)
{
	struct settings *settings = settings_of(verb);

	if (find_named(settings, error) < 0)
		return error->code;

	json_object *row = json_at(settings->rows, 0);
	const struct bdev_kind *kind = kind_of(row);

	if (!kind || !kind->rescan_method)
		return error_set(
			error, -ENOTSUP,
			"%.300s is not a file or block device; for another size, remove it "
			"and add it again",
			name_of(row).text);
	json_set_text(save_new_call(calls, kind->rescan_method), "name",
		      json_get_text(row, "bdev"));
	return 0;
}

static int run_rescan(void *verb, struct error *error)
{
	return change_and_list(verb, plan_rescan, error);
}

static int run_list(void *verb, struct error *error)
{
	return verb_fetch(verb, error) ?: verb_print_rows(verb, &ns_noun, ns_get_rows(verb), error);
}

static const struct argp_option remove_options[] = {
	NS_ARGUMENT,
	VERB_SUBSYSTEM_OPTION,
	{"keep-open", NS_OPTION_KEEP_OPEN,
	 .doc = "keep its device, which `nvmfxd ns add " NS_BDEV_PREFIX "NAME` exports again"},
	VERB_FORCE_OPTION("even if hosts are using it"),
	CLIENT_OPTIONS,
	{0},
};

static const struct argp_option set_options[] = {
	NS_ARGUMENT,
	VERB_SUBSYSTEM_OPTION,
	CLIENT_OPTIONS,

	{.doc = "Access:"},
	{"show-to", NS_OPTION_SHOW_TO, "NQN...", .doc = "let this host see a masked namespace"},
	{"hide-from", NS_OPTION_HIDE_FROM, "NQN...", .doc = "take it from this host"},
	VERB_FORCE_OPTION("even if that host is using it"),
	{"ana-group", NS_OPTION_ANA_GROUP, "N", .doc = "move it to this ANA group"},

	NS_LIMIT_OPTIONS,
	{0},
};

static const struct argp_option rescan_options[] = {
	NS_ARGUMENT,
	VERB_SUBSYSTEM_OPTION,
	CLIENT_OPTIONS,
	{0},
};

static struct settings given;

static const struct command remove_command = {
	.name = "remove",
	.argp = {remove_options, ns_parse_option, "NS",
		 .doc = "Stop exporting a disk, and close it.\v"
			"Files and drives keep their data. A RAM disk's is lost."},
	.settings = &given,
	.run = run_remove,
};

static const struct command set_command = {
	.name = "set",
	.argp = {set_options, ns_parse_option, "NS",
		 .doc = "Change a namespace's rate limits, mask or ANA group.\v"
			"What is left out stays as it is."},
	.settings = &given,
	.run = run_set,
};

static const struct command rescan_command = {
	.name = "rescan",
	.argp = {rescan_options, ns_parse_option, "NS",
		 .doc = "Tell hosts the size that a file or block device has now."},
	.settings = &given,
	.run = run_rescan,
};

static const struct command list_command = {
	.name = "list",
	.argp = {verb_list_options, verb_parse_option,
		 .doc = "List the namespaces, and the bdevs that are not exported."},
	.settings = &given,
	.run = run_list,
};

const struct command ns_command = {
	.name = "ns",
	.argp = {client_options,
		 .doc = "Add, remove, change, move or list namespaces: the disks that hosts see."},
	.commands = (const struct command *const[]){&ns_add_command, &remove_command, &set_command,
						    &rescan_command, &ns_move_command,
						    &list_command, NULL},
};
