/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a daemon hands to its successor: a tree of named fields, which are numbers, bytes,
 * descriptors and groups of fields. docs/internals/upgrade.md has the encoding.
 *
 * A later release must read what this one writes. So a field is never a raw struct, a pointer or
 * the value of an enum that may be renumbered, and its name never gets another meaning. A field
 * that is missing reads as zero or empty, and one that is unknown is skipped. Times of clock_now()
 * mean the same in both processes. A list is a name that is repeated.
 *
 * A parcel's memory stays out of core files, so it may hold keys and hosts' data. One thread at a
 * time writes to a parcel. Any number may read one, each through nodes of its own.
 */
#pragma once

#include "nvme/support/error.h"

#include <stddef.h>

/* Raise it when a release writes something that an earlier one must not skip. */
#define PARCEL_VERSION 1
#define PARCEL_OLDEST_VERSION 1 /* that this release reads */

struct parcel;

/* NULL if memory is short. */
struct parcel *parcel_create(void);

/* Closes the descriptors that it owns. It accepts NULL. */
void parcel_free(struct parcel *parcel);

/* The first failure of any call that writes or reads, which those calls do not return. */
int parcel_check(const struct parcel *parcel, struct error *error);

/* Writing. A name has 1 to 255 bytes. Groups nest at most 16 deep. */

void parcel_begin(struct parcel *parcel, const char *name);
void parcel_end(struct parcel *parcel);

/* For flags too. Cast a signed number both ways. */
void parcel_put_number(struct parcel *parcel, const char *name, uint64_t number);
void parcel_put_bytes(struct parcel *parcel, const char *name, const void *bytes, size_t size);
void parcel_put_text(struct parcel *parcel, const char *name, const char *text); /* or NULL */

/* For bytes that are in pieces. Fill the room before the next call. NULL on failure. */
void *parcel_put_room(struct parcel *parcel, const char *name, size_t size);

/*
 * The first borrows `fd`, which must stay open until the parcel is sent. The second closes it with
 * the parcel. Both write nothing for a negative one.
 */
void parcel_put_fd(struct parcel *parcel, const char *name, int fd);
void parcel_give_fd(struct parcel *parcel, const char *name, int fd);

/* Reading. It is fastest in the order of writing, and slowest for a name that is missing. */

/* A group. It is a value: copy it freely. A zeroed one is a group that is missing. */
struct parcel_node {
	struct parcel *parcel;
	const uint8_t *start, *end;
	const uint8_t *cursor; /* where the next search starts */
};

static inline bool parcel_exists(const struct parcel_node *node)
{
	return node && node->start;
}

/* Each of these accepts a NULL `node`. A field of another type is a failure, and reads as zero. */
bool parcel_has(struct parcel_node *node, const char *name);
struct parcel_node parcel_get_group(struct parcel_node *node, const char *name);
uint64_t parcel_get_number(struct parcel_node *node, const char *name);

/* For an index, a length or an enum: one above `max` is a failure, and reads as zero. */
uint64_t parcel_get_at_most(struct parcel_node *node, const char *name, uint64_t max);

/* These point into the parcel, with no alignment. NULL if the field is missing. */
const void *parcel_get_bytes(struct parcel_node *node, const char *name, size_t *size);
const char *parcel_get_text(struct parcel_node *node, const char *name);

/* Copies bytes or text, zeroes the rest and returns the size. More than `capacity` is a failure. */
size_t parcel_copy(struct parcel_node *node, const char *name, void *to, size_t capacity);

/* The caller owns it. It is close-on-exec. -1 if it is missing or has been taken. */
int parcel_take_fd(struct parcel_node *node, const char *name);

/* The group of this name that follows `previous`, or with NULL the first. */
struct parcel_node parcel_next_group(const struct parcel_node *node, const char *name,
				     const struct parcel_node *previous);

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared. */
#define parcel_for_each(each, node, name)                                                          \
	for (struct parcel_node each = parcel_next_group(node, name, NULL); each.start;            \
	     each = parcel_next_group(node, name, &each))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Tables, so that a struct's plain members are listed once for both directions. */

struct parcel_member {
	const char *name; /* NULL ends the table */
	uint32_t offset, size;
	enum {
		PARCEL_MEMBER_NUMBER, /* an integer or bool; not a bit-field */
		PARCEL_MEMBER_BYTES,  /* an array of bytes, or a struct that NVMe defines */
		PARCEL_MEMBER_TEXT,   /* an array of char */
	} type;
	uint32_t max; /* of a number; 0 for all that fits */
};

/* The name is spelled out, so that renaming a member does not change the format. */
#define PARCEL_MEMBER(kind, name, type, member, max)                                               \
	{                                                                                          \
		name, offsetof(type, member), sizeof(((type *)0)->member), PARCEL_MEMBER_##kind,   \
			max                                                                        \
	}
#define PARCEL_NUMBER(name, type, member) PARCEL_MEMBER(NUMBER, name, type, member, 0)
#define PARCEL_BYTES(name, type, member) PARCEL_MEMBER(BYTES, name, type, member, 0)
#define PARCEL_TEXT(name, type, member) PARCEL_MEMBER(TEXT, name, type, member, 0)

/* For an index, a length or an enum. So a release refuses a value that only a later one has. */
#define PARCEL_AT_MOST(name, type, member, max) PARCEL_MEMBER(NUMBER, name, type, member, max)

void parcel_put_members(struct parcel *parcel, const struct parcel_member *table,
			const void *object);

/* A member whose field is missing keeps its value. One that does not fit is a failure. */
void parcel_get_members(struct parcel_node *node, const struct parcel_member *table, void *object);
