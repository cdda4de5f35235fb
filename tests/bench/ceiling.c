/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The most that kernel sockets give: the bytes of a load's requests and replies, with no NVMe work.
 * Both sides poll, look at no byte, and answer all that one receive brought with one send.
 *
 *	ceiling serve ADDRESS SHAPE
 *	ceiling load ADDRESS SHAPE RAMP SECONDS		prints the exchanges per second
 *
 * SHAPE is REQUEST-BYTES,REPLY-BYTES,DEPTH,CONNECTIONS,RECEIVE-BYTES. Each connection has DEPTH.
 */
#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORT 4420
#define MAX_CONNECTIONS 64
#define MAX_WINDOW (4 * MIB)   /* in flight on a connection, one way */
#define SOURCE_SIZE (32 * KIB) /* sent again and again: it stays in the cache */

struct shape {
	size_t request_size, reply_size, depth, connection_count, receive_size;
};

struct connection {
	int stream;
	size_t partial; /* the bytes that have come of the next message */
};

static uint8_t source[SOURCE_SIZE], sink[MAX_WINDOW];
static struct connection connections[MAX_CONNECTIONS];

static int open_socket(void)
{
	const int on = 1;
	int stream = socket(AF_INET, SOCK_STREAM, 0);

	if (stream < 0 || setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(stream, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)))
		err(EXIT_FAILURE, "socket");
	return stream;
}

/* Blocks, which cannot deadlock while what is in flight one way fits a socket's buffer. */
static bool send_bytes(int stream, size_t length)
{
	struct iovec vectors[MAX_WINDOW / SOURCE_SIZE];
	struct msghdr message = {.msg_iov = vectors};

	for (size_t offset = 0; offset < length; offset += SOURCE_SIZE)
		vectors[message.msg_iovlen++] =
			(struct iovec){source, MIN(length - offset, SOURCE_SIZE)};
	return !length || sendmsg(stream, &message, MSG_NOSIGNAL) == (ssize_t)length;
}

/* Returns how many whole messages one receive brought, or -1 at the end of the stream. */
static ssize_t receive_messages(struct connection *connection, size_t size, size_t room)
{
	ssize_t received = recv(connection->stream, sink, room, MSG_DONTWAIT);

	if (received <= 0)
		return received < 0 && errno == EAGAIN ? 0 : -1;

	size_t bytes = connection->partial + received;

	connection->partial = bytes % size;
	return (ssize_t)(bytes / size);
}

/* Visits each connection once. Returns how many messages it answered, or -1 if the peer is gone. */
static ssize_t answer(const struct shape *shape, size_t incoming_size, size_t outgoing_size)
{
	size_t room = MIN(shape->receive_size, shape->depth * incoming_size);
	ssize_t total = 0;

	for (size_t i = 0; i < shape->connection_count; i++) {
		ssize_t count = receive_messages(&connections[i], incoming_size, room);

		if (count < 0 || !send_bytes(connections[i].stream, count * outgoing_size))
			return -1;
		total += count;
	}
	return total;
}

static void serve(const struct sockaddr_in *address, const struct shape *shape)
{
	int listener = open_socket();

	if (bind(listener, address, sizeof(*address)) || listen(listener, MAX_CONNECTIONS))
		err(EXIT_FAILURE, "listen");
	puts("ready");
	fflush(stdout);
	for (size_t i = 0; i < shape->connection_count; i++) {
		connections[i].stream = accept(listener, NULL, NULL);
		if (connections[i].stream < 0)
			err(EXIT_FAILURE, "accept");
	}
	close(listener); /* the next server may start before this one has ended */
	while (answer(shape, shape->request_size, shape->reply_size) >= 0)
		;
}

/* Returns the exchanges per second. It goes on until there has been one. */
static double exchange(const struct shape *shape, double seconds)
{
	uint64_t start = clock_now(), deadline = start + (uint64_t)(seconds * SECOND);
	uint64_t replies = 0, now;

	do {
		ssize_t count = answer(shape, shape->reply_size, shape->request_size);

		if (count < 0)
			errx(EXIT_FAILURE, "the server hung up");
		replies += count;
		now = clock_now();
	} while (now < deadline || !replies);
	return (double)replies * SECOND / (double)(now - start);
}

static void load(const struct sockaddr_in *address, const struct shape *shape, double ramp,
		 double seconds)
{
	for (size_t i = 0; i < shape->connection_count; i++) {
		connections[i].stream = open_socket();
		if (connect(connections[i].stream, address, sizeof(*address)))
			err(EXIT_FAILURE, "connect");
	}
	for (size_t i = 0; i < shape->connection_count; i++) {
		if (!send_bytes(connections[i].stream, shape->depth * shape->request_size))
			err(EXIT_FAILURE, "send");
	}
	exchange(shape, ramp);
	printf("%.0f\n", exchange(shape, seconds));
}

static bool parse_shape(char *text, struct shape *shape)
{
	size_t *fields[] = {&shape->request_size, &shape->reply_size, &shape->depth,
			    &shape->connection_count, &shape->receive_size};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const char *word = strsep(&text, ",");

		*fields[i] = word ? strtoul(word, NULL, 10) : 0;
		if (!*fields[i] || *fields[i] > MAX_WINDOW)
			return false;
	}
	return !text && shape->connection_count <= MAX_CONNECTIONS &&
	       shape->depth * MAX(shape->request_size, shape->reply_size) <= MAX_WINDOW;
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
	struct shape shape = {0};
	bool is_valid = argc > 3 && inet_pton(AF_INET, argv[2], &address.sin_addr) == 1 &&
			parse_shape(argv[3], &shape);

	memset(source, 1, sizeof(source));
	if (is_valid && argc == 4 && strcmp(argv[1], "serve") == 0)
		serve(&address, &shape);
	else if (is_valid && argc == 6 && strcmp(argv[1], "load") == 0)
		load(&address, &shape, strtod(argv[4], NULL), strtod(argv[5], NULL));
	else
		errx(2, "usage: ceiling serve ADDRESS SHAPE | load ADDRESS SHAPE RAMP SECONDS");
	return EXIT_SUCCESS;
}
