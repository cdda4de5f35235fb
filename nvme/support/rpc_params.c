/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/rpc_params.h"

#include "nvme/support/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

const struct rpc_param rpc_no_params[] = {{0}};

const char *rpc_plain_string(json_object *value)
{
	if (!json_object_is_type(value, json_type_string))
		return NULL;

	const char *text = json_object_get_string(value);

	return strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

int rpc_decode_text(const struct rpc_param *param, json_object *value, void *field,
		    struct error *error)
{
	const char *text = rpc_plain_string(value);

	if (!text || !utf8_is_printable(text))
		return error_set(error, -EINVAL,
				 "must be a UTF-8 string without NUL or other control characters");
	if (param->required && !*text)
		return error_set(error, -EINVAL, "must not be empty");
	*(const char **)field = text;
	return 0;
}

int rpc_decode_flag(const struct rpc_param *param, json_object *value, void *field,
		    struct error *error)
{
	(void)param;
	if (!json_object_is_type(value, json_type_boolean))
		return error_set(error, -EINVAL, "must be true or false");
	*(bool *)field = json_object_get_boolean(value);
	return 0;
}

int rpc_decode_number(const struct rpc_param *param, json_object *value, void *field,
		      struct error *error)
{
	/* json-c turns anything larger into UINT64_MAX, which therefore cannot be believed. */
	uint64_t maximum =
		param->size == sizeof(uint64_t) ? INT64_MAX : (1ULL << 8 * param->size) - 1;
	uint64_t number = json_object_get_uint64(value);

	if (!json_object_is_type(value, json_type_int) || json_object_get_int64(value) < 0 ||
	    number < param->minimum || number > maximum)
		return error_set(error, -EINVAL,
				 "must be a whole number from %" PRIu64 " to %" PRIu64,
				 param->minimum, maximum);
	if (param->size == sizeof(uint16_t))
		*(uint16_t *)field = number;
	else if (param->size == sizeof(uint32_t))
		*(uint32_t *)field = number;
	else
		*(uint64_t *)field = number;
	return 0;
}

int rpc_decode_timeout(const struct rpc_param *param, json_object *value, void *field,
		       struct error *error)
{
	int64_t seconds = json_object_get_int64(value);

	(void)param;
	if (!json_object_is_type(value, json_type_int) || seconds < -1 || seconds > INT32_MAX)
		return error_set(error, -EINVAL, "must be a whole number from -1 to %d", INT32_MAX);
	*(int32_t *)field = seconds;
	return 0;
}

int rpc_decode_uuid(const struct rpc_param *param, json_object *value, void *field,
		    struct error *error)
{
	struct rpc_identifier *identifier = field;
	const char *text = rpc_plain_string(value);

	(void)param;
	if (!text || uuid_parse(text, identifier->bytes) != 0)
		return error_set(error, -EINVAL,
				 "must be a UUID, as in 01234567-89ab-cdef-0123-456789abcdef");
	identifier->given = true;
	return 0;
}

int rpc_decode_hex(const struct rpc_param *param, json_object *value, void *field,
		   struct error *error)
{
	struct rpc_identifier *identifier = field;
	const char *text = rpc_plain_string(value) ?: "";
	size_t count = 0;

	for (; count < param->size; text += 2) {
		if (count && *text == '-')
			text++;
		if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
			break;
		identifier->bytes[count++] = strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
	}
	if (count < param->size || *text)
		return error_set(error, -EINVAL, "must be a string of %zu hexadecimal digits",
				 2 * param->size);
	identifier->given = true;
	return 0;
}

int rpc_decode_object(const struct rpc_param *param, json_object *value, void *field,
		      struct error *error)
{
	if (!json_object_is_type(value, json_type_object))
		return error_set(error, -EINVAL, "must be an object");
	return rpc_params_decode(param->members, value, field, error);
}

static bool is_set(json_object *value)
{
	if (json_object_is_type(value, json_type_array))
		return json_count(value) > 0;
	return json_object_is_type(value, json_type_object) || json_object_get_boolean(value);
}

int rpc_decode_refused(const struct rpc_param *param, json_object *value, void *field,
		       struct error *error)
{
	(void)field;
	if (!is_set(value))
		return 0;
	return error_set(error, -EINVAL, "nvmfxd does not support %s; leave this parameter out",
			 param->missing_feature);
}

static bool is_in_table(const struct rpc_param *table, const char *name)
{
	for (; table->name; table++)
		if (strcmp(table->name, name) == 0 || strcmp(table->name, "*") == 0)
			return true;
	return false;
}

static int refuse_name(const struct rpc_param *table, const char *name, struct error *error)
{
	for (; table->name; table++)
		if (table->members && is_in_table(table->members, name))
			return error_set(
				error, -EINVAL,
				"%.100s: belongs inside \"%s\", which is an object; move it "
				"there",
				name, table->name);
	return error_set(error, -EINVAL, "%.100s: no such parameter; check its spelling", name);
}

static int check_names(const struct rpc_param *table, json_object *object, struct error *error)
{
	if (!json_object_is_type(object, json_type_object))
		return error_set(error, -EINVAL, "params: must be an object of named parameters");
	json_object_object_foreach(object, name, value) {
		if (value && !is_in_table(table, name))
			return refuse_name(table, name, error);
	}
	return 0;
}

int rpc_params_decode(const struct rpc_param *table, json_object *object, void *decoded,
		      struct error *error)
{
	union {
		const char *text;
		uint64_t number;
		struct rpc_identifier identifier;
	} discarded;

	if (object && check_names(table, object, error) < 0)
		return error->code;
	for (const struct rpc_param *param = table; param->name; param++) {
		json_object *value = json_get(object, param->name);
		void *field = decoded ? (char *)decoded + param->offset : NULL;

		if (param->is_not_stored)
			field = &discarded;
		if (!value && param->required)
			return error_set(error, -EINVAL, "%s: this parameter is required",
					 param->name);
		if (value && param->decode && param->decode(param, value, field, error) < 0)
			return error_prefix(error, "%s", param->name);
	}
	return 0;
}
