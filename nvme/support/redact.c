/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/redact.h"

#include "nvmfx/util.h"

#include <ctype.h>
#include <string.h>

#define MAX_STARS 3

static const char *const prefixes[] = {"DHHC-1:", "NVMeTLSkey-"};

bool looks_like_key(const char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (strcasestr(text, prefixes[i]))
			return true;
	return false;
}

static void redact_rest_of_key(char *rest)
{
	char *end = rest;

	while (isalnum((uint8_t)*end) || (*end && strchr("+/=:", *end)))
		end++;

	size_t stars = MIN(end - rest, MAX_STARS);

	memset(rest, '*', stars);
	memmove(rest + stars, end, strlen(end) + 1);
}

void redact_keys(char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		for (char *at = text; (at = strcasestr(at, prefixes[i]));) {
			at += strlen(prefixes[i]);
			redact_rest_of_key(at);
		}
	}
}
