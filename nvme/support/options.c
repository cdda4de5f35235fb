/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/options.h"

#include <arpa/inet.h>
#include <assert.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define OPTION_VERSION OPTION_FIRST_KEY
#define DIGITS "0123456789"
#define REMOTE_CONTROL                                                                             \
	"to control a daemon over the network, use ssh or SPDK's HTTP proxy (see "                 \
	"guides/remote-control.md in the manual)"
#define ADVICE_SOCKET "name the control socket with --rpc-socket PATH"
#define ADVICE_CORES "list the cores with `nvmfxd start --cores`, as in --cores 0,2,4-7"
#define ADVICE_FILE_NAME "name the file with `nvmfxd start --config FILE`"
#define ADVICE_MEMORY "nvmfxd sizes its memory itself, and needs no huge pages; leave this out"

struct parse {
	const struct argp *argp;
	void *settings;
	struct error *error;
	bool is_strict; /* repeated options and missing values are refused */
	uint64_t given; /* a bit for each entry of argp->options */
};

int option_list_add(struct option_list *list, const char *value, unsigned limit,
		    struct error *error)
{
	if (list->count == limit)
		return error_set(error, -E2BIG, "given too often; the limit is %u", limit);
	list->values[list->count++] = value;
	return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): argp gives the type. */
static error_t parse_standard_option(int key, char *value, struct argp_state *state)
{
	(void)value;
	if (key == 'h')
		argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
	else if (key == OPTION_VERSION)
		printf("%.*s " NVMFX_VERSION "\n", (int)strcspn(state->name, " "), state->name);
	else
		return ARGP_ERR_UNKNOWN;
	exit(EXIT_SUCCESS);
}

static const struct argp standard_argp = {
	.options =
		(const struct argp_option[]){
			{"help", 'h', .doc = "print this help", .group = -1},
			{"version", OPTION_VERSION, .doc = "print the version"},
			{0},
		},
	.parser = parse_standard_option,
};

/*
 * What users of SPDK's nvmf_tgt and rpc.py type from habit. The first row that matches holds.
 * getopt quotes an option's letter, or its whole word.
 */
static const struct {
	const char *command, *complaint; /* patterns of fnmatch() */
	const char *advice;
} spdk_habits[] = {
	{"nvmfxd start", "*-- 's'*", ADVICE_MEMORY},
	{"nvmfxd start", "*-- 'p'*", "the control thread has no core of its own; leave this out"},
	{"nvmfxd start", "*'--json[=']*", ADVICE_FILE_NAME},
	{"nvmfxd", "*'--json[=']*", "put --json after the command; or " ADVICE_FILE_NAME},
	{"nvmfxd*", "*-- 'c'*", ADVICE_FILE_NAME},
	{"nvmfxd*", "*-- 'm'*", ADVICE_CORES},
	{"nvmfxd*", "*'--cpumask[=']*", ADVICE_CORES},
	{"nvmfxd*", "*'--lcores[=']*", ADVICE_CORES},
	{"nvmfxd*", "*'--mem-size[=']*", ADVICE_MEMORY},
	{"nvmfxd*", "*'--no-huge'*", ADVICE_MEMORY},
	{"nvmfxd*", "*'--wait-for-rpc'*",
	 "`nvmfxd start --empty` waits for RPC to make everything"},
	{"nvmfxd*", "*-- '[rs]'*", ADVICE_SOCKET},
	{"steerctl*", "*-- '[rs]'*", ADVICE_SOCKET},
	{"nvmfxd*", "*-- 'p'*", "the control socket has no port; " REMOTE_CONTROL},
	{"steerctl*", "*-- 'p'*", "the control socket has no port; " REMOTE_CONTROL},
};

static const char *find_advice(const char *command, const char *complaint)
{
	for (size_t i = 0; i < ARRAY_SIZE(spdk_habits); i++)
		if (fnmatch(spdk_habits[i].command, command, 0) == 0 &&
		    fnmatch(spdk_habits[i].complaint, complaint, 0) == 0)
			return spdk_habits[i].advice;
	return NULL;
}

/* HOST:PORT, a port, or an IP address. */
static bool looks_like_address(const char *text)
{
	const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text;
	struct in6_addr address;

	if (strchr(text, '/'))
		return false;
	return (*port && !port[strspn(port, DIGITS)]) || strcmp(text, "localhost") == 0 ||
	       fnmatch("\\[*:*]", text, 0) == 0 || inet_pton(AF_INET, text, &address) == 1 ||
	       inet_pton(AF_INET6, text, &address) == 1;
}

static int check_socket_path(const char *path, struct error *error)
{
	if (strncmp(path, "unix:", strlen("unix:")) == 0)
		return error_set(error, -EINVAL,
				 "--rpc-socket takes a plain path; leave \"unix:\" out");
	if (strstr(path, "://"))
		return error_set(error, -EINVAL,
				 "--rpc-socket takes the path of a Unix socket, not a URL; %s",
				 REMOTE_CONTROL);
	if (looks_like_address(path))
		return error_set(
			error, -EINVAL,
			"--rpc-socket takes the path of a Unix socket, and \"%.100s\" is a "
			"network address or port; %s; for a file of that name, put ./ first",
			path, REMOTE_CONTROL);
	return 0;
}

static const struct argp_option *find_option(const struct argp_option *option, int key)
{
	for (; key != ARGP_KEY_ARG && option && (option->name || option->doc); option++)
		if (option->key == key)
			return option;
	return NULL;
}

/* argp would let the last of two values win, and take --read-only for the value of --nqn. */
static int check_option(struct parse *parse, const struct argp_option *option, const char *value,
			const struct argp_state *state)
{
	size_t index = option - parse->argp->options;
	bool is_own_word = value == state->argv[state->next - 1];

	assert(index < 8 * sizeof(parse->given));
	if (parse->given >> index & 1 && !(option->arg && strstr(option->arg, "...")))
		return error_set(parse->error, -EINVAL, "--%s is given twice; give it once",
				 option->name);
	parse->given |= 1ULL << index;
	if (value && (!*value || (is_own_word && strncmp(value, "--", 2) == 0)))
		return error_set(parse->error, -EINVAL, "--%s needs a value; write --%s %s",
				 option->name, option->name, option->arg);
	if (value && strcmp(option->name, "rpc-socket") == 0)
		return check_socket_path(value, parse->error);
	return 0;
}

static error_t parse_key(int key, char *value, struct argp_state *state)
{
	struct parse *parse = state->input;
	const struct argp_option *option = find_option(parse->argp->options, key);
	const char *arguments = parse->argp->args_doc;

	state->err_stream = NULL; /* argp then returns its errors, rather than exiting */
	state->input = parse->settings;
	state->hook = parse->error;
	if (option && parse->is_strict && check_option(parse, option, value, state) < 0)
		return parse->error->code;

	error_t result = parse->argp->parser(key, value, state);

	if (result < 0 && option)
		return key < OPTION_FIRST_KEY ? error_prefix(parse->error, "-%c", key)
					      : error_prefix(parse->error, "--%s", option->name);
	if (result == ARGP_ERR_UNKNOWN && key == ARGP_KEY_ARG)
		return error_set(parse->error, -EINVAL,
				 "unexpected argument \"%s\"; see `%s --help`", value, state->name);
	if (parse->is_strict && key == ARGP_KEY_NO_ARGS && arguments && *arguments != '[')
		return error_set(parse->error, -EINVAL, "%.*s is missing; see `%s --help`",
				 (int)strcspn(arguments, " "), arguments, state->name);
	return result;
}

/* getopt, under argp, writes "NAME: complaint\n" to stderr, which glibc lets us replace. */
static int run_argp(struct parse *parse, const char *name, int argc, char **argv)
{
	char complaint[sizeof(parse->error->text)] = "";
	FILE *real_stderr = stderr, *capture = fmemopen(complaint, sizeof(complaint) - 1, "w");
	struct argp argp = *parse->argp;

	if (!capture)
		return error_set(parse->error, -ENOMEM, "out of memory");
	argp.parser = parse_key;
	argp.children = (const struct argp_child[]){{.argp = &standard_argp}, {0}};
	argv[0] = (char *)name;
	stderr = capture;

	error_t result = argp_parse(&argp, argc, argv, ARGP_IN_ORDER | ARGP_NO_HELP, NULL, parse);

	stderr = real_stderr;
	fclose(capture);
	if (result <= 0)
		return result;
	if (!*complaint)
		return error_set(parse->error, -result, "%s", strerror(result));

	const char *cause = complaint + strlen(name) + strlen(": ");
	const char *advice = find_advice(name, cause);

	if (advice)
		return error_set(parse->error, -EINVAL, "%.*s; %s", (int)strlen(cause) - 1, cause,
				 advice);
	return error_set(parse->error, -EINVAL, "%.*s; see `%s --help`", (int)strlen(cause) - 1,
			 cause, name);
}

int options_parse(const struct argp *argp, const char *name, int argc, char **argv, void *settings,
		  struct error *error)
{
	struct parse parse = {.argp = argp, .settings = settings, .error = error};

	return run_argp(&parse, name, argc, argv);
}

/* Stops at the first argument and stores its index. The command will read the options before it. */
/* NOLINTNEXTLINE(readability-non-const-parameter): argp gives the type. */
static error_t locate_command(int key, char *value, struct argp_state *state)
{
	(void)value;
	if (key == ARGP_KEY_NO_ARGS)
		return error_set(option_error(state), -EINVAL,
				 "a command is missing; see `%s --help`", state->name);
	if (key == ARGP_KEY_ARG) {
		*(int *)state->input = state->next - 1;
		state->next = state->argc;
	}
	return 0;
}

/* The group's `doc`, with a line for each command after its summary. */
static void describe_group(const struct command *group, char *doc, size_t size)
{
	int summary_length = (int)strcspn(group->argp.doc, "\v");
	size_t used = snprintf(doc, size, "%.*s\n", summary_length, group->argp.doc);

	for (const struct command *const *each = group->commands; *each; each++) {
		const char *summary = (*each)->argp.doc;

		used += snprintf(doc + used, size - used, "\n  %-11s%.*s", (*each)->name,
				 (int)strcspn(summary, "\v"), summary);
		assert(used < size);
	}
	snprintf(doc + used, size - used, "%s", group->argp.doc + summary_length);
}

/* Takes the name of one of the group's commands out of `argv`. NULL after an error. */
static const struct command *take_command(const struct command *group, const char *name, int argc,
					  char **argv, struct error *error)
{
	char doc[4 * KIB];
	const struct argp argp = {group->argp.options, locate_command, "COMMAND", .doc = doc};
	int index = 0;

	describe_group(group, doc, sizeof(doc));
	if (options_parse(&argp, name, argc, argv, &index, error) < 0)
		return NULL;
	for (const struct command *const *each = group->commands; *each; each++) {
		if (strcmp(argv[index], (*each)->name) != 0)
			continue;
		memmove(argv + index, argv + index + 1, (argc - index) * sizeof(*argv));
		return *each;
	}
	if (strchr(argv[index], '_'))
		error_set(error, -EINVAL,
			  "unknown command \"%s\"; call an RPC method with `steerctl rpc METHOD`",
			  argv[index]);
	else
		error_set(error, -EINVAL, "unknown command \"%s\"; see `%s --help`", argv[index],
			  name);
	return NULL;
}

int program_run(const struct program *program, int argc, char **argv, struct error *error)
{
	static char name[64];
	char doc[KIB];
	const struct command all = {.argp = {program->options, .doc = doc},
				    .commands = program->commands};
	const struct command *command = &all;
	size_t used = snprintf(name, sizeof(name), "%s", program->name);

	/* A write beyond `ulimit -f` then fails with EFBIG, and is reported like any other. */
	signal(SIGXFSZ, SIG_IGN);
	*error = (struct error){0};
	snprintf(doc, sizeof(doc), "%s\v%s", program->summary, program->epilogue);
	do {
		command = take_command(command, name, argc--, argv, error);
		if (!command)
			return EXIT_USAGE;
		used += snprintf(name + used, sizeof(name) - used, " %s", command->name);
	} while (command->commands);

	struct parse parse = {&command->argp, command->settings, error, .is_strict = true};

	if (run_argp(&parse, name, argc, argv) < 0)
		return EXIT_USAGE;

	int result = command->run(command->settings, error);

	return result < 0 ? EXIT_FAILURE : result;
}
