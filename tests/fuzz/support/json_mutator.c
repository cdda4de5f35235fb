/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/fuzz/support/json_mutator.h"

#include "daemon/rpc/call.h"

#include <stdlib.h>

#define MAX_PLACES 4096
#define MAX_TEXT 600

/* A member of an object, or an element of an array. */
struct place {
	json_object *parent, *value;
	const char *key;
	size_t index;
	const struct rpc_param *table; /* of the method whose parameters `value` is, if any */
};

static struct place places[MAX_PLACES];
static size_t place_count;
static unsigned state;

static size_t below(size_t bound)
{
	return bound ? rand_r(&state) % bound : 0;
}

static const struct rpc_param *table_of(const struct place *outer, const char *key)
{
	if (strcmp(key, "params") == 0) {
		const struct rpc_method *method =
			rpc_find_method(json_get_text(outer->value, "method"));

		return method ? method->params : NULL;
	}
	for (const struct rpc_param *param = outer->table; param && param->name; param++)
		if (strcmp(param->name, key) == 0)
			return param->members;
	return NULL;
}

static void add_place(struct place place)
{
	if (place_count < MAX_PLACES)
		places[place_count++] = place;
}

static void find_places(json_object *root)
{
	places[0] = (struct place){.value = root};
	place_count = 1;
	for (const struct place *outer = places; outer < places + place_count; outer++) {
		for (size_t i = 0; i < json_count(outer->value); i++)
			add_place(
				(struct place){outer->value, json_at(outer->value, i), .index = i});
		if (!json_object_is_type(outer->value, json_type_object))
			continue;
		json_object_object_foreach(outer->value, key, value)
			add_place((struct place){outer->value, value, key,
						 .table = table_of(outer, key)});
	}
}

static const struct place *any_place(void)
{
	return &places[1 + below(place_count - 1)];
}

static json_object *copy_of(json_object *value)
{
	json_object *copy = NULL;

	json_object_deep_copy(value, &copy, NULL);
	return copy;
}

static json_object *edge_value(void)
{
	static const char *const others[] = {"true", "false", "null", "\"\"", "[]",   "{}",
					     "-1",   "0.5",   "1e99", "[1]",  "\"0\""};
	uint64_t power = below(8) ? 1ULL << below(below(2) ? 17 : 64) : 0;

	if (below(2))
		return json_tokener_parse(others[below(ARRAY_SIZE(others))]);
	return json_object_new_uint64(power + below(3) - 1);
}

static json_object *changed_text(json_object *value)
{
	char text[MAX_TEXT];
	size_t length = MIN((size_t)json_object_get_string_len(value), sizeof(text));

	memcpy(text, json_object_get_string(value), length);
	if (below(8)) {
		length = LLVMFuzzerMutate((uint8_t *)text, length, sizeof(text));
	} else {
		memset(text + length, 'x', sizeof(text) - length);
		length = below(sizeof(text));
	}
	return json_object_new_string_len(text, (int)length);
}

/* One that stands under the same key elsewhere is likely to fit. */
static json_object *value_for(const char *key, json_object *old)
{
	for (size_t tries = key && below(2) ? place_count : 0; tries; tries--) {
		const struct place *other = any_place();

		if (other->key && other->value != old && strcmp(other->key, key) == 0)
			return copy_of(other->value);
	}
	if (json_object_is_type(old, json_type_string) && below(4))
		return changed_text(old);
	return below(3) ? edge_value() : copy_of(any_place()->value);
}

static void add_member(const struct place *place)
{
	const char *key = any_place()->key;
	size_t count = 0;

	while (place->table && place->table[count].name)
		count++;
	if (count)
		key = place->table[below(count)].name;
	if (key)
		json_set(place->value, key, value_for(key, NULL));
}

static void insert_sibling(const struct place *place)
{
	json_object *array = place->parent;
	json_object *copy = copy_of(json_at(array, below(json_count(array))));

	for (size_t i = json_count(array); i > place->index; i--)
		json_object_array_put_idx(array, i, json_object_get(json_at(array, i - 1)));
	json_object_array_put_idx(array, place->index, copy);
}

static void change(const struct place *place)
{
	bool removes = !below(6);

	if (place->key && removes)
		json_object_object_del(place->parent, place->key);
	else if (place->key && json_object_is_type(place->value, json_type_object) && below(8))
		add_member(place);
	else if (place->key)
		json_set(place->parent, place->key, value_for(place->key, place->value));
	else if (removes)
		json_object_array_del_idx(place->parent, place->index, 1);
	else if (below(4))
		insert_sibling(place);
	else
		json_object_array_put_idx(place->parent, place->index,
					  value_for(NULL, place->value));
}

size_t mutate_json(uint8_t *data, size_t size, size_t room, unsigned seed)
{
	json_tokener *parser = json_tokener_new();
	json_object *root = json_tokener_parse_ex(parser, (const char *)data, (int)size);
	size_t length = 0;

	json_tokener_free(parser);
	state = seed;
	find_places(root);
	if (place_count > 1 && below(8)) {
		change(any_place());

		const char *text = json_object_to_json_string_length(
			root, JSON_C_TO_STRING_NOSLASHESCAPE, &length);

		length = length <= room ? length : 0;
		memcpy(data, text, length);
	}
	json_object_put(root);
	return length ?: LLVMFuzzerMutate(data, size, room);
}
