/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/reservation/file.h"

#include "nvme/support/atomic_file.h"
#include "nvme/support/error.h"
#include "nvme/support/utf8.h"
#include "nvme/target/reservation/table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define MAX_FILE_SIZE MIB
#define VERSION_MEMBER "nvmfx_reservations"
#define HOST_NQN_MEMBER "host_nqn"
#define HOLDER_NQN_MEMBER "holder_nqn"
#define KEY_DIGITS 16

/* Our format and SPDK's have one shape, under different names. */
struct dialect {
	const char *owner, *persists, *type, *holder, *host_id, *key;
};

static const struct dialect ours = {"namespace_uuid", "persists", "type",
				    "holder",	      "host_id",  "key"};
static const struct dialect spdks = {"bdev_uuid",   "ptpl",	 "rtype",
				     "holder_uuid", "host_uuid", "rkey"};

static int bad_member(const char *name, const char *expected, struct error *error)
{
	return error_set(error, -EBADMSG, "\"%s\" must be %s", name, expected);
}

static bool has(const json_object *object, const char *name, json_type type)
{
	return json_object_is_type(json_get(object, name), type);
}

static bool has_number(const json_object *object, const char *name, uint64_t maximum)
{
	return has(object, name, json_type_int) &&
	       json_object_get_int64(json_get(object, name)) >= 0 &&
	       json_get_number(object, name) <= maximum;
}

static int decode_uuid(const json_object *object, const char *name, uuid_t uuid,
		       struct error *error)
{
	if (uuid_parse(json_get_text(object, name), uuid) < 0 || uuid_is_null(uuid))
		return bad_member(name, "a UUID other than zero", error);
	return 0;
}

static int decode_key(const json_object *object, const struct dialect *names, uint64_t *key,
		      struct error *error)
{
	const char *text = json_get_text(object, names->key);

	if (names == &spdks) {
		*key = json_get_number(object, names->key);
		return has_number(object, names->key, UINT64_MAX)
			       ? 0
			       : bad_member(names->key, "a whole number", error);
	}
	if (strncmp(text, "0x", 2) != 0 || strlen(text + 2) != KEY_DIGITS ||
	    strspn(text + 2, "0123456789abcdefABCDEF") != KEY_DIGITS)
		return bad_member(names->key, "0x and 16 hexadecimal digits", error);
	*key = strtoull(text, NULL, 16);
	return 0;
}

/* Version 1 and SPDK's files have none. */
static int decode_nqn(const json_object *object, const char *name, const char **nqn,
		      struct error *error)
{
	json_object *value = json_get(object, name);

	*nqn = json_object_get_string(value);
	if (value && (!json_object_is_type(value, json_type_string) ||
		      strlen(*nqn) > NVMF_NQN_SIZE || !utf8_is_printable(*nqn)))
		return bad_member(name, "an NQN or null", error);
	return 0;
}

static int decode_registrants(const json_object *document, const struct dialect *names,
			      struct reservation_table *table, struct error *error)
{
	const json_object *list = json_get(document, "registrants");

	if (!json_object_is_type(list, json_type_array))
		return bad_member("registrants", "an array", error);
	for (size_t i = 0; i < json_count(list); i++) {
		uuid_t host_id;
		struct reservation_host host = {host_id, NULL};
		uint64_t key = 0;

		if (decode_uuid(json_at(list, i), names->host_id, host_id, error) < 0 ||
		    decode_nqn(json_at(list, i), HOST_NQN_MEMBER, &host.nqn, error) < 0 ||
		    decode_key(json_at(list, i), names, &key, error) < 0)
			return error_prefix(error, "registrants[%zu]", i);
		if (reservation_table_find(table, host))
			return error_set(error, -EBADMSG, "registrants[%zu] repeats a host", i);
		if (!reservation_table_add(table, host, key))
			return error_set(error, -EBADMSG, "it has more than %d registrants",
					 RESERVATION_MAX_REGISTRANTS);
	}
	return 0;
}

static int decode_reservation(const json_object *document, const struct dialect *names,
			      struct reservation_table *table, struct error *error)
{
	if (!has_number(document, names->type, NVME_RESERVATION_RTYPE_EAAR))
		return bad_member(names->type, "a number from 0 to 6", error);
	table->type = json_get_number(document, names->type);
	if (table->type != RESERVATION_NONE && table->count == 0)
		return error_set(error, -EBADMSG, "it has a reservation but no registrant");
	if (table->type == RESERVATION_NONE || reservation_type_is_held_by_all(table->type))
		return 0;

	uuid_t host_id;
	struct reservation_host host = {host_id, NULL};

	if (decode_uuid(document, names->holder, host_id, error) < 0 ||
	    decode_nqn(document, HOLDER_NQN_MEMBER, &host.nqn, error) < 0)
		return error->code;

	const struct registrant *holder = reservation_table_find(table, host);

	if (!holder)
		return bad_member(names->holder, "one of the registrants", error);
	table->registrants[holder - table->registrants].is_holder = true;
	return 0;
}

int reservation_decode(const json_object *document, struct reservation_file *file,
		       struct error *error)
{
	struct reservation_table *table = &file->table;
	uint64_t version = json_get_number(document, VERSION_MEMBER);

	file->is_from_spdk = !json_get(document, VERSION_MEMBER) && json_get(document, spdks.owner);

	const struct dialect *names = file->is_from_spdk ? &spdks : &ours;

	if (!file->is_from_spdk) {
		if (!has_number(document, VERSION_MEMBER, UINT64_MAX) || version == 0)
			return bad_member(VERSION_MEMBER, "the version of the format", error);
		if (version > RESERVATION_FILE_VERSION)
			return error_set(error, -ENOTSUP,
					 "a newer nvmfxd wrote this, in format %" PRIu64
					 ", and " NVMFX_VERSION
					 " reads up to format %d; upgrade nvmfxd",
					 version, RESERVATION_FILE_VERSION);
		if (!has_number(document, "generation", UINT32_MAX))
			return bad_member("generation", "a 32-bit number", error);
		table->generation = json_get_number(document, "generation");
	}
	if (!has(document, names->persists, json_type_boolean))
		return bad_member(names->persists, "true or false", error);
	table->persists = json_get_flag(document, names->persists);
	if (decode_uuid(document, names->owner, file->owner, error) < 0 ||
	    decode_registrants(document, names, table, error) < 0 ||
	    decode_reservation(document, names, table, error) < 0)
		return error->code;
	return 0;
}

/* A NUL follows the text. */
static int parse(const char *text, size_t length, struct reservation_file *file,
		 struct error *error)
{
	json_tokener *tokener = json_tokener_new();

	if (!tokener)
		return error_set(error, -ENOMEM, "out of memory");
	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);

	json_object *document = json_tokener_parse_ex(tokener, text, (int)length + 1);
	size_t end = MIN(json_tokener_get_parse_end(tokener), length);
	int result = document && end == length
			     ? reservation_decode(document, file, error)
			     : error_set(error, -EBADMSG, "its JSON breaks off at byte %zu", end);

	if (!file->table.persists)
		file->table = (struct reservation_table){0};
	json_object_put(document);
	json_tokener_free(tokener);
	return result;
}

static int read_open_file(int fd, struct reservation_file *file, struct error *error)
{
	struct stat status;

	if (fstat(fd, &status) < 0)
		return error_set(error, -errno, "cannot read: %m");
	if (!S_ISREG(status.st_mode))
		return error_set(error, -EINVAL, "is not a regular file; name one");
	if ((size_t)status.st_size > MAX_FILE_SIZE)
		return error_set(error, -EBADMSG, "it is larger than 1 MiB");
	if (status.st_size == 0) /* as SPDK leaves it when persistence is turned off */
		return 0;

	char *text = calloc(1, status.st_size + 1);
	ssize_t length = text ? TEMP_FAILURE_RETRY(read(fd, text, status.st_size)) : -1;
	int result = length < 0 ? error_set(error, -errno, "cannot read: %m")
				: parse(text, length, file, error);

	free(text);
	return result;
}

/* The file need not exist, but its folder must. */
static int locate(struct reservation_file *file, struct error *error)
{
	char copy[PATH_MAX], folder[PATH_MAX];
	bool exists = realpath(file->path, file->real_path);

	/*
	 * A missing folder is an error: its file system may not be mounted yet, and to start afresh
	 * would let fenced hosts back in.
	 */
	if (!exists && readlink(file->path, copy, sizeof(copy)) >= 0)
		return error_set(
			error, -ENOENT,
			"is a link that leads nowhere; mend it, or make an empty file there");
	snprintf(copy, sizeof(copy), "%s", exists ? file->real_path : file->path);
	if (!realpath(dirname(copy), folder))
		return error_set(error, -errno, "cannot find its folder: %m; make that first");
	file->is_writable = access(folder, W_OK) == 0 && (!exists || access(file->path, W_OK) == 0);
	if (!exists && snprintf(file->real_path, PATH_MAX, "%s%s", folder[1] ? folder : "",
				strrchr(file->path, '/')) >= PATH_MAX)
		return error_set(error, -ENAMETOOLONG, "the path is too long; choose another");
	return 0;
}

int reservation_file_read(struct reservation_file *file, struct error *error)
{
	file->table = (struct reservation_table){0};
	uuid_clear(file->owner);
	if (locate(file, error) < 0)
		return error_prefix(error, "%s", file->path);

	/* O_NONBLOCK, so that opening a pipe does not wait for a writer. */
	int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return 0;
	if (fd < 0)
		return error_set(error, -errno, "%s: cannot read: %m", file->path);

	struct error cause;
	int result = read_open_file(fd, file, &cause);

	close(fd);
	if (result == -EBADMSG)
		return error_set(error, result,
				 "%s: is damaged, or no file of reservations: %s; restore it, or "
				 "remove it and have the hosts register again",
				 file->path, cause.text);
	return result < 0 ? error_set(error, result, "%s: %s", file->path, cause.text) : 0;
}

static void set_uuid(json_object *object, const char *name, const uuid_t uuid)
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid, text);
	json_set_text(object, name, uuid_is_null(uuid) ? NULL : text);
}

json_object *reservation_table_encode(const struct reservation_table *table, const uuid_t owner)
{
	json_object *document = json_object_new_object();

	json_set_number(document, VERSION_MEMBER, RESERVATION_FILE_VERSION);
	set_uuid(document, ours.owner, owner);
	json_set_flag(document, ours.persists, table->persists);
	json_set_number(document, "generation", table->generation);
	json_set_number(document, ours.type, table->type);
	json_set_text(document, ours.holder, NULL);
	json_set_text(document, HOLDER_NQN_MEMBER, NULL);

	json_object *list = json_set(document, "registrants", json_object_new_array());

	for (unsigned i = 0; i < table->count; i++) {
		json_object *object = json_append(list, json_object_new_object());
		/* Read once, since the control thread may give the registrant an NQN meanwhile. */
		struct reservation_host host = registrant_host(&table->registrants[i]);
		char key[sizeof("0x") + KEY_DIGITS];

		/* As text, since many JSON tools round numbers of 64 bits. */
		snprintf(key, sizeof(key), "0x%016" PRIx64, table->registrants[i].key);
		set_uuid(object, ours.host_id, host.id);
		json_set_text(object, HOST_NQN_MEMBER, host.nqn);
		json_set_text(object, ours.key, key);
		if (table->registrants[i].is_holder) {
			set_uuid(document, ours.holder, host.id);
			json_set_text(document, HOLDER_NQN_MEMBER, host.nqn);
		}
	}
	return document;
}

static const struct reservation_table *lasting_part(const struct reservation_table *table)
{
	static const struct reservation_table nothing;

	return table->persists ? table : &nothing;
}

static int store(const char *path, const uuid_t owner, const struct reservation_table *table,
		 struct error *error)
{
	json_object *document = reservation_table_encode(lasting_part(table), owner);
	const char *json = json_object_to_json_string_ext(
		document, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED);
	char *text;
	int length = json ? asprintf(&text, "%s\n", json) : -1;

	json_object_put(document);
	if (length < 0)
		return error_set(error, -ENOMEM, "%s: cannot write: out of memory", path);

	int result = atomic_file_write(path, text, length, error);

	free(text);
	return result;
}

static bool holds(const char *path, const struct reservation_table *table)
{
	struct reservation_file file;
	struct error ignored;

	snprintf(file.path, sizeof(file.path), "%s", path);
	return reservation_file_read(&file, &ignored) == 0 &&
	       reservation_table_equals(&file.table, lasting_part(table));
}

int reservation_file_write(const char *path, const uuid_t owner,
			   const struct reservation_table *before,
			   const struct reservation_table *after, struct error *error)
{
	struct error ignored;

	if (store(path, owner, after, error) == 0)
		return 0;
	if (!holds(path, after))
		return error->code;
	/* The last step, syncing the folder, fails with the new file in place. */
	store(path, owner, before, &ignored);
	return error_set(error, error->code, "%s: cannot sync its folder: %s; %s; check that disk",
			 path, strerror(-error->code),
			 holds(path, before) ? "the change was taken back"
					     : "a restart may yet bring the change into force");
}
