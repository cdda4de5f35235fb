/* SPDX-License-Identifier: BSD-3-Clause */
/* libFuzzer's entry points, and its input as a series of choices. Past its end every byte is 0. */
#pragma once

#include "nvmfx/util.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* NOLINTBEGIN(readability-identifier-naming) */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
/* NOLINTEND(readability-identifier-naming) */

/* Call it first for every input: it also makes cmocka's assertions speak and abort. */
void input_begin(const uint8_t *data, size_t size);
bool input_has_more(void);

/* A number below `bound`, from as few bytes as that takes. */
uint32_t pick(uint64_t bound);

/* False for a byte of 0, so that what is unusual belongs under it. */
static inline bool one_in(unsigned count)
{
	return pick(count) == count - 1;
}

#define PICK_OF(...)                                                                               \
	((const uint64_t[]){__VA_ARGS__}[pick(ARRAY_SIZE(((uint64_t[]){__VA_ARGS__})))])

/* Changes one of the bytes. */
void twist(void *bytes, size_t size);

struct step {
	void (*take)(void);
	unsigned weight;
};

void take_a_step(const struct step *steps, size_t count);
