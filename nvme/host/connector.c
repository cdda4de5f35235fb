/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/host/connector.h"

#include "nvme/support/clock.h"

#include <errno.h>
#include <string.h>

int host_connector_begin(struct host_connector *connector, struct error *error)
{
	const struct nvmfx_address *address = connector->address;
	const char *source = connector->source_address;
	struct addrinfo hints = {
		.ai_family = address->adrfam == NVMF_ADDR_FAMILY_IP4   ? AF_INET
			     : address->adrfam == NVMF_ADDR_FAMILY_IP6 ? AF_INET6
								       : AF_UNSPEC,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = AI_NUMERICSERV,
	};

	connector->deadline = clock_now() + connector->options->timeout_ms * MILLISECOND;

	int result = source ? getaddrinfo(source, "0", &hints, &connector->source) : 0;

	if (result)
		return error_set(error, -EINVAL, "bad address: %s; check hostaddr and adrfam",
				 gai_strerror(result));
	if (source)
		hints.ai_family = connector->source->ai_family;
	result = getaddrinfo(address->traddr, address->trsvcid, &hints, &connector->peers);
	if (result)
		return error_set(error, -EINVAL, "bad address: %s; check traddr and adrfam",
				 gai_strerror(result));
	return 0;
}

void host_connector_end(struct host_connector *connector)
{
	if (connector->peers)
		freeaddrinfo(connector->peers);
	if (connector->source)
		freeaddrinfo(connector->source);
}

int host_connector_wait(const struct host_connector *connector, int descriptor, short events)
{
	struct pollfd waiter = {.fd = descriptor, .events = events};

	/* The last look comes after the deadline, since this process may have been paused. */
	for (bool is_late = false; !is_late;) {
		is_late = clock_now() >= connector->deadline;

		int ready = poll(&waiter, 1, is_late ? 0 : HOST_WAIT_SLICE_MS);

		if (ready > 0)
			return 0;
		if (ready < 0 && errno != EINTR)
			return errno;
		if (!host_keeps_waiting(connector->wait_hook))
			return ECANCELED;
	}
	return ETIMEDOUT;
}

int host_connector_fail(const struct host_connector *connector, int cause, struct error *error)
{
	if (cause == EMFILE)
		return error_set(error, -cause, "too many open files; raise `ulimit -n`");
	if (cause == EADDRNOTAVAIL && connector->source)
		return error_set(
			error, -cause,
			"cannot connect from %s; give an address of this machine as hostaddr",
			connector->source_address);
	return error_set(error, -cause, "cannot connect: %s; check that a target listens there",
			 strerror(cause));
}
