/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/volume_model.h"

#include <stdio.h>
#include <stdlib.h>

/* In clusters. The later ones lie across powers of two, where a store's tables are likely to end.
 */
static const uint64_t wide_group_starts[MODEL_GROUPS] = {0, 511, 4094};

static size_t blocks_size(const struct volume_model *model)
{
	return model_max_blocks(model) * sizeof(struct model_block);
}

void model_init(struct volume_model *model, uint32_t block_size, bool is_wide)
{
	*model = (struct volume_model){.block_size = block_size, .is_wide = is_wide};
	for (unsigned i = 0; i < MODEL_VOLUMES; i++) {
		model->blocks[i] = calloc(1, blocks_size(model));
		assert(model->blocks[i]);
	}
}

void model_duplicate(struct volume_model *copy, const struct volume_model *model)
{
	*copy = *model;
	for (unsigned i = 0; i < MODEL_VOLUMES; i++) {
		copy->blocks[i] = malloc(blocks_size(model));
		assert(copy->blocks[i]);
		memcpy(copy->blocks[i], model->blocks[i], blocks_size(model));
	}
}

void model_destroy(struct volume_model *model)
{
	for (unsigned i = 0; i < MODEL_VOLUMES; i++)
		free(model->blocks[i]);
}

uint64_t model_place(const struct volume_model *model, uint32_t block)
{
	if (!model->is_wide)
		return block;
	return wide_group_starts[block / model_group_blocks(model)] *
		       (VOLUME_CLUSTER_SIZE / model->block_size) +
	       block % model_group_blocks(model);
}

uint64_t model_size(const struct volume_model *model, uint32_t block_count)
{
	return (model_place(model, block_count - 1) + 1) * model->block_size;
}

void model_name(const struct model_facts *facts, char name[VOLUME_NAME_SIZE])
{
	snprintf(name, VOLUME_NAME_SIZE, "volume %u", facts->name);
}

void model_uuid(const struct model_facts *facts, uint8_t uuid[16])
{
	memset(uuid, 0x77, 16);
	memcpy(uuid, &facts->identity, sizeof(facts->identity));
}

static bool describes(const struct volume_model *model, const struct model_facts *all,
		      unsigned index, const struct volume_info *info)
{
	const struct model_facts *facts = &all[index];
	uint8_t uuid[16], parent_uuid[16] = {0};
	char name[VOLUME_NAME_SIZE];

	model_name(facts, name);
	model_uuid(facts, uuid);
	if (facts->parent != MODEL_NONE)
		model_uuid(&all[facts->parent], parent_uuid);
	return memcmp(info->uuid, uuid, sizeof(uuid)) == 0 && strcmp(info->name, name) == 0 &&
	       memcmp(info->parent_uuid, parent_uuid, sizeof(uuid)) == 0 &&
	       info->size == model_size(model, facts->block_count) &&
	       info->is_read_only == facts->is_read_only &&
	       (facts->is_read_only || info->is_thick == facts->is_thick);
}

bool model_matches(const struct volume_model *model, const struct model_facts *facts,
		   const struct volume_info *volumes, unsigned count)
{
	unsigned expected = 0, found = 0;

	for (unsigned index = 0; index < MODEL_VOLUMES; index++) {
		expected += facts[index].exists;
		for (unsigned i = 0; facts[index].exists && i < count; i++)
			found += describes(model, facts, index, &volumes[i]);
	}
	return found == expected && count == expected;
}

void model_fill(const struct volume_model *model, uint8_t *bytes, uint32_t block, uint32_t value)
{
	const uint32_t stamp[2] = {value, block};

	memcpy(bytes, stamp, sizeof(stamp));
	for (size_t size = sizeof(stamp); size < model->block_size; size *= 2)
		memcpy(bytes + size, bytes, size);
}

int64_t model_read_value(const struct volume_model *model, const uint8_t *bytes, uint32_t block)
{
	uint32_t stamp[2];

	memcpy(stamp, bytes, sizeof(stamp));
	if (stamp[1] != (stamp[0] ? block : 0) ||
	    memcmp(bytes, bytes + sizeof(stamp), model->block_size - sizeof(stamp)) != 0)
		return -1;
	return stamp[0];
}

void block_set(struct model_block *block, uint32_t value)
{
	block->count = 1;
	block->values[0] = (struct model_value){.value = value};
}

/* Adds it if need be. */
static struct model_value *find_value(struct model_block *block, uint32_t value)
{
	for (unsigned i = 0; i < block->count; i++)
		if (block->values[i].value == value)
			return &block->values[i];
	assert(block->count < MODEL_MAX_VALUES);
	block->values[block->count] = (struct model_value){.value = value};
	return &block->values[block->count++];
}

void block_begin(struct model_block *block, uint32_t value)
{
	struct model_value *found = find_value(block, value);

	found->superseded_at = 0;
	found->in_flight++;
}

void block_end(struct model_block *block, uint32_t value, uint32_t now)
{
	struct model_value *found = find_value(block, value);

	found->in_flight--;
	found->ended_at = now;
}

void block_supersede(struct model_block *block, uint32_t began_at, uint32_t now, bool is_durable)
{
	for (unsigned i = block->count; i-- > 0;) {
		struct model_value *each = &block->values[i];

		if (each->in_flight || each->ended_at >= began_at)
			continue;
		if (is_durable)
			*each = block->values[--block->count];
		else if (!each->superseded_at)
			each->superseded_at = now;
	}
}

bool block_may_hold(const struct model_block *block, int64_t value, bool may_have_lost_cache)
{
	for (unsigned i = 0; i < block->count; i++)
		if (block->values[i].value == value)
			return may_have_lost_cache || !block->values[i].superseded_at;
	return false;
}

void block_settle_on(struct model_block *block, uint32_t value, uint32_t now)
{
	for (unsigned i = 0; i < block->count; i++) {
		block->values[i].in_flight = 0;
		if (block->values[i].value == value)
			block->values[i].superseded_at = 0;
		else if (!block->values[i].superseded_at)
			block->values[i].superseded_at = now;
	}
}

void block_flush(struct model_block *block, uint32_t time)
{
	for (unsigned i = block->count; i-- > 0;)
		if (block->values[i].superseded_at && block->values[i].superseded_at <= time)
			block->values[i] = block->values[--block->count];
}

void block_doubt(struct model_block *block)
{
	for (unsigned i = 0; i < block->count; i++)
		block->values[i].superseded_at = 0;
}
