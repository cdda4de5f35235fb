/* SPDX-License-Identifier: BSD-3-Clause */
/* Numbers, sizes and core lists as people type them. The errors quote the text. */
#pragma once

#include "nvme/support/error.h"

#define SIZE_TEXT_SIZE 24

/* Decimal digits and nothing else. */
int parse_number(const char *text, uint64_t minimum, uint64_t maximum, uint64_t *number,
		 struct error *error);

/* Bytes, as in 4096, 4k, 256M, 1GiB or 2TB. Every suffix is a power of 1024. */
int parse_size(const char *text, uint64_t *bytes, struct error *error);

/* Writes a size such as "256 MiB" or "1.8 TiB", and returns `text`. */
const char *format_size(uint64_t bytes, char text[SIZE_TEXT_SIZE]);

/* The index of `text` in the NULL-ended `choices`, or a negative errno. */
int parse_choice(const char *text, const char *const *choices, struct error *error);

/* A list such as 0,2,4-7 of cores that this process may use. Returns how many, or -EINVAL. */
int parse_cores(const char *text, unsigned *cores, unsigned capacity, struct error *error);
