/* SPDX-License-Identifier: BSD-3-Clause */
/* The reader of reservation files. What it takes obeys the rules, and survives being written. */
#include "nvme/target/reservation/file.h"
#include "tests/fuzz/support/cell.h"
#include "tests/fuzz/support/json_mutator.h"

static void check_rules(const struct reservation_table *table)
{
	bool has_holder = false;

	assert_true(table->count <= RESERVATION_MAX_REGISTRANTS);
	for (unsigned i = 0; i < table->count; i++) {
		const struct registrant *registrant = &table->registrants[i];

		assert_ptr_equal(reservation_table_find(table, registrant_host(registrant)),
				 registrant);
		has_holder |= reservation_table_is_holder(table, registrant_host(registrant));
	}
	assert_int_equal(has_holder, table->type != RESERVATION_NONE);
	assert_true(!has_holder || reservation_type_is_valid(table->type));
}

static void check_file(const uint8_t *data, size_t size)
{
	struct reservation_file file = {.path = "/reservations"}, again = file;
	struct error error = {0};

	cell_write_file(file.path, data, size);
	if (reservation_file_read(&file, &error) < 0) {
		assert_non_null(strstr(error.text, file.path));
		return;
	}
	check_rules(&file.table);
	if (!file.table.persists)
		return;
	assert_int_equal(
		reservation_file_write(file.path, file.owner, &file.table, &file.table, &error), 0);
	assert_int_equal(reservation_file_read(&again, &error), 0);
	assert_true(reservation_table_equals(&file.table, &again.table));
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
