/* SPDX-License-Identifier: BSD-3-Clause */
/* The receiving end of a byte stream: what a socket and the TCP engine both deliver to. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct stream_reader {
	/*
	 * Takes the next bytes and returns how many. Fewer than `length` pauses delivery: the
	 * stream keeps the rest until it is told to resume.
	 */
	size_t (*take)(struct stream_reader *reader, const uint8_t *bytes, size_t length);

	/* The engine drops what `take` refuses, unacknowledged, where it would keep it. */
	bool drops_refused;

	/*
	 * While `sink_room` is non-zero, the next bytes belong at `sink`. Instead of calling
	 * `take`, a stream may put up to that many there itself and then call `sink_filled`. What
	 * it writes there without reporting it (a segment with a bad checksum) does no harm.
	 */
	uint8_t *sink;
	size_t sink_room;
	void (*sink_filled)(struct stream_reader *reader, size_t length);
};
