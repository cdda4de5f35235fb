/* SPDX-License-Identifier: BSD-3-Clause */
/* What the verbs print. */
#include "daemon/cli/verbs/verb.h"
#include "daemon/config/listeners.h"
#include "daemon/config/model.h"
#include "nvme/support/log.h"
#include "nvme/support/output.h"

#include <stdarg.h>
#include <string.h>

void verb_say(const struct verb *verb, const char *format, ...)
{
	char line[PATH_MAX + KIB], escaped[4 * sizeof(line)];
	va_list arguments;

	if (verb->client.json)
		return;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	log_escape(escaped, sizeof(escaped), line);
	puts(escaped);
}

json_object *verb_add_row(json_object *rows, json_object *subsystem, json_object *object)
{
	json_object *row = json_append(rows, json_object_new_object());

	json_set(row, "subsystem", json_object_get(json_get(subsystem, "name")));
	json_set(row, "subsystem_nqn", json_object_get(json_get(subsystem, "nqn")));
	model_for_each(key, value, object)
		json_set(row, key, json_object_get(value));
	return row;
}

json_object *verb_get_rows(const struct verb *verb, const struct noun *noun)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");
	json_object *rows = json_object_new_array();

	for (size_t i = 0; i < json_count(subsystems); i++)
		if (verb_concerns(verb, json_at(subsystems, i)))
			noun->add_rows(verb, json_at(subsystems, i), rows);
	return rows;
}

static bool needs_subsystem_column(const struct verb *verb, json_object *rows)
{
	return !verb->subsystem && (json_count(json_get(verb->exports, "subsystems")) > 2 ||
				    verb_find(rows, "subsystem_nqn", NVME_DISC_SUBSYS_NAME));
}

int verb_print_rows(const struct verb *verb, const struct noun *noun, json_object *rows,
		    struct error *error)
{
	if (verb->client.json) {
		output_print_json(rows);
	} else if (json_count(rows)) {
		bool skips_first = strcmp(noun->columns->key, "subsystem") == 0 &&
				   !needs_subsystem_column(verb, rows);

		for (size_t i = 0; noun->add_cells && i < json_count(rows); i++)
			noun->add_cells(json_at(rows, i));
		table_write(stdout, "", noun->columns + skips_first, rows);
	} else {
		printf("no %s\n", noun->plural);
	}
	json_object_put(rows);
	return output_flush("the output", error);
}

int verb_finish(const struct verb *verb, const struct noun *noun, const char *key, const char *text,
		struct error *error)
{
	if (!verb->client.json)
		return output_flush("the output", error);

	json_object *all = verb_get_rows(verb, noun), *rows = json_object_new_array();

	if (verb_find(all, key, text))
		json_append(rows, json_object_get(verb_find(all, key, text)));
	json_object_put(all);
	return verb_print_rows(verb, noun, rows, error);
}

static size_t count_hosts_with(json_object *subsystem, const char *key)
{
	json_object *hosts = json_get(subsystem, "hosts");
	size_t count = 0;

	for (size_t i = 0; i < json_count(hosts); i++)
		count += json_get(json_at(hosts, i), key) != NULL;
	return count;
}

void verb_set_connect_commands(json_object *row, json_object *subsystem, const char *only_address)
{
	json_object *listeners = json_get(subsystem, "listeners");
	size_t with_tls_key = count_hosts_with(subsystem, "psk");
	struct host_commands commands = {
		.lines = json_set(row, "connect", json_object_new_array()),
		.nqn = json_get_text(subsystem, "nqn"),
		.has_tls_hosts = with_tls_key,
		.has_plain_hosts = json_get_flag(subsystem, "allow_any_host") ||
				   json_get(subsystem, "first_address") ||
				   with_tls_key < json_count(json_get(subsystem, "hosts")),
	};

	for (size_t i = 0; i < json_count(listeners); i++) {
		json_object *listener = json_at(listeners, i);
		const char *text = json_get_text(listener, "address");
		struct target_address address;
		struct error ignored;

		if ((only_address && strcmp(text, only_address) != 0) ||
		    json_get_flag(listener, "pending") ||
		    listener_parse(text, &address, &ignored) < 0)
			continue;
		host_commands_add(&commands, address,
				  listener_tls_named(json_get_text(listener, "tls")));
	}
}

static void say_who_may_connect(const struct verb *verb)
{
	json_object *hosts = json_get(verb->subsystem, "hosts");

	if (json_get_flag(verb->subsystem, "allow_any_host"))
		verb_say(verb, "note: any host that reaches the subsystem may use it");
	else if (json_get(verb->subsystem, "first_address"))
		verb_say(verb, "note: any host at the first address that connects may use the "
			       "subsystem, until `nvmfxd host remove --any`");
	else if (!json_count(hosts))
		verb_say(verb, "next: allow a host, with `nvmfxd host add NQN`");
	if (count_hosts_with(verb->subsystem, "psk"))
		verb_say(verb, HOST_TLS_NOTE);
	else if (verb_find(json_get(verb->subsystem, "listeners"), "tls",
			   listener_tls_names[LISTENER_TLS_REQUIRED]))
		verb_say(verb,
			 "next: give a host its key, with `nvmfxd host set NQN --tls-key FILE`");
	if (count_hosts_with(verb->subsystem, "dhchap_key"))
		verb_say(verb, "note: a host that has a key adds --dhchap-secret and that key");
}

void verb_say_how_to_connect(const struct verb *verb, const char *only_address)
{
	if (subsystem_is_discovery(verb->subsystem))
		return;

	json_object *holder = json_object_new_object();

	verb_set_connect_commands(holder, verb->subsystem, only_address);

	json_object *commands = json_get(holder, "connect");

	if (json_count(commands))
		verb_say(verb, "connect with:");
	for (size_t i = 0; i < json_count(commands); i++)
		verb_say(verb, "  %s", json_object_get_string(json_at(commands, i)));
	json_object_put(holder);
	if (!json_count(json_get(verb->subsystem, "namespaces")))
		verb_say(verb, "next: export a disk, with `nvmfxd ns add SPEC`");
	say_who_may_connect(verb);
	if (!json_count(json_get(verb->subsystem, "listeners")))
		verb_say(verb, "next: listen for hosts, with `nvmfxd listen add ADDR`");
	if (json_get(verb->subsystem, "forced_ana_state"))
		verb_say(verb, "note: hosts cannot use it here, as it is being moved or has been; "
			       "see `nvmfxd status`");
	if (json_get_flag(verb->exports, "drained") && json_get_flag(verb->subsystem, "ana"))
		verb_say(verb, "note: hosts cannot use this daemon until `nvmfxd drain --undo`");
}
