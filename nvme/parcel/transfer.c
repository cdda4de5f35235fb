/* SPDX-License-Identifier: BSD-3-Clause */
/* A header, one byte for each batch of descriptors, and then the fields. */
#include "nvme/parcel/transfer.h"

#include "nvme/parcel/encoding.h"
#include "nvme/support/clock.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define MAGIC "NVMFXPCL"
#define ENCODING_VERSION 1 /* daemons agree on PARCEL_VERSION in parcels, so this one stays */
#define LONGEST_POLL (100 * MILLISECOND)
#define BATCH_SIZE 253U /* Linux's SCM_MAX_FD */

struct parcel_header {
	char magic[sizeof(MAGIC) - 1];
	uint32_t version, descriptor_count;
	uint64_t size;
};

union descriptor_batch {
	struct cmsghdr header;
	char room[CMSG_SPACE(BATCH_SIZE * sizeof(int))];
};

struct channel {
	int socket;
	uint64_t deadline;
};

void parcel_reserve(struct parcel *parcel, size_t size)
{
	if (size > parcel->size && parcel_grow(parcel, size))
		memset(parcel->bytes + parcel->size, 0, size - parcel->size);
}

/* Returns how many bytes it has moved, which is at least one, or a negative errno. */
static ssize_t move_some(const struct channel *channel, struct msghdr *message, bool is_sending)
{
	for (;;) {
		ssize_t count =
			is_sending ? sendmsg(channel->socket, message, MSG_DONTWAIT | MSG_NOSIGNAL)
				   : recvmsg(channel->socket, message,
					     MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

		if (count > 0)
			return count;
		if (count == 0 || errno == ECONNRESET)
			return -EPIPE;
		if (errno != EAGAIN && errno != EINTR)
			return -errno;

		uint64_t left = time_since(clock_now(), channel->deadline);

		if (!left)
			return -ETIMEDOUT;
		poll(&(struct pollfd){channel->socket, is_sending ? POLLOUT : POLLIN, 0}, 1,
		     (int)(MIN(left, LONGEST_POLL) / MILLISECOND + 1));
	}
}

static int move_all(const struct channel *channel, void *bytes, size_t size, bool is_sending)
{
	struct iovec rest = {bytes, size};

	while (rest.iov_len) {
		ssize_t count = move_some(
			channel, &(struct msghdr){.msg_iov = &rest, .msg_iovlen = 1}, is_sending);

		if (count < 0)
			return (int)count;
		rest = (struct iovec){(char *)rest.iov_base + count, rest.iov_len - count};
	}
	return 0;
}

static int send_batch(const struct channel *channel, const struct parcel_descriptor *descriptors,
		      size_t count)
{
	union descriptor_batch batch = {.room = {0}};
	struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
				 .msg_iovlen = 1,
				 .msg_control = &batch,
				 .msg_controllen = CMSG_SPACE(count * sizeof(int))};

	batch.header.cmsg_len = CMSG_LEN(count * sizeof(int));
	batch.header.cmsg_level = SOL_SOCKET;
	batch.header.cmsg_type = SCM_RIGHTS;
	for (size_t i = 0; i < count; i++)
		((int *)CMSG_DATA(&batch.header))[i] = descriptors[i].fd;

	ssize_t sent = move_some(channel, &message, true);

	return sent < 0 ? (int)sent : 0;
}

static int receive_batch(const struct channel *channel, struct parcel *parcel)
{
	union descriptor_batch batch = {.room = {0}};
	struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
				 .msg_iovlen = 1,
				 .msg_control = &batch,
				 .msg_controllen = sizeof(batch)};
	ssize_t received = move_some(channel, &message, false);
	bool has_memory = true;

	if (received < 0)
		return (int)received;

	size_t count = batch.header.cmsg_type == SCM_RIGHTS
			       ? (batch.header.cmsg_len - CMSG_LEN(0)) / sizeof(int)
			       : 0;

	for (size_t i = 0; i < count; i++)
		has_memory &=
			parcel_add_descriptor(parcel, ((int *)CMSG_DATA(&batch.header))[i], true);
	if (message.msg_flags & MSG_CTRUNC)
		return -EMFILE;
	if (!count)
		return -EBADMSG;
	return has_memory ? 0 : -ENOMEM;
}

static int explain(int result, const char *verb, struct error *error)
{
	bool lacks_descriptors = result == -EMFILE || result == -ETOOMANYREFS;

	if (result == 0)
		return 0;
	return error_set(error, result, "cannot %s the state: %s%s", verb, strerror(-result),
			 lacks_descriptors ? "; raise `ulimit -n` or LimitNOFILE=" : "");
}

int parcel_send(const struct parcel *parcel, int socket, uint64_t deadline, struct error *error)
{
	const struct channel channel = {socket, deadline};
	struct parcel_header header = {MAGIC, htole32(ENCODING_VERSION),
				       htole32(parcel->descriptor_count), htole64(parcel->size)};

	if (parcel_check(parcel, error) < 0)
		return error->code;

	int result = move_all(&channel, &header, sizeof(header), true);

	for (size_t sent = 0; result == 0 && sent < parcel->descriptor_count; sent += BATCH_SIZE)
		result = send_batch(&channel, parcel->descriptors + sent,
				    MIN(parcel->descriptor_count - sent, BATCH_SIZE));
	return explain(result ?: move_all(&channel, parcel->bytes, parcel->size, true), "send",
		       error);
}

int parcel_receive(struct parcel *parcel, int socket, uint64_t deadline, struct error *error)
{
	const struct channel channel = {socket, deadline};
	struct parcel_header header;
	int result = move_all(&channel, &header, sizeof(header), false);

	if (result == 0 && (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 ||
			    le32toh(header.version) != ENCODING_VERSION))
		result = -EBADMSG;
	if (result < 0)
		return explain(result, "receive", error);
	if (!parcel_grow(parcel, le64toh(header.size)))
		result = -ENOMEM;
	while (result == 0 && parcel->descriptor_count < le32toh(header.descriptor_count))
		result = receive_batch(&channel, parcel);
	result = result ?: move_all(&channel, parcel->bytes, le64toh(header.size), false);
	if (result == 0)
		parcel->size = le64toh(header.size);
	return explain(result, "receive", error);
}
