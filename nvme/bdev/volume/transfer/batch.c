/* SPDX-License-Identifier: BSD-3-Clause */
/* A batch's ranges as calls and replies have them. */
#include "nvme/bdev/volume/transfer/transfer.h"

json_object *volume_batch_describe(const struct volume_batch *batch)
{
	json_object *ranges = json_object_new_array();

	for (unsigned i = 0; i < batch->count; i++) {
		json_object *range = json_append(ranges, json_object_new_object());

		json_set_number(range, "offset", batch->ranges[i].offset);
		json_set_number(range, "size", batch->ranges[i].size);
		if (batch->ranges[i].is_zeros)
			json_set_flag(range, "zeros", true);
	}
	return ranges;
}

static bool is_next(const struct volume_range *range, uint64_t at, uint64_t end)
{
	return range->size && (range->offset | range->size) % VOLUME_GRANULE_SIZE == 0 &&
	       range->offset >= at && range->offset <= end && range->size <= end - range->offset;
}

int volume_batch_parse(struct volume_batch *batch, const json_object *ranges, struct error *error)
{
	uint64_t at = batch->start;

	if (!json_object_is_type(ranges, json_type_array) || json_count(ranges) > BATCH_MAX_RANGES)
		return error_set(error, -EINVAL, "ranges: must be an array of at most %d",
				 BATCH_MAX_RANGES);
	batch->count = json_count(ranges);
	batch->data_size = 0;
	for (unsigned i = 0; i < batch->count; i++) {
		struct volume_range *range = &batch->ranges[i];

		*range = (struct volume_range){json_get_number(json_at(ranges, i), "offset"),
					       json_get_number(json_at(ranges, i), "size"),
					       json_get_flag(json_at(ranges, i), "zeros")};
		if (!is_next(range, at, batch->end))
			return error_set(
				error, -EINVAL,
				"ranges: each must be whole 4 KiB, after the one before, and "
				"between start and end");
		at = range->offset + range->size;
		batch->data_size += range->is_zeros ? 0 : range->size;
	}
	if (batch->start > batch->end || batch->data_size > BATCH_MAX_DATA)
		return error_set(
			error, -EINVAL,
			"start must not follow end, nor the ranges have over %zu MiB of data",
			(size_t)(BATCH_MAX_DATA / MIB));
	return 0;
}
