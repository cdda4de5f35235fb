/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/pattern.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define STAMP_WORDS (sizeof(struct stamp) / sizeof(uint64_t))

/* The words after the stamp: an arithmetic series, which is quick to make and never repeats. */
struct series {
	uint64_t next, step;
};

static struct series series_for(const struct stamp *stamp)
{
	uint64_t state = stamp->seed;

	state = random_next(&state) ^ stamp->lba;
	state = random_next(&state) ^ ((uint64_t)stamp->job << 32 | stamp->generation);

	uint64_t first = random_next(&state);

	return (struct series){first, random_next(&state) | 1};
}

void pattern_fill(void *blocks, uint32_t block_size, uint32_t count, struct stamp stamp)
{
	const size_t length = block_size / sizeof(uint64_t);

	for (uint64_t *words = blocks; count--; words += length, stamp.lba++) {
		struct series series = series_for(&stamp);

		memcpy(words, &stamp, sizeof(stamp));
		for (size_t i = STAMP_WORDS; i < length; i++, series.next += series.step)
			words[i] = series.next;
	}
}

/* The offset of the first wrong byte after the stamp, or 0. */
static size_t find_damage(const uint64_t *words, size_t length, const struct stamp *stamp)
{
	struct series series = series_for(stamp);

	for (size_t i = STAMP_WORDS; i < length; i++, series.next += series.step)
		if (unlikely(words[i] != series.next))
			return i * sizeof(uint64_t) + __builtin_ctzll(words[i] ^ series.next) / 8;
	return 0;
}

static int describe_wrong_stamp(const uint64_t *words, size_t length, const struct stamp *expected,
				struct error *error)
{
	struct stamp found;

	memcpy(&found, words, sizeof(found));
	if (!words[0] && memcmp(words, words + 1, (length - 1) * sizeof(*words)) == 0)
		return error_set(error, -EILSEQ, "it is all zeros");
	if (find_damage(words, length, &found))
		return error_set(error, -EILSEQ, "its stamp is damaged, or the data is not ours");
	if (found.seed != expected->seed)
		return error_set(error, -EILSEQ, "it is from another run, with seed %" PRIu64,
				 found.seed);
	if (found.lba != expected->lba || found.job != expected->job)
		return error_set(error, -EILSEQ, "it holds what job %u wrote to LBA %" PRIu64,
				 found.job, found.lba);
	return error_set(error, -EILSEQ, "it is stale: generation %u instead of %u",
			 found.generation, expected->generation);
}

static int check_block(const uint64_t *words, size_t length, const struct stamp *stamp,
		       struct error *error)
{
	if (memcmp(words, stamp, sizeof(*stamp)) != 0)
		return describe_wrong_stamp(words, length, stamp, error);

	size_t offset = find_damage(words, length, stamp);

	return offset ? error_set(error, -EILSEQ, "byte %zu is wrong", offset) : 0;
}

int pattern_check(const void *blocks, uint32_t block_size, uint32_t count, struct stamp stamp,
		  struct error *error)
{
	const size_t length = block_size / sizeof(uint64_t);

	for (const uint64_t *words = blocks; count--; words += length, stamp.lba++)
		if (check_block(words, length, &stamp, error))
			return error_prefix(error, "mismatch at LBA %" PRIu64, stamp.lba);
	return 0;
}

int pattern_check_earlier(const void *blocks, uint32_t block_size, uint32_t count, uint64_t lba,
			  const uint64_t *seed, struct error *error)
{
	for (const uint8_t *block = blocks; count--; block += block_size, lba++) {
		struct stamp stamp;

		memcpy(&stamp, block, sizeof(stamp));
		if (unlikely(!stamp.generation ||
			     (stamp.lba != lba && !pattern_is_ours(block, block_size))))
			return error_set(error, -EILSEQ,
					 "mismatch at LBA %" PRIu64 ": no verified run wrote it; a "
					 "read load never writes, so run -w write --verify first",
					 lba);
		stamp.lba = lba;
		stamp.seed = seed ? *seed : stamp.seed;
		if (pattern_check(block, block_size, 1, stamp, error))
			return error->code;
	}
	return 0;
}

bool pattern_is_ours(const void *block, uint32_t block_size)
{
	struct stamp stamp;

	memcpy(&stamp, block, sizeof(stamp));
	return !find_damage(block, block_size / sizeof(uint64_t), &stamp);
}
