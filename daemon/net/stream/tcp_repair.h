/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes a connection's state out of a kernel socket, and makes a socket from such state. */
#pragma once

#include "daemon/net/address.h"
#include "daemon/net/engine/engine.h"
#include "daemon/net/send_queue.h"
#include "daemon/net/stream/byte_queue.h"

/* Returns NULL, or why the engine cannot take over this socket on a route with this MTU. */
const char *tcp_repair_check(int fd, const struct endpoints *endpoints, uint32_t mtu);

/*
 * Freezes the socket and describes it. What it had received goes to the end of `unread`, and what
 * it had yet to send or to have acknowledged goes to the front of `sends`. The socket then takes no
 * packet, and closing it tells the peer nothing. On failure it carries on as it was, except that
 * `unread` may have grown.
 */
int tcp_repair_freeze(int fd, const struct endpoints *endpoints, struct tcp_saved_state *saved,
		      uint32_t *peer_mss, struct byte_queue *unread, struct send_queue *sends);

/*
 * Reads what a frozen socket received from a packet that was already past its filter. Those bytes
 * start at the saved `receive_next`, and the socket may have acknowledged them.
 */
void tcp_repair_read_late_bytes(int fd, struct byte_queue *late);

/*
 * Makes a socket for the connection, holding the bytes of `sends` that were in flight. It receives
 * at once, but sends nothing until tcp_repair_thaw(). Returns it, or a negative errno. A
 * connection with ECN gets `parked_fd`, which is parked again after a failure.
 */
int tcp_repair_restore(const struct endpoints *endpoints, const struct tcp_saved_state *saved,
		       uint32_t peer_mss, struct send_queue *sends, int parked_fd);
void tcp_repair_thaw(int fd);

/* Whether the restored socket counts the last acknowledged byte as in flight, to time its ACK. */
static inline bool tcp_repair_repeats_a_byte(const struct tcp_saved_state *saved)
{
	return saved->has_timestamps;
}
