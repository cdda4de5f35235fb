/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a volume store may show, now and after a crash. It knows nothing of how the store works.
 *
 * Each write has a value of its own, and 0 stands for zeros. A block lists the values that it may
 * hold. One is superseded when a later write is acknowledged, and from then on only a power cut may
 * bring it back. It leaves the list when that later write is known to be durable.
 */
#pragma once

#include "nvme/bdev/volume/volume.h"

#define MODEL_VOLUMES 6
#define MODEL_MAX_VALUES 10
#define MODEL_GROUPS 3 /* runs of blocks that are modelled; a wide volume has gaps between them */
#define MODEL_GROUP_SIZE (3 * VOLUME_CLUSTER_SIZE)
#define MODEL_NONE (-1)

struct model_block {
	unsigned count;
	struct model_value {
		uint32_t value;
		uint32_t superseded_at;	      /* or 0 */
		uint32_t in_flight, ended_at; /* of the writes that have this value */
	} values[MODEL_MAX_VALUES];
};

/* What calls change. */
struct model_facts {
	bool exists, is_thick, is_read_only;
	int parent;
	unsigned identity, name; /* numbers, from which the UUID and the name are made */
	uint32_t block_count;	 /* of those that are modelled */
};

struct volume_model {
	uint32_t block_size;
	bool is_wide;
	uint32_t clock; /* also gives out values, identities and names */
	/* These differ while a call is under way. A crash must leave one of them, whole. */
	struct model_facts before[MODEL_VOLUMES], after[MODEL_VOLUMES];
	struct model_block *blocks[MODEL_VOLUMES];
};

void model_init(struct volume_model *model, uint32_t block_size, bool is_wide);
void model_duplicate(struct volume_model *copy, const struct volume_model *model);
void model_destroy(struct volume_model *model);

static inline uint32_t model_group_blocks(const struct volume_model *model)
{
	return MODEL_GROUP_SIZE / model->block_size;
}

static inline uint32_t model_max_blocks(const struct volume_model *model)
{
	return MODEL_GROUPS * model_group_blocks(model);
}

/* Where a modelled block is in its volume, and the size of a volume that has `block_count`. */
uint64_t model_place(const struct volume_model *model, uint32_t block);
uint64_t model_size(const struct volume_model *model, uint32_t block_count);

void model_name(const struct model_facts *facts, char name[VOLUME_NAME_SIZE]);
void model_uuid(const struct model_facts *facts, uint8_t uuid[16]);

/* Whether the store's list is exactly these facts. */
bool model_matches(const struct volume_model *model, const struct model_facts *facts,
		   const struct volume_info *volumes, unsigned count);

void model_fill(const struct volume_model *model, uint8_t *bytes, uint32_t block, uint32_t value);

/* The value that a block's bytes stand for, or -1 if no write to that block had them. */
int64_t model_read_value(const struct volume_model *model, const uint8_t *bytes, uint32_t block);

void block_set(struct model_block *block, uint32_t value);

/* A write begins and ends. An acknowledged one supersedes those that ended before it began. */
void block_begin(struct model_block *block, uint32_t value);
void block_end(struct model_block *block, uint32_t value, uint32_t now);
void block_supersede(struct model_block *block, uint32_t began_at, uint32_t now, bool is_durable);

bool block_may_hold(const struct model_block *block, int64_t value, bool may_have_lost_cache);

/* A new daemon has read `value`, which the block lists. */
void block_settle_on(struct model_block *block, uint32_t value, uint32_t now);

/* What had been acknowledged by then is durable. */
void block_flush(struct model_block *block, uint32_t time);

/* The device has lost its cache, so whatever was not durable may be gone. */
void block_doubt(struct model_block *block);
