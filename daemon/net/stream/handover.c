/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Lifting a connection out of the kernel, and handing it back, with data in flight both ways.
 *
 * The order of the steps keeps the peer unaware. The kernel resets a connection for which it has no
 * socket. So the flow is diverted before its socket is frozen, and gets its new socket before XDP
 * passes it again. Frames that arrive in between wait in the AF_XDP rings.
 */
#include "daemon/net/stream/stream_paths.h"
#include "daemon/net/stream/tcp_repair.h"
#include "daemon/net/xdp/late_frames.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/log.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * The most TCP payload and options that a frame may carry. A packet socket lets one 802.1Q tag
 * exceed the MTU, so any other tag takes its room from the payload.
 */
static uint32_t route_mss(const struct route *route, const struct frame_template *template)
{
	bool has_free_tag =
		route->frame.vlan_count && route->frame.vlans[0].protocol == ETH_P_8021Q;

	return route->mtu + ETH_HLEN + has_free_tag * FRAME_VLAN_TAG_SIZE - template->tcp_offset -
	       sizeof(struct tcphdr);
}

static const char *start_engine(struct stream *stream, struct lifted *lifted,
				const struct route *route)
{
	struct tcp_saved_state saved;
	int result = tcp_repair_freeze(stream->socket.fd, &stream->endpoints, &saved,
				       &lifted->peer_mss, &stream->unread, &stream->sends);

	stream_count_unread(stream);
	if (byte_queue_length(&stream->unread)) {
		stream->is_paused = true;
		stream_resume(stream);
	}
	if (result < 0) {
		log_warning("cannot take a connection out of the kernel: %s", strerror(-result));
		return "TCP_REPAIR could not take it out of the kernel";
	}
	/*
	 * A new socket would take seconds to find a black hole again. Lower its limit only once,
	 * since every search ends a little short of the limit.
	 */
	if (saved.is_mss_probed && !stream->has_probed_mss)
		lifted->peer_mss = saved.mss;
	stream->has_probed_mss |= saved.is_mss_probed;
	/* A socket learns of a smaller MTU only when it next sends. */
	saved.mss = MIN(saved.mss, lifted->route_mss);
	saved.metrics = (struct tcp_metrics){
		.rto_min_us = route->rto_min_us ?: saved.metrics.rto_min_us,
		.cwnd_clamp = route->cwnd_clamp,
		.window_clamp = route->window_clamp,
		.quickack = route->quickack,
	};
	socket_stream_detach(stream);
	stream_save_retransmits(stream);
	lifted->frozen_fd = stream->socket.fd;
	lifted->parked_fd = -1;
	lifted->frozen_receive_next = saved.receive_next;
	lifted->queued = stream->in_flight = saved.send_next - saved.send_unacknowledged;

	/* This time is from before the freeze, so our timestamps never lag the socket's. */
	tcp_engine_import(&lifted->engine, &saved, lifted->buffer, lifted->buffer_size,
			  &stream->worker->counters.tcp, stream->worker->loop.now);
	tcp_engine_continue_timers(&lifted->engine, &stream->timers);
	if (stream->is_paused)
		tcp_engine_pause(&lifted->engine);
	return NULL;
}

/* Nothing may fail once the socket is frozen, so map room for any window it may have offered. */
static bool map_buffer(struct lifted *lifted, int fd)
{
	socklen_t size = sizeof(int);
	int kernel_buffer = 0;

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &kernel_buffer, &size);
	lifted->buffer_size =
		round_up_to_power_of_two(MAX(2 * (size_t)kernel_buffer, RECEIVER_FULL_BUFFER));
	lifted->buffer = undumped_map(lifted->buffer_size, MAP_NORESERVE);
	if (!lifted->buffer)
		return false;
	madvise(lifted->buffer, lifted->buffer_size, MADV_NOHUGEPAGE);
	return true;
}

/* Drain the rings first, or newer packets would overtake those and cause retransmissions. */
static void return_packets_to_kernel(const struct stream *stream)
{
	struct xdp_worker *xdp = stream->worker->xdp;

	late_frames_redirect(xdp, &stream->key, stream->endpoints.options.ifindex, NULL);
	xdp_worker_drain(xdp);
	xdp_program_undivert(xdp_worker_program(xdp), &stream->key);
	xdp_worker_drain(xdp);
}

static const char *divert_and_start(struct stream *stream, struct lifted *lifted,
				    const struct route *route)
{
	struct worker *worker = stream->worker;
	const struct xdp_program *program = xdp_worker_program(worker->xdp);

	if (xdp_program_divert(program, &stream->key, worker->index, worker->core) < 0)
		return "the flow map is full";

	const char *obstacle = start_engine(stream, lifted, route);

	if (obstacle)
		return_packets_to_kernel(stream);
	return obstacle;
}

/* A lift takes all that the socket holds. */
static bool has_too_much_input(const struct stream *stream)
{
	int queued = 0;

	return stream->worker->unread_input >= MAX_UNREAD_INPUT / 2 &&
	       (stream->is_paused || ioctl(stream->socket.fd, FIONREAD, &queued) < 0 ||
		(size_t)queued > BUFFER_PAGE_SIZE);
}

const char *stream_lift(struct stream *stream, const struct xdp_attachment *attachment,
			const struct route *route)
{
	const char *obstacle = tcp_repair_check(stream->socket.fd, &stream->endpoints, route->mtu);

	if (obstacle)
		return obstacle;
	if (has_too_much_input(stream))
		return INPUT_WAITS;
	if (!socket_stream_has_passed_rules(stream))
		return "no command has passed the firewall since its rules or the route changed";
	if (!sent_sample_went_by(&stream->sample, route, stream->endpoints.options.ifindex)) {
		stream->sample.is_wanted = true; /* this one may be from before a change */
		return "the kernel last sent its packets by another route, for a firewall's mark "
		       "or by ECMP";
	}

	struct frame_route frame = route->frame;
	struct lifted *lifted = cache_lines_alloc_zeroed(sizeof(*lifted));

	if (stream->sample.has_tos)
		frame.traffic_class = stream->sample.tos;
	if (!lifted || !map_buffer(lifted, stream->socket.fd)) {
		free(lifted);
		return "out of memory";
	}
	lifted->interface_index = attachment->index;
	lifted->outbound.mtu = route->mtu;
	lifted->outbound.class = (struct traffic_class){stream->endpoints.options.priority,
							stream->endpoints.options.mark};
	frame_template_init(&lifted->outbound.template, &stream->key, &frame);
	lifted->route_mss = route_mss(route, &lifted->outbound.template);
	obstacle = divert_and_start(stream, lifted, route);
	if (obstacle) {
		munmap(lifted->buffer, lifted->buffer_size);
		free(lifted);
		return obstacle;
	}
	stream->lifted = lifted;
	stream->sample.has_macs = false; /* the path monitor follows the route from here on */
	stream->socket_reason = NULL;
	engine_stream_attach(stream);
	stream_send_soon(stream);
	counter_add(&stream->worker->counters.lifts, 1);
	return NULL;
}

struct unread_collector {
	struct stream_reader reader;
	struct byte_queue *unread;
	bool has_failed;
};

static size_t collect_unread(struct stream_reader *reader, const uint8_t *bytes, size_t length)
{
	struct unread_collector *collector = container_of(reader, struct unread_collector, reader);

	collector->has_failed = byte_queue_append(collector->unread, bytes, length) < 0;
	return collector->has_failed ? 0 : length;
}

/* The engine has acknowledged what it holds for a paused reader, so the stream must keep that. */
static bool drain_engine(struct stream *stream)
{
	struct unread_collector collector = {.reader.take = collect_unread,
					     .unread = &stream->unread};

	tcp_engine_resume(&stream->lifted->engine, &collector.reader);
	if (byte_queue_length(&stream->unread)) {
		tcp_engine_pause(&stream->lifted->engine);
		stream->is_paused = true;
		stream_resume(stream);
	}
	return !collector.has_failed;
}

/*
 * A new socket has no round-trip time, and would take four seconds to resend what was lost in
 * flight, or one for the first thing that it sends, as into a bond that has yet to fail over. So
 * tcp_repair_restore() queues one byte that the peer already has, and this injects the peer's ACK
 * for it, with the timestamp echo that a real round trip would have brought.
 */
static void seed_round_trip_time(const struct stream *stream, const struct tcp_saved_state *saved)
{
	const struct flow_key inbound = flow_key_reverse(&stream->key);
	const struct segment_header header = {
		.seq = saved->receive_next,
		.ack = saved->send_unacknowledged,
		.window = MIN(saved->send_window >> saved->send_scale, UINT16_MAX),
		.flags = TH_ACK,
		.has_timestamp = true, /* Linux treats its value of zero as absent */
		.timestamp_echo = saved->timestamp - saved->smoothed_rtt_us / 1000,
	};
	struct frame_template template;
	uint8_t frame[FRAME_MAX_HEADER_SIZE];

	frame_template_init(&template, &inbound, &(struct frame_route){.hop_limit = UINT8_MAX});

	uint32_t size = frame_build_headers(&template, &header, 0, frame);

	frame_finish_checksum(frame + template.tcp_offset, 0);
	late_frames_inject(stream->worker->xdp, &stream->key, stream->endpoints.options.ifindex,
			   frame + template.ip_offset, size - template.ip_offset);
}

static const char *hand_back(struct stream *stream, const char *reason)
{
	struct tcp_engine *engine = &stream->lifted->engine;
	struct tcp_saved_state saved;

	engine_stream_close_frozen(stream);
	if (stream->phase != STREAM_OPEN || !tcp_engine_can_export(engine))
		return STREAM_IS_CLOSING;
	if (!drain_engine(stream))
		return "out of memory";
	tcp_engine_export(engine, &saved, stream->worker->loop.now);

	int fd = tcp_repair_restore(&stream->endpoints, &saved, stream->lifted->peer_mss,
				    &stream->sends, stream->lifted->parked_fd);

	if (fd < 0) {
		if (!stream->lifted->is_cut_off)
			log_info("cannot hand a connection back to the kernel: %s", strerror(-fd));
		return "TCP_REPAIR could not make a socket for it";
	}
	stream->lifted->parked_fd = -1;
	socket_stream_configure(fd);
	route_options_reroute(fd, stream->endpoints.peer.any.sa_family, &stream->endpoints.options);
	stream->timers = tcp_engine_save_timers(engine);
	stream_save_retransmits(stream);

	engine_stream_destroy(stream);
	if (tcp_repair_repeats_a_byte(&saved))
		seed_round_trip_time(stream, &saved);
	tcp_repair_thaw(fd);
	return_packets_to_kernel(stream);
	send_queue_release(&stream->sends, saved.send_next - saved.send_unacknowledged);
	stream->socket.fd = fd;
	stream->socket_reason = reason;
	stream->must_leave_engine = false;
	counter_add(&stream->worker->counters.hand_backs, 1);
	stream_send_soon(stream);
	stream->events->sent(stream);

	int result = socket_stream_attach(stream);

	if (result < 0)
		stream_note_broken(stream, strerror(-result));
	return NULL;
}

const char *stream_hand_back(struct stream *stream, const char *reason)
{
	const char *obstacle = hand_back(stream, reason);

	if (obstacle)
		stream->lifted->is_cut_off = stream->must_leave_engine;
	return obstacle;
}
