/* SPDX-License-Identifier: BSD-3-Clause */
/* The namespaces that one host has seen, as a sorted array. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

struct parcel;
struct parcel_node;
struct seen_namespace;
struct seen_set;

/* Adding and copying fail only for lack of memory. */
struct seen_namespace *seen_find(const struct seen_set *set, uint32_t nsid);
struct seen_namespace *seen_find_or_add(struct seen_set *set, uint32_t nsid);
void seen_remove(struct seen_set *set, uint32_t nsid);
bool seen_copy(struct seen_set *copy, const struct seen_set *set);
json_object *seen_encode(const struct seen_set *set);
int seen_decode(struct seen_set *set, const json_object *list, struct error *error);

/* For an upgrade. Loading, into a new set, fails only for lack of memory. */
void seen_save(const struct seen_set *set, struct parcel *parcel);
bool seen_load(struct seen_set *set, struct parcel_node *node);
