/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/counters.h"

#include "daemon/worker/worker.h"

#define OWN_COUNTER(name) {#name, offsetof(struct worker_counters, name)},
#define TCP_COUNTER(name)                                                                          \
	{                                                                                          \
		"tcp_" #name, offsetof(struct worker_counters, tcp.name)                           \
	}

static const struct {
	const char *name;
	size_t offset;
} counters[] = {TCP_COUNTER(segments_in),    TCP_COUNTER(segments_out), TCP_COUNTER(bad_checksums),
		TCP_COUNTER(out_of_order),   TCP_COUNTER(retransmits),	TCP_COUNTER(timeouts),
		TCP_COUNTER(tail_probes),    TCP_COUNTER(ce_received),	TCP_COUNTER(ecn_reductions),
		WORKER_COUNTERS(OWN_COUNTER)};

void worker_counters_report(const struct worker *workers, unsigned count, counter_visitor *visit,
			    void *context)
{
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++) {
		uint64_t sum = 0;

		for (unsigned w = 0; w < count; w++)
			sum += counter_read((const counter_t *)((const char *)&workers[w].counters +
								counters[i].offset));
		visit(context, counters[i].name, sum);
	}
}
