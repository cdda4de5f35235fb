/* SPDX-License-Identifier: BSD-3-Clause */
/* The way out where there is none. */
#include "daemon/net/xdp/transmit.h"

static bool is_ready(struct transmitter *transmitter, uint32_t mtu)
{
	(void)transmitter, (void)mtu;
	return true;
}

static void add(struct transmitter *transmitter, const struct frame_template *template,
		const struct tcp_output *output, struct send_queue *payload)
{
	(void)template, (void)output, (void)payload;
	counter_add(&transmitter->counters->xdp_tx_dropped, 1);
}

static void do_nothing(struct transmitter *transmitter)
{
	(void)transmitter;
}

void discarding_transmitter_init(struct transmitter *transmitter, struct worker *worker)
{
	static const struct transmitter_ops ops = {is_ready, add, do_nothing, do_nothing};

	*transmitter = (struct transmitter){&ops, FRAME_MAX_SUPER_PAYLOAD, &worker->counters};
}
