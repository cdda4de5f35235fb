/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/parse.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIZE_PREFIXES "KMGTPE"

/* Moves `*text` past its leading digits. False if there are none, or too many. */
static bool take_number(const char **text, uint64_t *number)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	errno = 0;
	*number = strtoull(*text, &end, 10);
	*text = end;
	return errno == 0;
}

int parse_number(const char *text, uint64_t minimum, uint64_t maximum, uint64_t *number,
		 struct error *error)
{
	const char *rest = text;

	if (!take_number(&rest, number) || *rest || *number < minimum || *number > maximum)
		return error_set(error, -EINVAL,
				 "\"%s\" is not a whole number from %" PRIu64 " to %" PRIu64, text,
				 minimum, maximum);
	return 0;
}

/* The power of two that a suffix stands for, or -1. */
static int suffix_shift(const char *suffix)
{
	if (!*suffix || strcasecmp(suffix, "B") == 0)
		return 0;

	const char *prefix = strchr(SIZE_PREFIXES, toupper((unsigned char)*suffix));
	const char *unit = suffix + 1;

	if (!prefix || (*unit && strcasecmp(unit, "B") != 0 && strcasecmp(unit, "iB") != 0))
		return -1;
	return 10 * (int)(strlen(SIZE_PREFIXES) - strlen(prefix) + 1);
}

int parse_size(const char *text, uint64_t *bytes, struct error *error)
{
	const char *suffix = text;
	uint64_t count;
	int shift = take_number(&suffix, &count) ? suffix_shift(suffix) : -1;

	if (shift < 0)
		return error_set(error, -EINVAL,
				 "\"%s\" is not a size; write a whole number and a unit, as in "
				 "4096, 64K, 256M or 2G",
				 text);
	if (count > UINT64_MAX >> shift)
		return error_set(error, -ERANGE, "\"%s\" is too large; sizes end below 16E", text);
	*bytes = count << shift;
	return 0;
}

const char *format_size(uint64_t bytes, char text[SIZE_TEXT_SIZE])
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	uint64_t scale = 1;
	unsigned unit = 0;

	for (; bytes / scale >= KIB; unit++)
		scale *= KIB;
	snprintf(text, SIZE_TEXT_SIZE, "%.*f %s", bytes % scale ? 1 : 0,
		 (double)bytes / (double)scale, units[unit]);
	return text;
}

int parse_choice(const char *text, const char *const *choices, struct error *error)
{
	char known[256] = "";

	for (int i = 0; choices[i]; i++) {
		size_t used = strlen(known);

		if (strcmp(text, choices[i]) == 0)
			return i;
		snprintf(known + used, sizeof(known) - used, "%s%s", i ? ", " : "", choices[i]);
	}
	return error_set(error, -EINVAL, "\"%s\" is not one of %s", text, known);
}

static void format_cores(const cpu_set_t *set, char *text, size_t size)
{
	*text = '\0';
	for (int first = 0; first < CPU_SETSIZE; first++) {
		size_t used = strlen(text);
		int last = first;

		if (!CPU_ISSET(first, set))
			continue;
		while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, set))
			last++;
		if (last == first)
			snprintf(text + used, size - used, "%s%d", used ? "," : "", first);
		else
			snprintf(text + used, size - used, "%s%d-%d", used ? "," : "", first, last);
		first = last;
	}
}

/* Moves `*text` past N or N-M, which a comma or the end must follow. */
static bool take_range(const char **text, uint64_t *first, uint64_t *last)
{
	if (!take_number(text, first))
		return false;
	*last = *first;
	if (**text == '-') {
		++*text;
		if (!take_number(text, last))
			return false;
	}
	return *first <= *last && (**text == ',' || !**text);
}

int parse_cores(const char *text, unsigned *cores, unsigned capacity, struct error *error)
{
	cpu_set_t allowed, chosen;
	char allowed_text[256];
	const char *rest = text;
	unsigned count = 0;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return error_set(error, -errno, "cannot read the affinity mask: %m");
	format_cores(&allowed, allowed_text, sizeof(allowed_text));
	CPU_ZERO(&chosen);
	do {
		uint64_t core, last;

		if (!take_range(&rest, &core, &last))
			return error_set(error, -EINVAL,
					 "\"%s\" is not a list of cores; write it as in 0,2,4-7",
					 text);
		for (; core <= last; core++) {
			if (core >= CPU_SETSIZE || !CPU_ISSET(core, &allowed))
				return error_set(error, -EINVAL,
						 "core %" PRIu64 " is absent or outside this "
						 "process's affinity mask; choose from %s",
						 core, allowed_text);
			if (CPU_ISSET(core, &chosen))
				return error_set(error, -EINVAL,
						 "core %" PRIu64 " is listed twice; list it once",
						 core);
			if (count == capacity)
				return error_set(error, -EINVAL, "too many cores; list at most %u",
						 capacity);
			CPU_SET(core, &chosen);
			cores[count++] = core;
		}
	} while (*rest++ == ',');
	return (int)count;
}
