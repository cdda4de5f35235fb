/* SPDX-License-Identifier: BSD-3-Clause */
/* For those who write a struct of theirs to a parcel, and read it back. */
#pragma once

#include "nvme/parcel/parcel.h"

#include <assert.h>
#include <string.h>

/*
 * Names the members of a struct that are in none of its tables: those that are written by other
 * means, rebuilt, or of no use to a successor. scripts/check_upgrade_members.py then refuses a
 * member of that struct which is named in neither place, so that a new one cannot be forgotten.
 */
#define PARCEL_OTHER_MEMBERS(type, ...) static_assert(sizeof(type), "")

/* For an enum whose values are written as they are. A new value goes at its end. */
#define PARCEL_FIXED_VALUE(name, value)                                                            \
	static_assert((name) == (value), "a later release must read this number as " #name)

/* For an array of bytes or fixed-width numbers that is mostly unused. Its last zeros are left out.
 */
static inline void parcel_put_array(struct parcel *parcel, const char *name, const void *array,
				    size_t size)
{
	static const uint8_t zeros[256];
	const uint8_t *bytes = array;

	while (size >= sizeof(zeros) &&
	       memcmp(bytes + size - sizeof(zeros), zeros, sizeof(zeros)) == 0)
		size -= sizeof(zeros);
	while (size && !bytes[size - 1])
		size--;
	parcel_put_bytes(parcel, name, array, size);
}

/* Into a zeroed array, of which it touches no more than it must. */
static inline void parcel_get_array(struct parcel_node *node, const char *name, void *array,
				    size_t capacity)
{
	size_t size;
	const void *bytes = parcel_get_bytes(node, name, &size);

	if (size > capacity)
		parcel_copy(node, name, array, capacity); /* which fails the parcel */
	else if (size)
		memcpy(array, bytes, size);
}

/* A group that holds only the members in a table. */
static inline void parcel_put_struct(struct parcel *parcel, const char *name,
				     const struct parcel_member *table, const void *object)
{
	parcel_begin(parcel, name);
	parcel_put_members(parcel, table, object);
	parcel_end(parcel);
}

static inline void parcel_get_struct(struct parcel_node *node, const char *name,
				     const struct parcel_member *table, void *object)
{
	struct parcel_node group = parcel_get_group(node, name);

	parcel_get_members(&group, table, object);
}
