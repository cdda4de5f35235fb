/* SPDX-License-Identifier: BSD-3-Clause */
/* A parcel's memory, and the writing of its fields. */
#include "nvme/parcel/encoding.h"
#include "nvme/support/undumped.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIN_CAPACITY (64 * KIB)

struct parcel *parcel_create(void)
{
	struct parcel *parcel = calloc(1, sizeof(*parcel));

	if (parcel && (parcel->bytes = undumped_map(MIN_CAPACITY, 0))) {
		parcel->capacity = MIN_CAPACITY;
		return parcel;
	}
	free(parcel);
	return NULL;
}

void parcel_free(struct parcel *parcel)
{
	if (!parcel)
		return;
	for (size_t i = 0; i < parcel->descriptor_count; i++)
		if (parcel->descriptors[i].is_owned && parcel->descriptors[i].fd >= 0)
			close(parcel->descriptors[i].fd);
	munmap(parcel->bytes, parcel->capacity);
	free(parcel->descriptors);
	free(parcel);
}

void parcel_fail(struct parcel *parcel, int code, const char *name, const char *problem)
{
	if (!atomic_exchange(&parcel->has_failed, true))
		error_set(&parcel->failure, code, "the state's field \"%s\" %s", name, problem);
}

int parcel_check(const struct parcel *parcel, struct error *error)
{
	if (!parcel->has_failed)
		return 0;
	*error = parcel->failure;
	return error->code;
}

bool parcel_grow(struct parcel *parcel, size_t capacity)
{
	if (capacity <= parcel->capacity)
		return true;
	if (capacity > PARCEL_MAX_SIZE)
		return false;
	capacity = round_up_to_power_of_two(capacity);

	void *bytes = mremap(parcel->bytes, parcel->capacity, capacity, MREMAP_MAYMOVE);

	if (bytes == MAP_FAILED)
		return false;
	parcel->bytes = bytes;
	parcel->capacity = capacity;
	return true;
}

bool parcel_add_descriptor(struct parcel *parcel, int fd, bool is_owned)
{
	if (parcel->descriptor_count == parcel->descriptor_capacity) {
		size_t capacity = 2 * parcel->descriptor_capacity + 64;
		void *grown =
			reallocarray(parcel->descriptors, capacity, sizeof(*parcel->descriptors));

		if (!grown) {
			if (is_owned)
				close(fd);
			return false;
		}
		parcel->descriptors = grown;
		parcel->descriptor_capacity = capacity;
	}
	parcel->descriptors[parcel->descriptor_count++] = (struct parcel_descriptor){fd, is_owned};
	return true;
}

/* Returns the room for the value. */
static void *add_field(struct parcel *parcel, enum field_type type, const char *name, size_t size)
{
	const struct field_header header = {type, strnlen(name, UINT8_MAX), htole32(size)};
	size_t value_offset = parcel->size + sizeof(header) + header.name_length;

	if (parcel->has_failed)
		return NULL;
	if (size > PARCEL_MAX_SIZE || !parcel_grow(parcel, value_offset + size)) {
		parcel_fail(parcel, -ENOMEM, name, "does not fit: out of memory");
		return NULL;
	}
	memcpy(mempcpy(parcel->bytes + parcel->size, &header, sizeof(header)), name,
	       header.name_length);
	parcel->size = value_offset + size;
	return parcel->bytes + value_offset;
}

static void put(struct parcel *parcel, enum field_type type, const char *name, const void *value,
		size_t size)
{
	void *room = add_field(parcel, type, name, size);

	if (room && size)
		memcpy(room, value, size);
}

static void put_integer(struct parcel *parcel, enum field_type type, const char *name,
			uint64_t number)
{
	const uint64_t bytes = htole64(number);

	put(parcel, type, name, &bytes, number ? sizeof(bytes) - __builtin_clzll(number) / 8 : 0);
}

void parcel_begin(struct parcel *parcel, const char *name)
{
	size_t offset = parcel->size;

	if (parcel->depth == PARCEL_MAX_DEPTH)
		parcel_fail(parcel, -E2BIG, name, "is nested too deeply");
	if (add_field(parcel, FIELD_GROUP, name, 0))
		parcel->open_groups[parcel->depth++] = offset;
}

void parcel_end(struct parcel *parcel)
{
	if (parcel->has_failed)
		return;

	size_t offset = parcel->open_groups[--parcel->depth];
	struct field_header *header = (struct field_header *)(parcel->bytes + offset);

	header->value_size = htole32(parcel->size - offset - sizeof(*header) - header->name_length);
}

void parcel_put_number(struct parcel *parcel, const char *name, uint64_t number)
{
	put_integer(parcel, FIELD_NUMBER, name, number);
}

void parcel_put_bytes(struct parcel *parcel, const char *name, const void *bytes, size_t size)
{
	put(parcel, FIELD_BYTES, name, bytes, size);
}

void parcel_put_text(struct parcel *parcel, const char *name, const char *text)
{
	if (text)
		put(parcel, FIELD_TEXT, name, text, strlen(text) + 1);
}

void *parcel_put_room(struct parcel *parcel, const char *name, size_t size)
{
	return add_field(parcel, FIELD_BYTES, name, size);
}

static void put_descriptor(struct parcel *parcel, const char *name, int fd, bool is_owned)
{
	if (fd < 0)
		return;
	if (parcel_add_descriptor(parcel, fd, is_owned))
		put_integer(parcel, FIELD_DESCRIPTOR, name, parcel->descriptor_count - 1);
	else
		parcel_fail(parcel, -ENOMEM, name, "does not fit: out of memory");
}

void parcel_put_fd(struct parcel *parcel, const char *name, int fd)
{
	put_descriptor(parcel, name, fd, false);
}

void parcel_give_fd(struct parcel *parcel, const char *name, int fd)
{
	put_descriptor(parcel, name, fd, true);
}

static uint64_t load_integer(const void *member, size_t size)
{
	switch (size) {
	case sizeof(uint8_t):
		return *(const uint8_t *)member;
	case sizeof(uint16_t):
		return *(const uint16_t *)member;
	case sizeof(uint32_t):
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

void parcel_put_members(struct parcel *parcel, const struct parcel_member *table,
			const void *object)
{
	for (; table->name; table++) {
		const char *member = (const char *)object + table->offset;

		if (table->type == PARCEL_MEMBER_NUMBER)
			parcel_put_number(parcel, table->name, load_integer(member, table->size));
		else if (table->type == PARCEL_MEMBER_BYTES)
			parcel_put_bytes(parcel, table->name, member, table->size);
		else
			parcel_put_text(parcel, table->name, member);
	}
}
