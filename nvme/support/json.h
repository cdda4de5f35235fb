/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Short ways to build and read json-c objects. What is missing reads as "", 0 or empty.
 *
 * Builders check no allocation. Once one has failed, this thread makes, adds and serializes nothing
 * until json_recover(), so a tree with parts missing can be neither sent nor stored.
 */
#pragma once

#include "nvmfx/util.h"

#include <errno.h>
#include <json-c/json.h>

#define JSON_FOR_PEOPLE                                                                            \
	(JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE)

struct json_failure {
	bool has_happened;
	/* Values that could not be added. Their builders may still be filling them. */
	unsigned orphan_count;
	json_object *orphans[32];
};

__attribute__((weak)) _Thread_local struct json_failure json_failure;

static inline bool json_has_failed(void)
{
	return json_failure.has_happened;
}

/* Returns whether an allocation had failed. No builder may be under way on this thread. */
static inline bool json_recover(void)
{
	bool had_failed = json_failure.has_happened;

	while (json_failure.orphan_count)
		json_object_put(json_failure.orphans[--json_failure.orphan_count]);
	json_failure.has_happened = false;
	return had_failed;
}

static inline json_object *json_fail(json_object *orphan)
{
	json_failure.has_happened = true;
	if (orphan && json_failure.orphan_count < ARRAY_SIZE(json_failure.orphans))
		json_failure.orphans[json_failure.orphan_count++] = orphan;
	return NULL;
}

/* json-c leaves out the text for which its buffer could not grow, and reports success. */
static inline const char *json_serialize(json_object *value, int flags)
{
	if (json_has_failed())
		return NULL;
	errno = 0;

	const char *text = json_object_to_json_string_ext(value, flags);

	if (text && errno != ENOMEM)
		return text;
	json_fail(NULL);
	return NULL;
}

static inline void json_remove(json_object *object, const char *key)
{
	if (object)
		json_object_object_del(object, key);
}

/* These stand in for json-c's own, so that no caller can bypass the checks. */
#define JSON_CHECKED(made) (json_has_failed() ? NULL : (made) ?: json_fail(NULL))
#define json_object_new_object() JSON_CHECKED(json_object_new_object())
#define json_object_new_array() JSON_CHECKED(json_object_new_array())
#define json_object_new_boolean(flag) JSON_CHECKED(json_object_new_boolean(flag))
#define json_object_new_int(number) JSON_CHECKED(json_object_new_int(number))
#define json_object_new_int64(number) JSON_CHECKED(json_object_new_int64(number))
#define json_object_new_uint64(number) JSON_CHECKED(json_object_new_uint64(number))
#define json_object_new_double(number) JSON_CHECKED(json_object_new_double(number))
#define json_object_new_double_s(...) JSON_CHECKED(json_object_new_double_s(__VA_ARGS__))
#define json_object_new_string(text) JSON_CHECKED(json_object_new_string(text))
#define json_object_new_string_len(...) JSON_CHECKED(json_object_new_string_len(__VA_ARGS__))
#define json_object_to_json_string_ext json_serialize
#define json_object_object_del json_remove

/* Takes ownership of `value`, and returns it so that the caller can fill it; NULL on failure. */
static inline json_object *json_set(json_object *object, const char *key, json_object *value)
{
	if (json_has_failed() || !object || json_object_object_add(object, key, value) < 0)
		return json_fail(value);
	return value;
}

static inline json_object *json_append(json_object *array, json_object *value)
{
	if (json_has_failed() || !array || json_object_array_add(array, value) < 0)
		return json_fail(value);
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
	json_object *value = json_get(object, key);
	const char *text = json_object_get_string(value);

	if (value && !text)
		json_fail(NULL);
	return text ?: "";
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
