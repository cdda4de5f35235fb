/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfxperf: loads an NVMe/TCP target, measures it, and verifies its data. */
#include "nvme/support/log.h"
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

static int measure(const struct options *options)
{
	static struct result result;
	struct session session;
	struct error error, ignored;

	if (session_open(&session, options, &error)) {
		complain(&error, EXIT_FAILURE);
		session_close(&session, &ignored);
		return EXIT_FAILURE;
	}
	run_session(&session, &result);
	if (session_close(&session, &error) && !result.tally.errors)
		result_add_error(&result, &error);
	report_print(options, &result);
	if (fflush(stdout)) {
		error_set(&error, -errno, "cannot write the result: %s", strerror(errno));
		result_add_error(&result, &error);
	}
	return result.tally.errors ? complain(&result.error, EXIT_FAILURE) : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static struct options options;
	struct error error;

	if (options_read(&options, argc, argv, &error))
		return complain(&error, EXIT_USAGE);
	if (options.wants_help)
		options_print_help();
	else if (options.wants_version)
		puts("nvmfxperf " NVMFX_VERSION);
	else
		return measure(&options);
	return EXIT_SUCCESS;
}
