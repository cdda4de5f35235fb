/* SPDX-License-Identifier: BSD-3-Clause */
/* The readers of our, SPDK's and nvmetcli's files, and the dry run. A refusal says why. */
#include "daemon/config/config.h"
#include "daemon/methods/methods.h"
#include "daemon/net/address.h"
#include "tests/fuzz/support/cell.h"
#include "tests/fuzz/support/json_mutator.h"

#define PATH "/config.json"

static int dry_run(struct config *config, bool replaces_listeners, struct error *error)
{
	static const struct server_options options = {.cores = {0, 1}, .core_count = 2};
	struct target_address address;
	json_object *exports = NULL;

	if (replaces_listeners && (address_parse(&address, "192.0.2.1", 4420, error) < 0 ||
				   config_replace_listeners(config, &address, 1, error) < 0))
		return error->code;

	int result = config_dry_run(config, &options, &exports, error);

	json_object_put(exports);
	return result;
}

static void check_file(const uint8_t *data, size_t size)
{
	struct error error = {0};

	cell_write_file(PATH, data, size);

	struct config *config = config_read(PATH, &error);

	if (!config || dry_run(config, size % 4 == 0, &error) < 0) {
		assert_true(error.code < 0);
		assert_true(strstr(error.text, PATH) || strstr(error.text, "--listen"));
	}
	config_free(config);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc, (void)argv;
	methods_register();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cell_run(check_file, data, size);
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
	return mutate_json(data, size, room, seed);
}
