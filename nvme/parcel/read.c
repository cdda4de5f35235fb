/* SPDX-License-Identifier: BSD-3-Clause */
/* The reading of a parcel's fields. Its bytes may be anything: decode() checks each length. */
#include "nvme/parcel/encoding.h"
#include "nvme/parcel/transfer.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

struct field {
	uint8_t type, name_length;
	const uint8_t *name, *value;
	size_t size;
};

struct parcel_node parcel_root(struct parcel *parcel)
{
	return (struct parcel_node){parcel, parcel->bytes, parcel->bytes + parcel->size,
				    parcel->bytes};
}

static bool decode(const struct parcel_node *node, const uint8_t *at, struct field *field)
{
	const struct field_header *header = (const struct field_header *)at;
	size_t left = node->end - at;

	if (left < sizeof(*header) ||
	    left - sizeof(*header) < (uint64_t)header->name_length + le32toh(header->value_size))
		return false;
	*field = (struct field){header->type, header->name_length, at + sizeof(*header),
				at + sizeof(*header) + header->name_length,
				le32toh(header->value_size)};
	return true;
}

static bool search(const struct parcel_node *node, const uint8_t *at, const uint8_t *end,
		   const char *name, struct field *field)
{
	size_t length = strlen(name);

	for (; at < end; at = field->value + field->size) {
		if (!decode(node, at, field)) {
			parcel_fail(node->parcel, -EBADMSG, name, "is in a group that is damaged");
			return false;
		}
		if (field->name_length == length && memcmp(field->name, name, length) == 0)
			return true;
	}
	return false;
}

static bool find_any(struct parcel_node *node, const char *name, struct field *field)
{
	if (!parcel_exists(node) || (!search(node, node->cursor, node->end, name, field) &&
				     !search(node, node->start, node->cursor, name, field)))
		return false;
	node->cursor = field->value + field->size;
	return true;
}

static bool is_well_formed(const struct field *field)
{
	if (field->type == FIELD_TEXT)
		return field->size && field->value[field->size - 1] == '\0';
	return (field->type != FIELD_NUMBER && field->type != FIELD_DESCRIPTOR) ||
	       field->size <= sizeof(uint64_t);
}

static bool check_type(const struct parcel_node *node, const char *name, const struct field *field,
		       enum field_type type)
{
	bool is_text_as_bytes = type == FIELD_BYTES && field->type == FIELD_TEXT;

	if ((field->type == type || is_text_as_bytes) && is_well_formed(field))
		return true;
	parcel_fail(node->parcel, -EBADMSG, name, "has the wrong type");
	return false;
}

static bool find(struct parcel_node *node, const char *name, enum field_type type,
		 struct field *field)
{
	return find_any(node, name, field) && check_type(node, name, field, type);
}

static uint64_t read_integer(const struct parcel_node *node, const char *name,
			     const struct field *field, uint64_t max)
{
	uint64_t bytes = 0;

	memcpy(&bytes, field->value, field->size);
	if (le64toh(bytes) <= max)
		return le64toh(bytes);
	parcel_fail(node->parcel, -ERANGE, name, "is out of range");
	return 0;
}

static size_t copy_value(const struct parcel_node *node, const char *name,
			 const struct field *field, void *to, size_t capacity)
{
	memset(to, 0, capacity);
	if (field->size > capacity) {
		parcel_fail(node->parcel, -ERANGE, name, "is too long");
		return 0;
	}
	memcpy(to, field->value, field->size);
	return field->size;
}

static struct parcel_node node_of(struct parcel *parcel, const struct field *field)
{
	return (struct parcel_node){parcel, field->value, field->value + field->size, field->value};
}

bool parcel_has(struct parcel_node *node, const char *name)
{
	struct field field;

	if (!find_any(node, name, &field))
		return false;
	node->cursor = field.name - sizeof(struct field_header); /* it is likely to be read next */
	return true;
}

struct parcel_node parcel_get_group(struct parcel_node *node, const char *name)
{
	struct field field;

	return find(node, name, FIELD_GROUP, &field) ? node_of(node->parcel, &field)
						     : (struct parcel_node){0};
}

struct parcel_node parcel_next_group(const struct parcel_node *node, const char *name,
				     const struct parcel_node *previous)
{
	struct field field;

	if (parcel_exists(node) &&
	    search(node, previous ? previous->end : node->start, node->end, name, &field) &&
	    check_type(node, name, &field, FIELD_GROUP))
		return node_of(node->parcel, &field);
	return (struct parcel_node){0};
}

uint64_t parcel_get_at_most(struct parcel_node *node, const char *name, uint64_t max)
{
	struct field field;

	return find(node, name, FIELD_NUMBER, &field) ? read_integer(node, name, &field, max) : 0;
}

uint64_t parcel_get_number(struct parcel_node *node, const char *name)
{
	return parcel_get_at_most(node, name, UINT64_MAX);
}

const void *parcel_get_bytes(struct parcel_node *node, const char *name, size_t *size)
{
	struct field field;
	bool is_found = find(node, name, FIELD_BYTES, &field);

	*size = is_found ? field.size : 0;
	return is_found ? field.value : NULL;
}

const char *parcel_get_text(struct parcel_node *node, const char *name)
{
	struct field field;

	return find(node, name, FIELD_TEXT, &field) ? (const char *)field.value : NULL;
}

size_t parcel_copy(struct parcel_node *node, const char *name, void *to, size_t capacity)
{
	struct field field;

	if (find(node, name, FIELD_BYTES, &field))
		return copy_value(node, name, &field, to, capacity);
	memset(to, 0, capacity);
	return 0;
}

int parcel_take_fd(struct parcel_node *node, const char *name)
{
	struct field field;

	if (!find(node, name, FIELD_DESCRIPTOR, &field))
		return -1;

	uint64_t index = read_integer(node, name, &field, UINT64_MAX);

	if (index < node->parcel->descriptor_count)
		return atomic_exchange(&node->parcel->descriptors[index].fd, -1);
	parcel_fail(node->parcel, -EBADMSG, name, "names a descriptor that was not sent");
	return -1;
}

static void store_integer(void *member, size_t size, uint64_t number)
{
	switch (size) {
	case sizeof(uint8_t):
		*(uint8_t *)member = number;
		break;
	case sizeof(uint16_t):
		*(uint16_t *)member = number;
		break;
	case sizeof(uint32_t):
		*(uint32_t *)member = number;
		break;
	default:
		*(uint64_t *)member = number;
	}
}

void parcel_get_members(struct parcel_node *node, const struct parcel_member *table, void *object)
{
	static const enum field_type types[] = {[PARCEL_MEMBER_NUMBER] = FIELD_NUMBER,
						[PARCEL_MEMBER_BYTES] = FIELD_BYTES,
						[PARCEL_MEMBER_TEXT] = FIELD_TEXT};
	struct field field;

	for (; table->name; table++) {
		char *member = (char *)object + table->offset;

		if (!find(node, table->name, types[table->type], &field))
			continue;
		if (table->type == PARCEL_MEMBER_NUMBER)
			store_integer(
				member, table->size,
				read_integer(node, table->name, &field,
					     table->max ?: UINT64_MAX >> (64 - 8 * table->size)));
		else
			copy_value(node, table->name, &field, member, table->size);
	}
}
