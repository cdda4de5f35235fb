/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd mirror`, and its verbs that leave the members as they are. */
#include "daemon/cli/mirror/verbs.h"

#include "daemon/cli/commands.h"
#include "daemon/cli/progress_meter.h"
#include "daemon/cli/report.h"
#include "daemon/cli/verbs/device.h"
#include "nvme/support/clock.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define FIRST_POLL_DELAY (10 * MILLISECOND)
#define MAX_POLL_DELAY (500 * MILLISECOND)

error_t mirror_verb_parse(int key, char *value, struct argp_state *state)
{
	struct mirror_settings *settings = state->input;
	struct error *error = option_error(state);

	if (key == MIRROR_OPTION_BLOCK_SIZE)
		return parse_size(value, &settings->block_size, error);
	if (key == ARGP_KEY_END && settings->words.count < settings->min_words)
		return error_set(error, -EINVAL, "an argument is missing; see `%s --help`",
				 state->name);
	if (key == ARGP_KEY_ARG && state->arg_num > 0 && state->arg_num <= settings->max_words)
		return *value ? option_list_add(&settings->words, value, settings->max_words, error)
			      : error_set(error, -EINVAL, "an argument is empty; see `%s --help`",
					  state->name);
	if (key == MIRROR_OPTION_SUPERBLOCK)
		settings->has_superblock = true;
	else if (key == MIRROR_OPTION_NO_WAIT)
		settings->returns_at_once = true;
	else if (key == MIRROR_OPTION_CANCEL)
		settings->cancels = true;
	else if (key == MIRROR_OPTION_REPAIR)
		settings->repairs = true;
	else if (key == MIRROR_OPTION_KEEP_OPEN)
		settings->keeps_open = true;
	else
		return verb_parse_with_argument(key, value, state);
	return 0;
}

json_object *mirror_verb_fetch(struct verb *verb, struct error *error)
{
	if (verb_fetch(verb, error) < 0)
		return NULL;

	json_object *row = verb_find(json_get(verb->exports, "mirrors"), "name", verb->argument);

	if (!row)
		error_set(error, -ENOENT,
			  "there is no mirror \"%.300s\"; `nvmfxd mirror list` shows them",
			  verb->argument);
	return row;
}

int mirror_verb_call(struct verb *verb, const char *method, json_object *params,
		     struct error *error)
{
	json_object *answer = NULL;
	int result = verb_call_patiently(verb, method, params, &answer, error);

	json_object_put(answer);
	if (result < 0)
		verb_name_force_option(error);
	return result;
}

json_object *mirror_verb_wait(struct verb *verb, const char *kind, struct error *error)
{
	struct progress_meter meter = {0};
	uint64_t delay = FIRST_POLL_DELAY;
	json_object *row;

	fflush(stdout);
	while ((row = mirror_verb_fetch(verb, error))) {
		json_object *work = json_get(row, "progress");
		bool can_go_on = json_get_number(row, "current_members") > 1 ||
				 strcmp(json_get_text(row, "state"), "rebuilding") == 0;

		if (!work || !can_go_on || (kind && strcmp(json_get_text(work, "kind"), kind) != 0))
			break;
		if (json_get_number(row, "unreadable")) {
			error_set(
				error, -EIO,
				"%s bytes of mirror %.300s can be read from no member; the rebuild "
				"goes on, and ends once a host has written them",
				json_get_text(row, "unreadable"), verb->argument);
			row = NULL;
			break;
		}
		progress_meter_show(&meter, json_get_text(work, "kind"),
				    json_get_number(work, "done"), json_get_number(work, "total"));
		usleep(delay / MICROSECOND);
		delay = MIN(delay + delay / 4, MAX_POLL_DELAY);
	}
	progress_meter_end(&meter);
	return row;
}

int mirror_verb_finish(struct verb *verb, struct error *error)
{
	json_object *row = mirror_verb_fetch(verb, error);

	if (!row)
		return error->code;

	json_object *rows = json_object_new_array();

	json_append(rows, json_object_get(row));
	if (verb->client.json)
		output_print_json(rows);
	else
		report_print_mirrors(rows, "");
	json_object_put(rows);
	return output_flush("the output", error);
}

static int run_list(void *input, struct error *error)
{
	struct verb *verb = input;

	if (verb->argument)
		return mirror_verb_finish(verb, error);
	if (verb_fetch(verb, error) < 0)
		return error->code;

	json_object *mirrors = json_get(verb->exports, "mirrors");

	if (verb->client.json)
		output_print_json(mirrors);
	else if (json_count(mirrors))
		report_print_mirrors(mirrors, "");
	else
		puts("no mirrors");
	return output_flush("the output", error);
}

static int run_wait(void *input, struct error *error)
{
	struct verb *verb = input;

	if (!mirror_verb_wait(verb, NULL, error) || mirror_verb_finish(verb, error) < 0)
		return error->code;

	json_object *row = verb_find(json_get(verb->exports, "mirrors"), "name", verb->argument);

	if (strcmp(json_get_text(row, "state"), "ok") == 0)
		return 0;
	return error_set(error, -EIO, "mirror %.300s is %s", verb->argument,
			 json_get_text(row, "state"));
}

static int report_scrub(struct verb *verb, struct error *error)
{
	json_object *row = mirror_verb_wait(verb, NULL, error), *scrub = json_get(row, "scrub");
	uint64_t differing = json_get_number(scrub, "differing_blocks");
	uint64_t repaired = json_get_number(scrub, "repaired_blocks");

	if (!row)
		return error->code;
	if (!json_get_flag(scrub, "completed"))
		return error_set(error, -ECANCELED,
				 "the scrub has stopped before its end, and mirror %.300s is %s",
				 verb->argument, json_get_text(row, "state"));
	if (!differing)
		verb_say(verb, "the members are equal");
	if (mirror_verb_finish(verb, error) < 0)
		return error->code;
	if (differing <= repaired)
		return 0;
	return error_set(error, -EIO,
			 "the members differ; replace the one that is wrong, or add --repair");
}

static int run_scrub(void *input, struct error *error)
{
	struct mirror_settings *settings = input;
	struct verb *verb = input;

	if (!mirror_verb_fetch(verb, error))
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "name", verb->argument);
	json_set_flag(params, "repair", settings->repairs);
	json_set_flag(params, "cancel", settings->cancels);
	if (mirror_verb_call(verb, "nvmfx_mirror_scrub", params, error) < 0)
		return error->code;
	if (settings->cancels || settings->returns_at_once)
		return mirror_verb_finish(verb, error);
	return report_scrub(verb, error);
}

static int set_limit(struct verb *verb, struct error *error)
{
	uint64_t rate;

	if (parse_size(verb->argument, &rate, error) < 0)
		return error->code;
	if (rate % MIB || rate / MIB > UINT32_MAX)
		return error_set(error, -EINVAL,
				 "the rate must be a whole number of MiB, as in 200M, or 0 for no "
				 "limit");

	json_object *params = json_object_new_object();

	json_set_number(params, "process_max_bandwidth_mb_sec", rate / MIB);
	return mirror_verb_call(verb, "bdev_raid_set_options", params, error);
}

static int run_limit(void *input, struct error *error)
{
	struct verb *verb = input;
	char size[SIZE_TEXT_SIZE];

	if ((verb->argument && set_limit(verb, error) < 0) || verb_fetch(verb, error) < 0)
		return error->code;

	uint64_t rate = json_get_number(verb->exports, "mirror_max_rate");

	if (verb->client.json)
		printf("{\"max_rate\": %" PRIu64 "}\n", rate);
	else if (rate)
		printf("each rebuild and scrub is limited to %s/s\n", format_size(rate, size));
	else
		puts("rebuilds and scrubs have no limit, but yield to hosts");
	return output_flush("the output", error);
}

static const struct command list_command = {
	.name = "list",
	.argp = {client_options, mirror_verb_parse, "[MIRROR]",
		 .doc = "List the mirrors, and the state of each member."},
	.settings = &(struct mirror_settings){},
	.run = run_list,
};

static const struct command wait_command = {
	.name = "wait",
	.argp = {client_options, mirror_verb_parse, "MIRROR",
		 .doc = "Show the progress of a rebuild or scrub, until it ends.\v"
			"It fails unless all members are current then."},
	.settings = &(struct mirror_settings){},
	.run = run_wait,
};

static const struct command scrub_command = {
	.name = "scrub",
	.argp = {(const struct argp_option[]){
			 {"repair", MIRROR_OPTION_REPAIR,
			  .doc = "make blocks that differ as most members have them, or else the "
				 "first"},
			 {"cancel", MIRROR_OPTION_CANCEL, .doc = "stop the scrub that is running"},
			 MIRROR_NO_WAIT_OPTION,
			 CLIENT_OPTIONS,
			 {0},
		 },
		 mirror_verb_parse, "MIRROR", .doc = "Read and compare all members."},
	.settings = &(struct mirror_settings){},
	.run = run_scrub,
};

static const struct command limit_command = {
	.name = "limit",
	.argp = {client_options, mirror_verb_parse, "[SIZE]",
		 .doc = "Set or show how much each rebuild or scrub may do in a second.\v"
			"As in 200M. With 0, the default, they only yield to hosts."},
	.settings = &(struct mirror_settings){},
	.run = run_limit,
};

const struct command mirror_command = {
	.name = "mirror",
	.argp = {client_options,
		 .doc = "Keep a disk on several drives, and replace one that fails."},
	.commands = (const struct command *const[]){&mirror_create_command, &list_command,
						    &mirror_replace_command, &mirror_add_command,
						    &mirror_remove_command, &scrub_command,
						    &wait_command, &limit_command,
						    &mirror_start_command, &mirror_forget_command,
						    &mirror_delete_command, NULL},
};
