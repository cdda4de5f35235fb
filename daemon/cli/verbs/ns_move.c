/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd ns move`. The daemon does the work, so it goes on if this command ends. */
#include "daemon/cli/progress_meter.h"
#include "daemon/cli/verbs/device.h"
#include "daemon/cli/verbs/ns.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define POLL_INTERVAL_US 20000
#define VOLUME_PREFIX "volume:"

struct settings {
	struct verb verb;
	const char *spec, *store;
	uint64_t max_rate;
	bool has_max_rate, cancels, does_not_wait, keeps_open;
	bool allows_plain_text, allows_ram, allows_torn_writes;

	json_object *row; /* the namespace's */
	struct verb_device destination;
	bool has_made_file, has_made_volume;
};

enum {
	OPTION_TO = VERB_FIRST_KEY,
	OPTION_STORE,
	OPTION_MAX_RATE,
	OPTION_CANCEL,
	OPTION_NO_WAIT,
	OPTION_KEEP_OPEN,
	OPTION_ALLOW_PLAIN_TEXT,
	OPTION_ALLOW_RAM,
	OPTION_ALLOW_TORN_WRITES,
};

static int check_options(const struct settings *settings, struct error *error)
{
	bool starts = settings->spec || settings->store;

	if (settings->spec && settings->store)
		return error_set(error, -EINVAL, "give either --to or --store");
	if (settings->cancels && (starts || settings->has_max_rate))
		return error_set(error, -EINVAL, "--cancel takes no destination and no rate");
	if (!starts && (settings->verb.force || settings->keeps_open || settings->allows_ram ||
			settings->allows_plain_text || settings->allows_torn_writes))
		return error_set(error, -EINVAL,
				 "--force, --keep-open and --allow-... go with --to or --store");
	return 0;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	switch (key) {
	case OPTION_TO:
		settings->spec = value;
		return *value ? 0 : error_set(option_error(state), -EINVAL, "the SPEC is empty");
	case OPTION_STORE:
		settings->store = value;
		return 0;
	case OPTION_MAX_RATE:
		settings->has_max_rate = true;
		return parse_size(value, &settings->max_rate, option_error(state));
	case OPTION_CANCEL:
		settings->cancels = true;
		return 0;
	case OPTION_NO_WAIT:
		settings->does_not_wait = true;
		return 0;
	case OPTION_KEEP_OPEN:
		settings->keeps_open = true;
		return 0;
	case OPTION_ALLOW_PLAIN_TEXT:
		settings->allows_plain_text = true;
		return 0;
	case OPTION_ALLOW_RAM:
		settings->allows_ram = true;
		return 0;
	case OPTION_ALLOW_TORN_WRITES:
		settings->allows_torn_writes = true;
		return 0;
	case ARGP_KEY_END:
		return check_options(settings, option_error(state));
	default:
		return verb_parse_with_argument(key, value, state);
	}
}

static int find_namespace(struct settings *settings, struct error *error)
{
	struct verb *verb = &settings->verb;
	json_object *rows = verb_fetch(verb, error) < 0 ? NULL : ns_find_named(verb, error);
	size_t count = json_count(rows);

	settings->row = json_object_get(json_at(rows, 0));
	json_object_put(rows);
	if (!count)
		return error->code;
	if (count > 1)
		return error_set(error, -EINVAL,
				 "%.300s has %zu namespaces; move one at a time, by its NSID",
				 verb->argument, count);
	if (!json_get(settings->row, "nsid"))
		return error_set(error, -EINVAL, "%.300s is not exported, so it is no namespace",
				 verb->argument);
	return 0;
}

static json_object *namespace_params(const struct settings *settings)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", json_get_text(settings->row, "subsystem_nqn"));
	json_set_number(params, "nsid", json_get_number(settings->row, "nsid"));
	return params;
}

static int call(struct settings *settings, const char *method, json_object *params,
		struct error *error)
{
	json_object *result = NULL;
	int status = verb_call_patiently(&settings->verb, method, params, &result, error);

	json_object_put(result);
	return status;
}

/* The destination. */

/* Root gives the file to the daemon's user, which could not open it otherwise. */
static int give_to_daemon(const struct settings *settings, int fd)
{
	struct ucred daemon;
	socklen_t size = sizeof(daemon);

	if (geteuid() != 0 ||
	    getsockopt(settings->verb.client.rpc.fd, SOL_SOCKET, SO_PEERCRED, &daemon, &size) < 0)
		return 0;
	return daemon.uid ? fchown(fd, daemon.uid, daemon.gid) : 0;
}

/* The file will be the only copy of the data, so its name must outlast a power cut. */
static int sync_folder_of(const char *path)
{
	const char *slash = strrchr(path, '/');
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);

	int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = fd < 0 ? -1 : fsync(fd);

	if (fd >= 0)
		close(fd);
	return result;
}

static int make_file_if_missing(struct settings *settings, struct error *error)
{
	const char *path = settings->spec;

	if (access(path, F_OK) == 0 || errno != ENOENT)
		return 0;
	/* A file there would be in RAM, and is surely a misspelt device. */
	if (strncmp(path, "/dev/", strlen("/dev/")) == 0)
		return error_set(error, -ENOENT, "%.300s: there is no such device", path);

	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), result = 0;

	settings->has_made_file = fd >= 0;
	if (fd < 0 || ftruncate(fd, (off_t)json_get_number(settings->row, "size")) < 0 ||
	    give_to_daemon(settings, fd) < 0 || fsync(fd) < 0 || sync_folder_of(path) < 0)
		result = error_set(error, -errno, "%.300s: cannot make it: %m", path);
	if (fd >= 0)
		close(fd);
	return result;
}

static int make_volume(struct settings *settings, const char *store_name, const char *name,
		       struct error *error)
{
	json_object *stores = json_get(settings->verb.exports, "stores"), *uuid = NULL;
	json_object *store =
		verb_find(stores, "name", store_name) ?: verb_find(stores, "uuid", store_name);

	if (!store)
		return error_set(
			error, -ENOENT,
			"there is no store \"%.200s\"; `nvmfxd volume store list` shows them",
			store_name);

	json_object *params = json_object_new_object();

	json_set_text(params, "uuid", json_get_text(store, "uuid"));
	json_set_text(params, "lvol_name", name);
	json_set_number(params, "size_in_mib",
			howmany(json_get_number(settings->row, "size"), MIB));
	json_set_flag(params, "thin_provision", true);
	if (verb_call_patiently(&settings->verb, "bdev_lvol_create", params, &uuid, error) < 0)
		return error->code;
	snprintf(settings->destination.name, sizeof(settings->destination.name), "%s",
		 json_object_get_string(uuid));
	json_object_put(uuid);
	settings->has_made_volume = true;
	return 0;
}

static bool has_volume(const struct settings *settings, const char *name)
{
	json_object *volumes = json_get(settings->verb.exports, "volumes");

	return verb_find(volumes, "name", name) || verb_find(volumes, "uuid", name);
}

/* It is named after the namespace, as in ns1-0f3a9c52. */
static int make_volume_in_store(struct settings *settings, struct error *error)
{
	char name[BDEV_ALIAS_SIZE], full_name[2 * BDEV_ALIAS_SIZE];
	int length = snprintf(name, sizeof(name), "ns%" PRIu64 "-%.8s",
			      json_get_number(settings->row, "nsid"),
			      json_get_text(settings->row, "uuid"));

	for (unsigned number = 2;; number++) {
		snprintf(full_name, sizeof(full_name), "%.120s/%s", settings->store, name);
		if (!has_volume(settings, full_name))
			return make_volume(settings, settings->store, name, error);
		snprintf(name + length, sizeof(name) - length, "-%u", number);
	}
}

static int get_destination(struct settings *settings, struct error *error)
{
	const char *spec = settings->spec;

	if (settings->store)
		return make_volume_in_store(settings, error);

	const struct bdev_kind *kind = bdev_kind_of_ns(spec);
	const char *argument = spec + strlen(kind->ns_prefix), *slash = strchr(argument, '/');
	const struct verb everywhere = {.exports = settings->verb.exports};
	json_object *rows = ns_find_rows(&everywhere, spec);
	bool is_to_be_opened = !json_count(rows) && !ns_names_open_bdev(spec);
	char store[BDEV_ALIAS_SIZE];

	json_object_put(rows);
	if (strcmp(kind->ns_prefix, VOLUME_PREFIX) == 0 && slash &&
	    !has_volume(settings, argument)) {
		snprintf(store, sizeof(store), "%.*s", (int)(slash - argument), argument);
		return make_volume(settings, store, slash + 1, error);
	}
	if (is_to_be_opened && kind->source_is_path && make_file_if_missing(settings, error) < 0)
		return error->code;

	/* A device that is not exported is in no subsystem. */
	settings->verb.subsystem = NULL;
	settings->verb.subsystem_name = NULL;
	return verb_get_device(&settings->verb, spec,
			       is_to_be_opened && !kind->controller
				       ? json_get_number(settings->row, "block_size")
				       : 0,
			       &settings->destination, error);
}

/* Another command may have begun a move to the file, which would then lose its name. */
static bool is_known_to_be_closed(struct settings *settings)
{
	struct error ignored;

	if (verb_fetch(&settings->verb, &ignored) < 0)
		return false;

	json_object *rows = ns_find_rows(&(const struct verb){.exports = settings->verb.exports},
					 settings->spec);
	bool is_closed = !json_count(rows);

	json_object_put(rows);
	return is_closed;
}

static int give_up_destination(struct settings *settings, const struct error *error)
{
	struct error ignored;

	verb_give_up_device(&settings->verb, &settings->destination, error);
	if (settings->has_made_file && is_known_to_be_closed(settings))
		unlink(settings->spec);
	if (settings->has_made_volume) {
		json_object *params = json_object_new_object();

		json_set_text(params, "name", settings->destination.name);
		call(settings, "bdev_lvol_delete", params, &ignored);
	}
	return error->code;
}

/* After a lost connection the move may have begun, so its destination is left alone. */
static bool was_refused(struct settings *settings)
{
	struct error ignored;

	return verb_fetch(&settings->verb, &ignored) == 0;
}

static int start(struct settings *settings, struct error *error)
{
	if (get_destination(settings, error) < 0)
		return give_up_destination(settings, error);

	json_object *params = namespace_params(settings);

	json_set_text(params, "bdev_name", settings->destination.name);
	json_set_number(params, "max_rate", settings->max_rate);
	json_set_flag(params, "nvmfx_force", settings->verb.force);
	json_set_flag(params, "allow_plain_text", settings->allows_plain_text);
	json_set_flag(params, "allow_ram", settings->allows_ram);
	json_set_flag(params, "allow_torn_writes", settings->allows_torn_writes);
	json_set_flag(params, "close_source", !settings->keeps_open);
	json_set_flag(params, "close_destination",
		      settings->destination.is_opened_here || settings->has_made_volume);
	if (call(settings, "nvmfx_ns_move_start", params, error) == 0)
		return 0;
	verb_name_option(error);
	return was_refused(settings) ? give_up_destination(settings, error) : error->code;
}

/* Watching. */

/* The namespace's latest move, or the one with this `id`. The caller puts it. */
static json_object *fetch_move(struct settings *settings, const char *id, struct error *error)
{
	json_object *all = NULL, *found = NULL;

	if (client_call(&settings->verb.client, "nvmfx_get_ns_moves", NULL, &all, error) < 0)
		return NULL;
	for (size_t i = 0; i < json_count(all); i++)
		if (strcmp(json_get_text(json_at(all, i), id ? "id" : "uuid"),
			   id ?: json_get_text(settings->row, "uuid")) == 0)
			found = json_at(all, i);
	json_object_get(found);
	json_object_put(all);
	if (!found)
		error_set(error, -ENOENT,
			  "namespace %s is not being moved; say where to, with --to or --store",
			  json_get_text(settings->row, "nsid"));
	return found;
}

static bool is_in(json_object *move, const char *state)
{
	return strcmp(json_get_text(move, "state"), state) == 0;
}

static const char *backend_of(json_object *move, const char *end)
{
	return json_get_text(json_get(move, end), "backend");
}

/* A destination that cannot be erased may stay so for good. */
static bool is_worth_waiting_for(json_object *move)
{
	return is_in(move, "waiting") || is_in(move, "copying") || is_in(move, "switching") ||
	       (is_in(move, "erasing") && !json_get(move, "delay"));
}

/* Takes `move`, and returns it as it has ended. */
static json_object *wait_for(struct settings *settings, json_object *move, struct error *error)
{
	struct progress_meter meter = {0};

	while (move && is_worth_waiting_for(move)) {
		progress_meter_show(&meter, json_get_text(move, "state"),
				    json_get_number(move, "done"), json_get_number(move, "total"));
		usleep(POLL_INTERVAL_US);

		json_object *next = fetch_move(settings, json_get_text(move, "id"), error);
		bool has_new_delay = json_get(next, "delay") && is_worth_waiting_for(next) &&
				     !json_get(move, "delay");

		if (has_new_delay || !is_in(next, json_get_text(move, "state"))) {
			progress_meter_end(&meter);
			meter = (struct progress_meter){0};
		}
		if (has_new_delay)
			verb_say(&settings->verb, "note: %s", json_get_text(next, "delay"));
		json_object_put(move);
		move = next;
	}
	progress_meter_end(&meter);
	if (!move)
		error_prefix(error,
			     "the daemon has the move, and `nvmfxd ns move %s` shows it, but",
			     json_get_text(settings->row, "nsid"));
	return move;
}

static void say_moved(const struct verb *verb, json_object *move)
{
	json_object *source = json_get(move, "source");

	verb_say(verb, "moved namespace %s of %s to %s", json_get_text(move, "nsid"),
		 json_get_text(move, "nqn"), backend_of(move, "destination"));
	if (json_get_flag(source, "closed") && (strcmp(backend_of(move, "source"), "ram") == 0 ||
						strcmp(backend_of(move, "source"), "null") == 0))
		return;
	verb_say(verb, "%s still has the data as it was, and is yours to erase or delete%s%s",
		 backend_of(move, "source"),
		 json_get_flag(source, "closed") ? "" : "; it stays open as " NS_BDEV_PREFIX,
		 json_get_flag(source, "closed") ? "" : json_get_text(source, "bdev"));
}

static void say_under_way(const struct verb *verb, json_object *move)
{
	char progress[PROGRESS_TEXT_SIZE];

	verb_say(verb, "move of namespace %s of %s to %s: %s, %s", json_get_text(move, "nsid"),
		 json_get_text(move, "nqn"), backend_of(move, "destination"),
		 json_get_text(move, "state"),
		 progress_format(json_get_number(move, "done"), json_get_number(move, "total"),
				 progress));
	if (json_get(move, "delay"))
		verb_say(verb, "note: %s", json_get_text(move, "delay"));
}

static int report(const struct settings *settings, json_object *move, struct error *error)
{
	const struct verb *verb = &settings->verb;
	bool is_unerased = is_in(move, "erasing") && json_get(move, "delay");

	if (verb->client.json)
		output_print_json(move);
	if (json_get(move, "failure") || is_unerased ||
	    (is_in(move, "cancelled") && !settings->cancels))
		return error_set(error, -EIO, "namespace %s stays on %.200s: %.300s%s%.200s",
				 json_get_text(move, "nsid"), backend_of(move, "source"),
				 json_get(move, "failure") ? json_get_text(move, "failure")
							   : "its move was cancelled",
				 is_unerased ? "; " : "", json_get_text(move, "delay"));
	if (is_in(move, "done"))
		say_moved(verb, move);
	else if (is_in(move, "cancelled"))
		verb_say(verb, "cancelled: namespace %s stays on %s, and %s has none of its data",
			 json_get_text(move, "nsid"), backend_of(move, "source"),
			 backend_of(move, "destination"));
	else
		say_under_way(verb, move);
	return output_flush("the output", error);
}

static int change(struct settings *settings, struct error *error)
{
	if (settings->spec || settings->store)
		return start(settings, error);
	if (settings->cancels)
		return call(settings, "nvmfx_ns_move_cancel", namespace_params(settings), error);
	if (!settings->has_max_rate)
		return 0;

	json_object *params = namespace_params(settings);

	settings->does_not_wait = true;
	json_set_number(params, "max_rate", settings->max_rate);
	return call(settings, "nvmfx_ns_move_set_rate", params, error);
}

static int run_move(void *input, struct error *error)
{
	struct settings *settings = input;

	if (find_namespace(settings, error) < 0 || change(settings, error) < 0)
		return error->code;

	json_object *move = fetch_move(settings, NULL, error);

	if (move && !settings->does_not_wait)
		move = wait_for(settings, move, error);

	int result = move ? report(settings, move, error) : error->code;

	json_object_put(move);
	return result;
}

static const struct argp_option options[] = {
	NS_ARGUMENT,
	VERB_SUBSYSTEM_OPTION,
	{"to", OPTION_TO, "SPEC",
	 .doc = "where it goes, as for `nvmfxd ns add`; a missing file or volume is made"},
	{"store", OPTION_STORE, "STORE", .doc = "move it to a new volume in this store"},
	{"max-rate", OPTION_MAX_RATE, "SIZE",
	 .doc = "bytes to copy in a second, as in 200M; 0 is no limit. Alone, it changes the rate"},
	{"cancel", OPTION_CANCEL, .doc = "leave it where it is, and erase what was copied"},
	{"no-wait", OPTION_NO_WAIT, .doc = "return at once, while the daemon goes on"},
	{"keep-open", OPTION_KEEP_OPEN, .doc = "do not close the device that it leaves"},
	CLIENT_OPTIONS,

	{.doc = "What is refused unless it is asked for:"},
	VERB_FORCE_OPTION("overwrite the data that the destination holds"),
	{"allow-plain-text", OPTION_ALLOW_PLAIN_TEXT,
	 .doc = "move encrypted data to a device that is not"},
	{"allow-ram", OPTION_ALLOW_RAM,
	 .doc = "move it to a RAM disk, which is lost when the daemon stops"},
	{"allow-torn-writes", OPTION_ALLOW_TORN_WRITES,
	 .doc = "move it to a device with smaller physical blocks"},
	{0},
};

const struct command ns_move_command = {
	.name = "move",
	.argp = {options, parse_option, "NS",
		 .doc = "Move a namespace to other storage while its hosts work.\v"
			"It keeps its NSID, identifiers, size and reservations. Without a "
			"destination, this waits for the move that is under way. For example:\n"
			"  nvmfxd ns move 1 --to /srv/new.img --max-rate 200M"},
	.settings = &(struct settings){},
	.run = run_move,
};
