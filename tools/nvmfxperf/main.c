/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfxperf: loads NVMe targets and drives, measures them, and verifies their data. */
#include "nvme/support/options.h"
#include "nvme/support/output.h"
#include "tools/nvmfxperf/inspect.h"
#include "tools/nvmfxperf/report.h"

#include <stdlib.h>

static int complain(const struct error *error, int exit_status)
{
	return output_print_error("nvmfxperf", error, exit_status);
}

static int inspect(const struct options *options)
{
	struct error error;
	int failed = options->command == COMMAND_IDENTIFY ? inspect_identify(options, &error)
							  : inspect_discover(options, &error);

	return failed || output_flush("the result", &error) ? complain(&error, EXIT_FAILURE)
							    : EXIT_SUCCESS;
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
	if (session_close(&session, &error) && !result.stats.errors)
		result_add_error(&result, &error);
	report_print(options, &result);
	if (output_flush("the result", &error))
		result_add_error(&result, &error);
	result_free(&result);
	return result.stats.errors ? complain(&result.error, EXIT_FAILURE) : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static struct options options;
	struct error error;

	if (options_read(&options, argc, argv, &error))
		return complain(&error, EXIT_USAGE);
	return options.command == COMMAND_MEASURE ? measure(&options) : inspect(&options);
}
