/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/kinds.h"

#include "nvme/bdev/volume/volume.h"

#include <stdio.h>
#include <string.h>

/* One row for each kind. Of those that share a method, the one without `accepts` comes last. */
#define KINDS(ROW)                                                                                 \
	ROW(bdev_ram_kind)                                                                         \
	ROW(bdev_null_kind)                                                                        \
	ROW(bdev_aio_kind)                                                                         \
	ROW(bdev_uring_kind)                                                                       \
	ROW(bdev_split_kind)                                                                       \
	ROW(bdev_mirror_kind)                                                                      \
	ROW(bdev_raid_kind)                                                                        \
	ROW(bdev_crypto_kind)                                                                      \
	ROW(bdev_remote_kind)                                                                      \
	ROW(bdev_pci_kind)

#define DECLARE(kind) extern const struct bdev_kind kind;
#define ADDRESS_OF(kind) &(kind),

KINDS(DECLARE)

const struct bdev_kind *const bdev_kinds[] = {KINDS(ADDRESS_OF) NULL};

static_assert(ARRAY_SIZE(bdev_kinds) - 1 <= BDEV_MAX_KINDS, "raise BDEV_MAX_KINDS");

static bool accepts(const struct bdev_kind *kind, const json_object *params)
{
	return !kind->accepts || kind->accepts(params);
}

static bool has_method(const struct bdev_kind *kind, const char *method)
{
	const char *const methods[] = {kind->create_method, kind->delete_method,
				       kind->resize_method, kind->rescan_method};

	for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
		if (methods[i] && strcmp(methods[i], method) == 0)
			return true;
	}
	return false;
}

const struct bdev_kind *bdev_kind_of_method(const char *method, const json_object *params)
{
	for (size_t i = 0; bdev_kinds[i]; i++) {
		if (has_method(bdev_kinds[i], method) && accepts(bdev_kinds[i], params))
			return bdev_kinds[i];
	}
	return NULL;
}

const struct bdev_kind *bdev_kind_created_by(const char *method, const json_object *params)
{
	const struct bdev_kind *kind = bdev_kind_of_method(method, params);

	return kind && strcmp(kind->create_method, method) == 0 ? kind : NULL;
}

const struct bdev_kind *bdev_kind_of_source(const json_object *params)
{
	for (size_t i = 0; bdev_kinds[i]; i++) {
		const struct bdev_kind *kind = bdev_kinds[i];

		if (kind->source_param && json_get(params, kind->source_param) &&
		    accepts(kind, params))
			return kind;
	}
	return NULL;
}

const struct bdev_kind *bdev_kind_of_ns(const char *spec)
{
	const struct bdev_kind *found = NULL;

	/* No method creates a volume from its parameters, so that kind has no row. */
	if (strncmp(spec, bdev_volume_kind.ns_prefix, strlen(bdev_volume_kind.ns_prefix)) == 0)
		return &bdev_volume_kind;
	for (size_t i = 0; bdev_kinds[i]; i++) {
		const char *prefix = bdev_kinds[i]->ns_prefix;

		if (prefix && strncmp(spec, prefix, strlen(prefix)) == 0 &&
		    (!found || strlen(prefix) > strlen(found->ns_prefix)))
			found = bdev_kinds[i];
	}
	return found;
}

static void append(char text[BDEV_KINDS_TEXT_SIZE], const char *separator, const char *word)
{
	size_t used = strlen(text);

	snprintf(text + used, BDEV_KINDS_TEXT_SIZE - used, "%s%s", used ? separator : "", word);
}

const char *bdev_kinds_list_names(char text[BDEV_KINDS_TEXT_SIZE])
{
	text[0] = '\0';
	for (size_t i = 0; bdev_kinds[i]; i++) {
		/* A kind with `accepts` shares its name with a later one. */
		if (!bdev_kinds[i]->accepts)
			append(text, bdev_kinds[i + 1] ? ", " : " and ", bdev_kinds[i]->name);
	}
	return text;
}

const char *bdev_kinds_list_prefixes(char text[BDEV_KINDS_TEXT_SIZE])
{
	text[0] = '\0';
	for (size_t i = 0; bdev_kinds[i]; i++) {
		if (bdev_kinds[i]->ns_syntax) {
			append(text, ", ", bdev_kinds[i]->ns_prefix);
			append(text, "", bdev_kinds[i]->ns_syntax);
		}
	}
	append(text, ", ", bdev_volume_kind.ns_prefix);
	append(text, "", bdev_volume_kind.ns_syntax);
	return text;
}
