/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/reduction.h"

#include "daemon/net/engine/sender.h"

bool reduction_is_due(const struct tcp_sender *sender)
{
	return !sender->reduction.is_active ||
	       !seq_before(sender->unacknowledged, sender->reduction.end);
}

void reduction_finish(struct tcp_sender *sender)
{
	if (sender->reduction.is_active)
		sender->congestion.window = sender->congestion.threshold;
	sender->reduction.is_active = false;
}

static void start(struct tcp_sender *sender)
{
	reduction_finish(sender);
	sender->reduction = (struct reduction){
		.is_active = true,
		.owes_cwr = sender->has_ecn,
		.end = sender->next,
		.window_before = sender->congestion.window,
		.flight = sender->next - sender->unacknowledged,
	};
}

static void set_window(struct tcp_sender *sender, uint32_t delivered)
{
	struct reduction *reduction = &sender->reduction;
	struct congestion *congestion = &sender->congestion;
	uint32_t pipe = sender_pipe(sender), threshold = congestion->threshold;
	uint64_t allowed;

	reduction->delivered += delivered;
	if (pipe > threshold) {
		/* A flight that was below the threshold must not make the proportion exceed one. */
		uint64_t share = howmany(reduction->delivered * threshold,
					 MAX(reduction->flight, threshold));

		allowed = share - MIN(share, reduction->sent);
	} else {
		/* The slow-start reduction bound. */
		uint64_t saved = reduction->delivered - MIN(reduction->delivered, reduction->sent);

		allowed = MIN(threshold - pipe, MAX(saved, delivered) + congestion->segment_size);
	}
	congestion->window = MIN(pipe + allowed, CONGESTION_MAX_WINDOW);
}

void reduction_start_for_loss(struct tcp_sender *sender)
{
	if (reduction_is_due(sender)) {
		start(sender);
		congestion_reduce(&sender->congestion);
	} else {
		congestion_deepen_reduction(&sender->congestion, sender->reduction.window_before);
		sender->reduction.end = sender->next;
	}
	set_window(sender, 0);
}

void reduction_start_for_marks(struct tcp_sender *sender, double marked_share)
{
	start(sender);
	congestion_reduce_for_marks(&sender->congestion, marked_share);
	set_window(sender, 0);
}

void reduction_advance(struct tcp_sender *sender, uint32_t delivered)
{
	if (!seq_before(sender->unacknowledged, sender->reduction.end))
		reduction_finish(sender);
	else if (delivered)
		set_window(sender, delivered);
}
