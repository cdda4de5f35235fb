/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One ACK normally answers a whole batch of input. DCTCP's sender counts the bytes that are
 * acknowledged with ECE, so a batch in which the echo changes gets an ACK for each run of bytes.
 */
#include "daemon/net/engine/ecn.h"

#include "daemon/net/engine/engine.h"

#include <netinet/ip.h>
#include <string.h>

#define DCTCP_GAIN (1.0 / 16)
#define DCTCP_MIN_ALPHA (1.0 / 65536)

static bool is_dctcp(const struct tcp_engine *engine)
{
	return engine->sender.congestion.control == CONGESTION_DCTCP;
}

void ecn_init(struct tcp_engine *engine)
{
	engine->ecn = (struct tcp_ecn){.alpha = 1, .window_end = engine->sender.unacknowledged};
	engine->sender.reduction.end = engine->sender.unacknowledged - 1;
}

/* RFC 8257, 3.3. */
static void estimate_marked_share(struct tcp_ecn *ecn, const struct tcp_sender *sender,
				  const struct segment_header *header)
{
	uint32_t acknowledged = seq_distance(sender->unacknowledged, header->ack);

	ecn->bytes_acknowledged += acknowledged;
	if (header->flags & TCP_ECE)
		ecn->bytes_marked += acknowledged;
	if (!acknowledged || !seq_after(header->ack, ecn->window_end))
		return;
	ecn->alpha +=
		DCTCP_GAIN * ((double)ecn->bytes_marked / ecn->bytes_acknowledged - ecn->alpha);
	if (ecn->alpha < DCTCP_MIN_ALPHA)
		ecn->alpha = 0;
	ecn->window_end = sender->next;
	ecn->bytes_acknowledged = ecn->bytes_marked = 0;
}

static void take_echo(struct tcp_engine *engine, const struct segment_header *header)
{
	struct tcp_sender *sender = &engine->sender;
	bool is_echo = header->flags & TCP_ECE;

	if (is_dctcp(engine))
		estimate_marked_share(&engine->ecn, sender, header);
	/* The path is congested even if a loss proves spurious. */
	if (is_echo)
		sender->undo.is_possible = false;
	/* The peer repeats its echo until CWR reaches it, with the first byte past `end`. */
	if (!seq_after(header->ack, sender->reduction.end))
		return;
	if (is_echo) {
		reduction_start_for_marks(sender, engine->ecn.alpha);
		counter_add(&engine->counters->ecn_reductions, 1);
	} else {
		sender->reduction.end = header->ack - 1; /* it must not fall half a wrap behind */
	}
}

static void change_echo(struct tcp_engine *engine)
{
	struct tcp_receiver *receiver = &engine->receiver;
	uint32_t *changes = engine->ecn.echo_changes, count = receiver->echo_change_count;

	engine->ecn.echoes = !engine->ecn.echoes;
	receiver->ack_at = 0;
	/* A run that is empty, or has no room, joins those on both sides of it. */
	if (count && (changes[count - 1] == receiver->next || count == ECN_MAX_ECHO_CHANGES))
		receiver->echo_change_count--;
	else if (receiver->next != receiver->last_ack)
		changes[receiver->echo_change_count++] = receiver->next;
}

static void take_mark(struct tcp_engine *engine, const struct segment *segment)
{
	bool has_cwr = segment->header.flags & TCP_CWR, echoes = engine->ecn.echoes;
	bool is_marked = segment->payload_length && segment->header.ecn == IPTOS_ECN_CE;

	counter_add(&engine->counters->ce_received, is_marked);
	if (!is_dctcp(engine))
		echoes = is_marked || (echoes && !has_cwr);
	else if (segment->payload_length)
		echoes = is_marked;
	if (echoes != engine->ecn.echoes)
		change_echo(engine);
	/* The peer's window may now be too small to cause an ACK. */
	if (has_cwr && segment->payload_length)
		engine->receiver.ack_at = 0;
}

void ecn_take(struct tcp_engine *engine, const struct segment *segment)
{
	take_echo(engine, &segment->header);
	take_mark(engine, segment);
}

void ecn_mark(struct tcp_engine *engine, struct segment_header *header, bool has_new_data)
{
	struct reduction *reduction = &engine->sender.reduction;

	/* A switch that is set up for DCTCP drops early whatever it cannot mark. */
	if (has_new_data || is_dctcp(engine))
		header->ecn = IPTOS_ECN_ECT0;
	if (engine->ecn.echoes)
		header->flags |= TCP_ECE;
	if (has_new_data && reduction->owes_cwr) {
		header->flags |= TCP_CWR;
		reduction->owes_cwr = false;
	}
}

void ecn_acknowledge_before_change(struct tcp_engine *engine, struct segment_header *header)
{
	struct tcp_receiver *receiver = &engine->receiver;
	uint32_t *changes = engine->ecn.echo_changes;

	receiver_acknowledge_part(receiver, changes[0], header);
	ecn_mark(engine, header, false);
	if (receiver->echo_change_count % 2)
		header->flags ^= TCP_ECE;
	memmove(changes, changes + 1, --receiver->echo_change_count * sizeof(*changes));
}
