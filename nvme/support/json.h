/* SPDX-License-Identifier: BSD-3-Clause */
/* Short ways to build and read json-c objects. What is missing reads as "", 0 or empty. */
#pragma once

#include "nvmfx/util.h"

#include <json-c/json.h>

#define JSON_FOR_PEOPLE                                                                            \
	(JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE)

/* Takes ownership of `value`, and returns it so that the caller can fill it. */
static inline json_object *json_set(json_object *object, const char *key, json_object *value)
{
	json_object_object_add(object, key, value);
	return value;
}

static inline json_object *json_append(json_object *array, json_object *value)
{
	json_object_array_add(array, value);
	return value;
}

/* NULL becomes null. */
static inline void json_set_text(json_object *object, const char *key, const char *text)
{
	json_set(object, key, text ? json_object_new_string(text) : NULL);
}

static inline void json_set_number(json_object *object, const char *key, uint64_t number)
{
	json_set(object, key, json_object_new_uint64(number));
}

static inline void json_set_flag(json_object *object, const char *key, bool flag)
{
	json_set(object, key, json_object_new_boolean(flag));
}

static inline json_object *json_get(const json_object *object, const char *key)
{
	return json_object_object_get(object, key);
}

/* A number or flag comes back spelled out. */
static inline const char *json_get_text(const json_object *object, const char *key)
{
	return json_object_get_string(json_get(object, key)) ?: "";
}

static inline uint64_t json_get_number(const json_object *object, const char *key)
{
	return json_object_get_uint64(json_get(object, key));
}

static inline bool json_get_flag(const json_object *object, const char *key)
{
	return json_object_get_boolean(json_get(object, key));
}

static inline size_t json_count(const json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static inline json_object *json_at(const json_object *array, size_t index)
{
	return index < json_count(array) ? json_object_array_get_idx(array, index) : NULL;
}
