/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/host/dial.h"

#include "nvme/support/clock.h"

#include <string.h>

int host_dial_begin(struct host_dial *dial, const struct nvmfx_controller *controller,
		    struct error *error)
{
	const struct nvmfx_address *address = &controller->address;
	const char *source = controller->extras.source_address;
	struct addrinfo hints = {
		.ai_family = address->adrfam == NVMF_ADDR_FAMILY_IP4   ? AF_INET
			     : address->adrfam == NVMF_ADDR_FAMILY_IP6 ? AF_INET6
								       : AF_UNSPEC,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = AI_NUMERICSERV,
	};

	*dial = (struct host_dial){
		.controller = controller,
		.deadline = clock_now() + controller->options.timeout_ms * MILLISECOND,
	};

	int result = source ? getaddrinfo(source, "0", &hints, &dial->source) : 0;

	if (result)
		return error_set(error, -EINVAL, "bad address: %s; check hostaddr and adrfam",
				 gai_strerror(result));
	if (source)
		hints.ai_family = dial->source->ai_family;
	result = getaddrinfo(address->traddr, address->trsvcid, &hints, &dial->peers);
	if (result)
		return error_set(error, -EINVAL, "bad address: %s; check traddr and adrfam",
				 gai_strerror(result));
	return 0;
}

void host_dial_end(struct host_dial *dial)
{
	if (dial->peers)
		freeaddrinfo(dial->peers);
	if (dial->source)
		freeaddrinfo(dial->source);
}

int host_dial_wait(const struct host_dial *dial, int descriptor, short events)
{
	struct pollfd waiter = {.fd = descriptor, .events = events};

	while (clock_now() < dial->deadline) {
		int ready = poll(&waiter, 1, HOST_WAIT_SLICE_MS);

		if (ready > 0)
			return 0;
		if (ready < 0 && errno != EINTR)
			return errno;
		if (!host_keeps_waiting(dial->controller->extras.patience))
			return ECANCELED;
	}
	return ETIMEDOUT;
}

int host_dial_fail(const struct host_dial *dial, int cause, struct error *error)
{
	if (cause == EMFILE)
		return error_set(error, -cause, "too many open files; raise `ulimit -n`");
	if (cause == EADDRNOTAVAIL && dial->source)
		return error_set(
			error, -cause,
			"cannot connect from %s; give an address of this machine as hostaddr",
			dial->controller->extras.source_address);
	return error_set(error, -cause, "cannot connect: %s; check that a target listens there",
			 strerror(cause));
}
