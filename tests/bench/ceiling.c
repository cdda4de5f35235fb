/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The most that a kernel socket gives: the bytes of 4 KiB reads at depth 128, with no NVMe work.
 * Both sides poll, look at no byte, and answer all that one receive brought with one send.
 *
 *	ceiling serve ADDRESS
 *	ceiling load ADDRESS SECONDS RECEIVE-KIB	prints the exchanges per second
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
#define DEPTH 128
#define REQUEST_SIZE 72
#define REPLY_SIZE (24 + 4096 + 24)
#define SOURCE_SIZE (32 * KIB) /* sent again and again: it stays in the cache */

static uint8_t source[SOURCE_SIZE], sink[DEPTH * REPLY_SIZE];

static int open_socket(void)
{
	const int on = 1;
	int stream = socket(AF_INET, SOCK_STREAM, 0);

	if (stream < 0 || setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(stream, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)))
		err(EXIT_FAILURE, "socket");
	return stream;
}

/* Blocks, which cannot deadlock: the requests in flight always fit a socket's buffer. */
static void send_bytes(int stream, size_t length)
{
	struct iovec vectors[howmany(sizeof(sink), SOURCE_SIZE)];
	struct msghdr message = {.msg_iov = vectors};

	for (size_t offset = 0; offset < length; offset += SOURCE_SIZE)
		vectors[message.msg_iovlen++] =
			(struct iovec){source, MIN(length - offset, SOURCE_SIZE)};
	if (length && sendmsg(stream, &message, MSG_NOSIGNAL) != (ssize_t)length)
		err(EXIT_FAILURE, "send");
}

/* Returns 0 at the end of the stream. */
static size_t receive_bytes(int stream, size_t room)
{
	ssize_t received;

	while ((received = recv(stream, sink, room, MSG_DONTWAIT)) < 0)
		if (errno != EAGAIN)
			err(EXIT_FAILURE, "receive");
	return received;
}

static void serve(const struct sockaddr_in *address)
{
	int listener = open_socket();

	if (bind(listener, address, sizeof(*address)) || listen(listener, 1))
		err(EXIT_FAILURE, "listen");
	puts("ready");
	fflush(stdout);

	int stream = accept(listener, NULL, NULL);
	size_t pending = 0, received;

	if (stream < 0)
		err(EXIT_FAILURE, "accept");
	close(listener); /* the next server may start before this one has ended */
	while ((received = receive_bytes(stream, DEPTH * REQUEST_SIZE - pending))) {
		pending += received;
		send_bytes(stream, pending / REQUEST_SIZE * REPLY_SIZE);
		pending %= REQUEST_SIZE;
	}
}

static void load(const struct sockaddr_in *address, double seconds, size_t receive_size)
{
	int stream = open_socket();

	if (connect(stream, address, sizeof(*address)))
		err(EXIT_FAILURE, "connect");

	uint64_t start = clock_now(), deadline = start + (uint64_t)(seconds * SECOND);
	uint64_t requests = DEPTH, replies = 0, bytes = 0;

	send_bytes(stream, DEPTH * REQUEST_SIZE);
	while (replies < requests) {
		size_t received = receive_bytes(stream, MIN(receive_size, sizeof(sink)));

		if (!received)
			errx(EXIT_FAILURE, "the server hung up");
		bytes += received;
		replies = bytes / REPLY_SIZE;
		if (clock_now() < deadline) {
			send_bytes(stream, (replies + DEPTH - requests) * REQUEST_SIZE);
			requests = replies + DEPTH;
		}
	}
	printf("%.0f\n", (double)replies * SECOND / (double)(clock_now() - start));
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
	bool has_address = argc > 2 && inet_pton(AF_INET, argv[2], &address.sin_addr) == 1;

	memset(source, 1, sizeof(source));
	if (has_address && argc == 3 && strcmp(argv[1], "serve") == 0)
		serve(&address);
	else if (has_address && argc == 5 && strcmp(argv[1], "load") == 0)
		load(&address, strtod(argv[3], NULL), MAX(strtoul(argv[4], NULL, 10), 1) * KIB);
	else
		errx(2, "usage: ceiling serve ADDRESS | load ADDRESS SECONDS RECEIVE-KIB");
	return EXIT_SUCCESS;
}
