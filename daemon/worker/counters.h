/* SPDX-License-Identifier: BSD-3-Clause */
/* What each worker counts. The names are public: nvmfx_get_status reports them. */
#pragma once

#include "nvmfx/util.h"

#define WORKER_COUNTERS(X)                                                                         \
	X(xdp_commands)                                                                            \
	X(socket_commands)                                                                         \
	X(socket_zero_copy_sends)                                                                  \
	X(rdma_commands)                                                                           \
	X(xdp_rx_frames)                                                                           \
	X(xdp_rx_malformed)                                                                        \
	X(xdp_rx_no_flow)                                                                          \
	X(xdp_rx_forwarded)                                                                        \
	X(xdp_tx_frames)                                                                           \
	X(xdp_tx_super_frames)                                                                     \
	X(xdp_tx_dropped)                                                                          \
	X(lifts)                                                                                   \
	X(hand_backs)                                                                              \
	X(core_moves)                                                                              \
	X(buffer_waits)                                                                            \
	X(pdu_errors)                                                                              \
	X(data_digest_errors)                                                                      \
	X(tls_handshakes)                                                                          \
	X(tls_handshake_errors)                                                                    \
	X(tls_record_errors)

/* Totals of all the TCP engines on one thread. */
struct tcp_counters {
	counter_t segments_in, segments_out;
	counter_t bad_checksums, out_of_order, retransmits, timeouts;
	counter_t tail_probes; /* not among `retransmits`: a delayed ACK causes one too */
	counter_t ce_received, ecn_reductions;
};

struct worker_counters {
#define DECLARE_COUNTER(name) counter_t name;
	WORKER_COUNTERS(DECLARE_COUNTER)
#undef DECLARE_COUNTER
	struct tcp_counters tcp;
};

typedef void counter_visitor(void *context, const char *name, uint64_t value);

struct worker;

/* Visits each counter's sum over `count` workers. From any thread. */
void worker_counters_report(const struct worker *workers, unsigned count, counter_visitor *visit,
			    void *context);
