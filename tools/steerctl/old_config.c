/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/old_config.h"

#include <errno.h>
#include <fcntl.h>
#include <json-c/json_visit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_SIZE (64 * MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Ours and SPDK's have `subsystems`, and nvmetcli's have that or `ports`. Comments are allowed. */
static json_object *parse(const char *text, size_t length)
{
	if (strlen(text) != length)
		return NULL;
	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);

	json_object *document = json_tokener_parse(text);

	if (json_object_is_type(json_get(document, "subsystems") ?: json_get(document, "ports"),
				json_type_array))
		return document;
	json_object_put(document);
	return NULL;
}

static int read_text(struct old_config *old, FILE *file, size_t size, struct error *error)
{
	if (flock(fileno(file), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return error_set(error, -EBUSY,
				 "%s: in use: it is exported, or another program has locked it; "
				 "name another file",
				 old->name);
	if (size > MAX_SIZE)
		return 0;
	old->text = calloc(1, size + 1);
	if (!old->text)
		return error_set(error, -ENOMEM, "%s: out of memory", old->name);
	old->length = fread(old->text, 1, size, file);
	if (ferror(file))
		return error_set(error, -EIO, "%s: cannot read: %m; name another file", old->name);
	old->document = parse(old->text, old->length);
	return 0;
}

int old_config_read(struct old_config *old, const char *name, struct error *error)
{
	struct stat status;

	*old = (struct old_config){.name = name};
	/* Writing says what is wrong with anything but a regular file. */
	if (stat(name, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
		return 0;

	FILE *file = realpath(name, old->path) ? fopen(old->path, "re") : NULL;

	if (!file)
		return error_set(error, -errno,
				 "%s: cannot see what it holds: %m; nothing was changed, so run as "
				 "a user who may read it",
				 name);

	int result = read_text(old, file, status.st_size, error);

	fclose(file);
	return result;
}

void old_config_free(struct old_config *old)
{
	json_object_put(old->document);
	free(old->text);
}

/* The keys, in any of the three formats, whose values name what a host would miss. */
static bool names_something(const char *key)
{
	static const char *const keys[] = {"nqn",      "host", "bdev_name",
					   "filename", "path", "traddr"};

	for (size_t i = 0; key && i < ARRAY_SIZE(keys); i++) {
		if (strcmp(key, keys[i]) == 0)
			return true;
	}
	return false;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): json-c gives the type. */
static int collect_name(json_object *value, int flags, json_object *parent, const char *key,
			size_t *index, void *names)
{
	(void)flags, (void)parent, (void)index;
	if (names_something(key) && json_object_is_type(value, json_type_string))
		json_object_object_add(names, json_object_get_string(value), NULL);
	return JSON_C_VISIT_RETURN_CONTINUE;
}

static json_object *collect_names(json_object *document)
{
	json_object *names = json_object_new_object();

	json_c_visit(document, 0, collect_name, names);
	return names;
}

int old_config_check_covered(const struct old_config *old, json_object *config, struct error *error)
{
	json_object *before = collect_names(old->document), *after = collect_names(config);
	int result = 0;

	json_object_object_foreach(before, name, unused) {
		(void)unused;
		if (result == 0 && *name && !json_object_object_get_ex(after, name, NULL))
			result = error_set(
				error, -EEXIST,
				"%s: the daemon did not load this file, and lacks \"%.230s\" "
				"from it; name another file, or add --force",
				old->name, name);
	}
	json_object_put(before);
	json_object_put(after);
	return result;
}

int old_config_keep(struct old_config *old, struct error *error)
{
	for (unsigned number = 1;; number++) {
		snprintf(old->backup, sizeof(old->backup), "%s.~%u~", old->path, number);
		if (link(old->path, old->backup) == 0)
			return 0;
		if (errno != EEXIST)
			break;
	}
	old->backup[0] = '\0';
	return error_set(
		error, -errno,
		"%s: cannot keep the old file beside it: %m; nothing was changed, so name a "
		"new file, or run as a user who may write to it and its folder",
		old->name);
}
