/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/tcp_repair.h"

#include "daemon/net/socket_option.h"
#include "daemon/net/stream/socket_congestion.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define TCPI_OPT_MICROSECOND_TIMESTAMPS 64 /* Linux 6.7 */
#define MAX_USER_MSS 32767
#define FREEZE_ATTEMPTS 4
#define PROBED_MSS_SLACK_DIVISOR 8
#define PEEK_SLACK (64 * KIB) /* the oldest packet is peeked whole, even if partly acknowledged */
#define AMPLE_BUFFER (2 * MIB)
#define MIN_RESTORED_WINDOW (64 * KIB)

static bool get_tcp_option(int fd, int name, void *value, socklen_t size)
{
	return getsockopt(fd, IPPROTO_TCP, name, value, &size) == 0;
}

static bool select_queue(int fd, int queue)
{
	return set_option(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE, queue);
}

/* Repair mode does not stop input, so a filter does. */
static bool block_input(int fd)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	const struct sock_fprog filter = {1, &drop};

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0;
}

static bool allow_input(int fd)
{
	return set_option(fd, SOL_SOCKET, SO_DETACH_FILTER, 0);
}

static size_t queued_bytes(int fd, unsigned long request)
{
	int bytes = 0;

	ioctl(fd, request, &bytes);
	return bytes;
}

/* The most TCP payload and options that the peer and the socket's path MTU allow. */
static uint32_t full_mss(const struct tcp_info *info, bool is_ipv6, uint32_t peer_mss)
{
	size_t headers =
		sizeof(struct tcphdr) + (is_ipv6 ? sizeof(struct ip6_hdr) : sizeof(struct iphdr));

	return MIN(peer_mss, info->tcpi_pmtu - headers);
}

/*
 * The same, but for what net.ipv4.tcp_mtu_probing has found. That shows only in the size of the
 * socket's segments, which half of the peer's largest window limits too.
 */
static uint32_t probed_mss(const struct tcp_info *info, uint32_t full, uint32_t max_window)
{
	uint32_t with_timestamps = info->tcpi_snd_mss + TCPOLEN_TSTAMP_APPA;

	/* A restored socket leaves room for timestamps even if it sends none. */
	if (with_timestamps >= MIN(full, max_window / 2))
		return full;
	return info->tcpi_options & TCPI_OPT_TIMESTAMPS ? with_timestamps : info->tcpi_snd_mss;
}

/*
 * The engine does not probe, so it would keep a size that the kernel is still raising, as after any
 * outage. It takes only one that leaves little to gain.
 */
static bool is_far_below_full_mss(int fd, const struct tcp_info *info, bool is_ipv6)
{
	struct tcp_repair_window window;
	uint32_t peer_mss, largest = full_mss(info, is_ipv6, UINT32_MAX);

	if (probed_mss(info, largest, UINT32_MAX) == largest ||
	    !set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON))
		return false;

	/* Only repair mode shows these. */
	bool is_known = get_tcp_option(fd, TCP_MAXSEG, &peer_mss, sizeof(peer_mss)) &&
			get_tcp_option(fd, TCP_REPAIR_WINDOW, &window, sizeof(window));

	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (!is_known)
		return false;

	uint32_t full = full_mss(info, is_ipv6, peer_mss);

	return probed_mss(info, full, window.max_window) < full - full / PROBED_MSS_SLACK_DIVISOR;
}

const char *tcp_repair_check(int fd, const struct endpoints *endpoints, uint32_t mtu)
{
	struct tcp_info info;

	if (!get_tcp_option(fd, TCP_INFO, &info, sizeof(info)) ||
	    info.tcpi_state != TCP_ESTABLISHED)
		return "the connection is closing";

	const char *obstacle = socket_congestion_check(fd);

	if (obstacle)
		return obstacle;
	if (info.tcpi_options & TCPI_OPT_MICROSECOND_TIMESTAMPS)
		return "the route has microsecond timestamps, which the engine lacks";
	if (info.tcpi_pmtu < mtu)
		return "the path MTU is below the route's, as with IPsec or a tunnel";
	if (is_far_below_full_mss(fd, &info, endpoints->peer.any.sa_family == AF_INET6))
		return "the kernel is probing for the path MTU, and has found only a much smaller "
		       "one";
	return NULL;
}

static bool drain(int fd, struct byte_queue *unread)
{
	size_t length = queued_bytes(fd, SIOCINQ);

	if (!length)
		return true;

	uint8_t *room = byte_queue_reserve(unread, length);
	ssize_t received = room ? recv(fd, room, length, MSG_DONTWAIT) : -1;

	if (received > 0)
		unread->end += received;
	return received > 0;
}

/* Enters repair mode with nothing left to read. A packet that is past the filter may add more. */
static bool freeze_receiving(int fd, struct tcp_saved_state *saved, struct byte_queue *unread)
{
	for (unsigned attempt = 0; attempt < FREEZE_ATTEMPTS; attempt++) {
		if (!drain(fd, unread) || !set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON) ||
		    !select_queue(fd, TCP_RECV_QUEUE) ||
		    !get_tcp_option(fd, TCP_QUEUE_SEQ, &saved->receive_next, sizeof(uint32_t)))
			return false;
		if (!queued_bytes(fd, SIOCINQ))
			return true;
		set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
	}
	errno = EAGAIN;
	return false;
}

static bool read_parameters(int fd, bool is_ipv6, const struct tcp_repair_window *window,
			    struct tcp_saved_state *saved, uint32_t *peer_mss)
{
	struct tcp_info info;

	if (!get_tcp_option(fd, TCP_INFO, &info, sizeof(info)) ||
	    !get_tcp_option(fd, TCP_MAXSEG, peer_mss, sizeof(*peer_mss)) ||
	    !get_tcp_option(fd, TCP_TIMESTAMP, &saved->timestamp, sizeof(uint32_t)) ||
	    !socket_congestion_read(fd, saved))
		return false;
	if (info.tcpi_state != TCP_ESTABLISHED) {
		errno = ENOTCONN;
		return false;
	}

	uint32_t full = full_mss(&info, is_ipv6, *peer_mss);
	int32_t promised = window->rcv_wup + window->rcv_wnd - saved->receive_next;
	bool scales = info.tcpi_options & TCPI_OPT_WSCALE;

	saved->send_window = window->snd_wnd;
	saved->max_send_window = window->max_window;
	saved->send_window_seq = window->snd_wl1;
	saved->receive_window = MAX(promised, 0);
	saved->mss = probed_mss(&info, full, window->max_window);
	saved->is_mss_probed = saved->mss < full;
	saved->send_scale = scales ? info.tcpi_snd_wscale : 0;
	saved->receive_scale = scales ? info.tcpi_rcv_wscale : 0;
	saved->has_sack = info.tcpi_options & TCPI_OPT_SACK;
	saved->has_timestamps = info.tcpi_options & TCPI_OPT_TIMESTAMPS;
	/* Newer kernels clear bit 0, and the peer discards a timestamp that goes back. */
	saved->timestamp += 2;
	saved->smoothed_rtt_us = info.tcpi_rtt;
	saved->rtt_variance_us = info.tcpi_rttvar;
	saved->congestion_window = info.tcpi_snd_cwnd;
	return true;
}

static bool set_window(int fd, const struct tcp_repair_window *window)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_REPAIR_WINDOW, window, sizeof(*window)) == 0;
}

/*
 * `send_next` must be exact: too low makes the peer's ACKs invalid, and too high leaves a hole. So
 * the window is closed first, which stops the kernel sending. The count is read before the send
 * queue is selected, since that lets the kernel mark unsent bytes as sent.
 */
static bool take_unacknowledged(int fd, struct tcp_repair_window window,
				struct tcp_saved_state *saved, struct send_queue *sends)
{
	uint32_t end;

	window.snd_wnd = 0;
	if (!set_window(fd, &window))
		return false;

	size_t unsent = queued_bytes(fd, SIOCOUTQNSD), length = queued_bytes(fd, SIOCOUTQ);

	if (!select_queue(fd, TCP_SEND_QUEUE) ||
	    !get_tcp_option(fd, TCP_QUEUE_SEQ, &end, sizeof(end)))
		return false;
	if (length) {
		uint8_t *bytes = undumped_alloc(length + PEEK_SLACK);
		ssize_t peeked =
			bytes ? recv(fd, bytes, length + PEEK_SLACK, MSG_PEEK | MSG_DONTWAIT) : -1;

		length = MIN(length, (size_t)peeked);

		bool taken = peeked >= 0 &&
			     send_queue_prepend(sends, bytes + peeked - length, length) == 0;

		undumped_free(bytes);
		if (!taken)
			return false;
	}
	saved->send_unacknowledged = end - length;
	saved->send_next = end - MIN(unsent, length);
	return true;
}

int tcp_repair_freeze(int fd, const struct endpoints *endpoints, struct tcp_saved_state *saved,
		      uint32_t *peer_mss, struct byte_queue *unread, struct send_queue *sends)
{
	struct tcp_repair_window window;

	*saved = (struct tcp_saved_state){0};
	if (!block_input(fd))
		return -errno;
	/* Send any delayed ACK now. Later, its smaller window would hold the peer back. */
	set_option(fd, IPPROTO_TCP, TCP_QUICKACK, 1);

	bool has_window = freeze_receiving(fd, saved, unread) &&
			  get_tcp_option(fd, TCP_REPAIR_WINDOW, &window, sizeof(window));

	if (has_window &&
	    read_parameters(fd, endpoints->peer.any.sa_family == AF_INET6, &window, saved,
			    peer_mss) &&
	    take_unacknowledged(fd, window, saved, sends))
		return 0;

	int result = -errno;

	if (has_window)
		set_window(fd, &window);
	allow_input(fd);
	tcp_repair_thaw(fd);
	return result < 0 ? result : -EIO;
}

void tcp_repair_read_late_bytes(int fd, struct byte_queue *late)
{
	size_t length = queued_bytes(fd, SIOCINQ);
	uint8_t *room = length ? byte_queue_reserve(late, length) : NULL;

	if (room && select_queue(fd, TCP_RECV_QUEUE)) {
		ssize_t peeked = recv(fd, room, length, MSG_PEEK | MSG_DONTWAIT);

		late->end += MAX(peeked, 0);
	}
}

/*
 * The buffers must hold the bytes in flight and the advertised window. The kernel doubles these
 * sizes, and tunes them again once they are unlocked.
 */
static bool size_buffers(int fd, const struct tcp_saved_state *saved)
{
	size_t in_flight = saved->send_next - saved->send_unacknowledged;
	/* Small frames need more than their size, but the socket offers all the room that it gets.
	 */
	size_t receive_room =
		MIN(2 * MAX((size_t)saved->receive_window, MIN_RESTORED_WINDOW), AMPLE_BUFFER);

	if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, MAX(2 * in_flight, AMPLE_BUFFER)) ||
	    !set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, MAX(saved->receive_window, receive_room)))
		return false;
	set_option(fd, SOL_SOCKET, SO_BUF_LOCK, 0);
	return true;
}

static bool bind_local(int fd, const struct endpoints *endpoints, bool is_parked)
{
	/* A parked socket is still bound if it has been through a hand-back before. */
	return bind(fd, &endpoints->local.any, socket_address_size(&endpoints->local)) == 0 ||
	       (is_parked && errno == EINVAL);
}

static bool establish(int fd, const struct endpoints *endpoints,
		      const struct tcp_saved_state *saved, uint32_t peer_mss)
{
	/* The kernel works out its segment size in connect(), before it has the peer's options. */
	return set_option(fd, IPPROTO_TCP, TCP_MAXSEG, MIN(peer_mss, MAX_USER_MSS)) &&
	       set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON) &&
	       select_queue(fd, TCP_RECV_QUEUE) &&
	       set_option(fd, IPPROTO_TCP, TCP_QUEUE_SEQ, saved->receive_next) &&
	       select_queue(fd, TCP_SEND_QUEUE) &&
	       set_option(fd, IPPROTO_TCP, TCP_QUEUE_SEQ,
			  saved->send_unacknowledged - tcp_repair_repeats_a_byte(saved)) &&
	       bind_local(fd, endpoints, saved->has_ecn) &&
	       connect(fd, &endpoints->peer.any, socket_address_size(&endpoints->peer)) == 0;
}

static bool write_parameters(int fd, const struct tcp_saved_state *saved, uint32_t peer_mss)
{
	struct tcp_repair_opt options[4] = {
		{TCPOPT_MAXSEG, peer_mss},
		{TCPOPT_WINDOW, saved->send_scale | saved->receive_scale << 16},
	};
	const struct tcp_repair_window window = {
		.snd_wl1 = saved->send_window_seq,
		.snd_wnd = saved->send_window,
		.max_window = MAX(saved->max_send_window, saved->send_window),
		.rcv_wnd = saved->receive_window,
		.rcv_wup = saved->receive_next,
	};
	size_t count = 2;

	if (saved->has_sack)
		options[count++].opt_code = TCPOPT_SACK_PERMITTED;
	if (saved->has_timestamps)
		options[count++].opt_code = TCPOPT_TIMESTAMP;
	/* An odd timestamp would select microseconds. */
	return setsockopt(fd, IPPROTO_TCP, TCP_REPAIR_OPTIONS, options, count * sizeof(*options)) ==
		       0 &&
	       set_option(fd, IPPROTO_TCP, TCP_TIMESTAMP, (saved->timestamp + 2) & ~1U) &&
	       set_window(fd, &window);
}

static bool write_in_flight(int fd, const struct tcp_saved_state *saved, struct send_queue *sends)
{
	size_t in_flight = saved->send_next - saved->send_unacknowledged;
	struct iovec vectors[IOV_MAX];

	/* The repeated byte's value does not matter, but it must be a segment of its own. */
	if (tcp_repair_repeats_a_byte(saved) &&
	    send(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL | MSG_EOR) != 1)
		return false;
	for (size_t offset = 0; offset < in_flight;) {
		size_t length = in_flight - offset;
		struct msghdr message = {.msg_iov = vectors};

		message.msg_iovlen = send_queue_gather(sends, offset, &length, vectors, IOV_MAX);

		ssize_t written = sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (written <= 0)
			return false;
		offset += written;
	}
	return true;
}

int tcp_repair_restore(const struct endpoints *endpoints, const struct tcp_saved_state *saved,
		       uint32_t peer_mss, struct send_queue *sends, int parked_fd)
{
	if (saved->has_ecn && !socket_congestion_kept_ecn(parked_fd))
		return -EOPNOTSUPP;

	int fd = saved->has_ecn ? parked_fd
				: socket(endpoints->peer.any.sa_family,
					 SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	/* Block input, since packets that bypass XDP would reach the half-made socket. */
	if (block_input(fd) &&
	    route_options_apply(fd, endpoints->peer.any.sa_family, &endpoints->options) &&
	    size_buffers(fd, saved) && set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
	    establish(fd, endpoints, saved, peer_mss) && write_parameters(fd, saved, peer_mss) &&
	    write_in_flight(fd, saved, sends) && allow_input(fd))
		return fd;

	int result = -errno;

	if (saved->has_ecn)
		socket_congestion_park(fd);
	else
		close(fd);
	return result < 0 ? result : -EIO;
}

void tcp_repair_thaw(int fd)
{
	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF);
	/* Leaving repair mode clears SO_REUSEADDR, which a restarted daemon needs to listen. */
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
}
