/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfxperf: loads NVMe targets and drives, measures them, and verifies their data. */
#include "nvme/support/log.h"
#include "tools/nvmfxperf/inspect.h"
#include "tools/nvmfxperf/report.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXIT_USAGE 2

static int complain(const struct error *error, int exit_status)
{
	char text[2 * sizeof(error->text)];

	log_escape(text, sizeof(text), error->text);
	fprintf(stderr, "nvmfxperf: %s\n", text);
	return exit_status;
}

static int flush_output(struct error *error)
{
	if (fflush(stdout) || ferror(stdout))
		return error_set(error, -EIO, "cannot write the result: %s", strerror(errno));
	return 0;
}

static int inspect(const struct options *options)
{
	struct error error;
	int failed = options->command == COMMAND_IDENTIFY ? inspect_identify(options, &error)
							  : inspect_discover(options, &error);

	return failed || flush_output(&error) ? complain(&error, EXIT_FAILURE) : EXIT_SUCCESS;
}

static int measure(const struct options *options)
{
	static struct result result;
	struct session session;
	struct error error, ignored;

	if (session_open(&session, options, &error) || result_allocate(&result, &session, &error)) {
		complain(&error, EXIT_FAILURE);
		session_close(&session, &ignored);
		result_free(&result);
		return EXIT_FAILURE;
	}
	run_session(&session, &result);
	if (session_close(&session, &error) && !result.tally.errors)
		result_add_error(&result, &error);
	report_print(options, &result);
	if (flush_output(&error))
		result_add_error(&result, &error);
	result_free(&result);
	return result.tally.errors ? complain(&result.error, EXIT_FAILURE) : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static struct options options;
	struct error error;

	if (options_read(&options, argc, argv, &error))
		return complain(&error, EXIT_USAGE);
	if (options.wants_help)
		options_print_help(options.command);
	else if (options.wants_version)
		puts("nvmfxperf " NVMFX_VERSION);
	else if (options.command != COMMAND_MEASURE)
		return inspect(&options);
	else
		return measure(&options);
	return EXIT_SUCCESS;
}
