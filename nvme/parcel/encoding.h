/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of this folder share. Numbers are little-endian. */
#pragma once

#include "nvme/parcel/parcel.h"

#include <stdatomic.h>

#define PARCEL_MAX_DEPTH 16
#define PARCEL_MAX_SIZE UINT32_MAX

enum field_type {
	FIELD_NUMBER = 1, /* 0 to 8 bytes */
	FIELD_BYTES = 2,
	FIELD_TEXT = 3,	      /* with its NUL */
	FIELD_DESCRIPTOR = 4, /* a number: its place among the parcel's descriptors */
	FIELD_GROUP = 5,      /* fields */
};

/* The name follows, and then the value. */
struct field_header {
	uint8_t type, name_length;
	uint32_t value_size;
} __attribute__((packed));

struct parcel_descriptor {
	_Atomic int fd; /* -1 once it has been taken */
	bool is_owned;
};

struct parcel {
	uint8_t *bytes;
	size_t size, capacity;
	struct parcel_descriptor *descriptors;
	size_t descriptor_count, descriptor_capacity;
	size_t open_groups[PARCEL_MAX_DEPTH]; /* the offsets of their headers */
	unsigned depth;
	atomic_bool has_failed;
	struct error failure;
};

/* Keeps the first failure only. */
void parcel_fail(struct parcel *parcel, int code, const char *name, const char *problem);

/* These return false if memory is short. The second then closes an owned descriptor. */
bool parcel_grow(struct parcel *parcel, size_t capacity);
bool parcel_add_descriptor(struct parcel *parcel, int fd, bool is_owned);
