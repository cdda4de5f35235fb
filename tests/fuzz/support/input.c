/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/fuzz/support/input.h"

#include "nvme/support/log.h"

#include <stdlib.h>

static const uint8_t *next, *end;

void input_begin(const uint8_t *data, size_t size)
{
	setenv("CMOCKA_TEST_ABORT", "1", false);
	log_set_level(LOG_LEVEL_ERROR);
	next = data;
	end = data + size;
}

bool input_has_more(void)
{
	return next < end;
}

uint32_t pick(uint64_t bound)
{
	uint64_t value = 0;

	for (unsigned shift = 0; 1ULL << shift < bound && input_has_more(); shift += 8)
		value |= (uint64_t)*next++ << shift;
	return bound ? value % bound : 0;
}

void twist(void *bytes, size_t size)
{
	if (!size)
		return;

	uint8_t *byte = (uint8_t *)bytes + pick(size);

	*byte ^= 1 + pick(UINT8_MAX);
}

void take_a_step(const struct step *steps, size_t count)
{
	unsigned total = 0;

	for (size_t i = 0; i < count; i++)
		total += steps[i].weight;
	for (unsigned choice = pick(total); choice >= steps->weight; steps++)
		choice -= steps->weight;
	steps->take();
}
