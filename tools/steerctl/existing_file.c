/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/existing_file.h"

#include "nvme/support/utf8.h"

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

/* NULL unless it is a configuration: JSON with an array `subsystems`, or nvmetcli's `ports`. */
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

static int read_text(struct existing_file *old, FILE *file, size_t size, struct error *error)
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

int existing_file_read(struct existing_file *old, const char *name, struct error *error)
{
	struct stat status;

	*old = (struct existing_file){.name = name};
	/* atomic_file_write() will refuse anything but a regular file, and say why. */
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

void existing_file_free(struct existing_file *old)
{
	json_object_put(old->document);
	free(old->text);
}

/* The keys that name a subsystem, host, device or address, in our, SPDK's or nvmetcli's format. */
static bool is_name_key(const char *key)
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
	if (is_name_key(key) && json_object_is_type(value, json_type_string))
		json_object_object_add(names, json_object_get_string(value), NULL);
	return JSON_C_VISIT_RETURN_CONTINUE;
}

static json_object *collect_names(json_object *document)
{
	json_object *names = json_object_new_object();

	json_c_visit(document, 0, collect_name, names);
	return names;
}

int existing_file_check_covered(const struct existing_file *old, json_object *config,
				struct error *error)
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

int existing_file_keep(struct existing_file *old, struct error *error)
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
