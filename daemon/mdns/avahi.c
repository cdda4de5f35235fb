/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mdns/avahi.h"

#include "nvme/support/clock.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <systemd/sd-bus.h>
#include <unistd.h>

#define BUS "org.freedesktop.DBus"
#define AVAHI "org.freedesktop.Avahi"
#define GROUP AVAHI ".EntryGroup"
#define LABEL_SIZE 64 /* with its zero */
#define CALL_TIMEOUT (10 * SECOND)

/* NVMe Base Specification 2.1, section 8.3.1.1. */
#define SERVICE_TYPE "_nvme-disc._tcp"
#define TXT_PROTOCOL "p=tcp"
#define TXT_NQN "nqn=" NVME_DISC_SUBSYS_NAME

/* Avahi's own numbers. */
#define PROTOCOL_IPV4 0
#define PROTOCOL_IPV6 1
#define PUBLISH_NO_REVERSE 16
#define GROUP_ESTABLISHED 2
#define GROUP_COLLISION 3

void avahi_disconnect(struct avahi *avahi)
{
	avahi->bus = sd_bus_close_unref(avahi->bus);
}

static int keep_reply(sd_bus_message *reply, void *kept, sd_bus_error *unused)
{
	(void)unused;
	*(sd_bus_message **)kept = sd_bus_message_ref(reply);
	return 1;
}

/* sd_bus_call() cannot be cancelled, and waits for 90 s if the bus does not greet it. */
static int await_reply(struct avahi *avahi, sd_bus_message *const *reply)
{
	uint64_t deadline = clock_now() + CALL_TIMEOUT;

	for (;;) {
		int result = sd_bus_process(avahi->bus, NULL);
		uint64_t now = clock_now();

		if (result < 0 || *reply)
			return result;
		if (now >= deadline)
			return -ETIMEDOUT;
		if (result > 0)
			continue;

		struct pollfd fds[] = {
			{avahi->cancel_fd, POLLIN, 0},
			{sd_bus_get_fd(avahi->bus), (short)sd_bus_get_events(avahi->bus), 0},
		};

		poll(fds, ARRAY_SIZE(fds), (int)((deadline - now) / MILLISECOND) + 1);
		if (fds[0].revents)
			return -ECANCELED;
	}
}

struct method {
	const char *destination, *path, *interface, *name;
	const char *const *txt; /* if set, the last argument: a TXT record's strings, and NULL */
};

static int append_txt(sd_bus_message *message, const char *const *strings)
{
	int result = sd_bus_message_open_container(message, 'a', "ay");

	for (; *strings && result >= 0; strings++)
		result = sd_bus_message_append_array(message, 'y', *strings, strlen(*strings));
	return result < 0 ? result : sd_bus_message_close_container(message);
}

/* Passes the arguments as sd_bus_message_append() does. `reply` may be NULL; or else unref it. */
static int call(struct avahi *avahi, struct method method, sd_bus_message **reply,
		struct error *error, const char *types, ...)
{
	sd_bus_message *message = NULL, *answer = NULL;
	sd_bus_slot *slot = NULL;
	va_list arguments;

	va_start(arguments, types);

	int result = sd_bus_message_new_method_call(avahi->bus, &message, method.destination,
						    method.path, method.interface, method.name);

	if (result >= 0)
		result = sd_bus_message_appendv(message, types, arguments);
	va_end(arguments);
	if (result >= 0 && method.txt)
		result = append_txt(message, method.txt);
	if (result >= 0)
		result = sd_bus_call_async(avahi->bus, &slot, message, keep_reply, &answer, 0);
	if (result >= 0)
		result = await_reply(avahi, &answer);
	sd_bus_slot_unref(slot);
	sd_bus_message_unref(message);

	const sd_bus_error *refusal = answer ? sd_bus_message_get_error(answer) : NULL;

	if (result < 0)
		error_set(error, result, "Avahi or D-Bus does not answer: %s", strerror(-result));
	else if (sd_bus_error_has_names(refusal, SD_BUS_ERROR_NAME_HAS_NO_OWNER,
					SD_BUS_ERROR_SERVICE_UNKNOWN, SD_BUS_ERROR_NO_REPLY))
		result = error_set(error, -ENOTCONN, "Avahi does not run; start avahi-daemon");
	else if (refusal)
		error_set(error, -EPERM, "Avahi refuses %s: %.200s; see its log and its settings",
			  method.name, refusal->message ?: refusal->name);

	bool has_failed = result < 0 || refusal;

	if (reply && !has_failed)
		*reply = sd_bus_message_ref(answer);
	sd_bus_message_unref(answer);
	if (result < 0)
		avahi_disconnect(avahi);
	return has_failed ? error->code : 0;
}

/* Takes a reply that holds a string or a path. */
static int take_text(sd_bus_message *reply, const char *type, char *text, size_t size,
		     struct error *error)
{
	const char *value;
	bool is_valid = sd_bus_message_read(reply, type, &value) > 0 && strlen(value) < size;

	if (is_valid)
		memcpy(text, value, strlen(value) + 1);
	sd_bus_message_unref(reply);
	return is_valid ? 0 : error_set(error, -EBADMSG, "Avahi's answer has an unknown form");
}

int avahi_connect(struct avahi *avahi, struct error *error)
{
	const struct method find = {BUS, "/org/freedesktop/DBus", BUS, .name = "GetNameOwner"};
	sd_bus_message *reply = NULL;

	if (avahi->bus)
		return 0;

	int result = sd_bus_open_system(&avahi->bus);

	if (result < 0)
		return error_set(error, result,
				 "cannot reach D-Bus: %s; start dbus and avahi-daemon",
				 strerror(-result));
	if (call(avahi, find, &reply, error, "s", AVAHI) == 0 &&
	    take_text(reply, "s", avahi->owner, sizeof(avahi->owner), error) == 0)
		return 0;
	avahi_disconnect(avahi);
	return error->code;
}

static struct method of_group(const struct avahi *avahi, const struct avahi_service *service,
			      const char *name)
{
	return (struct method){avahi->owner, service->group, GROUP, .name = name};
}

void avahi_withdraw(struct avahi *avahi, struct avahi_service *service)
{
	struct error ignored;

	if (avahi->bus && *service->group)
		call(avahi, of_group(avahi, service, "Free"), NULL, &ignored, "");
	*service->group = '\0';
}

/* Both names have the address in them, which makes them unique on the link. */
static void make_names(const struct target_address *address, char instance[LABEL_SIZE],
		       char host[NAME_MAX])
{
	char machine[HOST_NAME_MAX + 1] = "", whole[NAME_MAX];

	gethostname(machine, sizeof(machine) - 1);
	machine[strspn(machine,
		       "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")] = '\0';
	snprintf(whole, sizeof(whole), "nvmfxd %s%s%s", address->host, *machine ? " on " : "",
		 machine);
	snprintf(instance, LABEL_SIZE, "%.*s", LABEL_SIZE - 1, whole);
	snprintf(host, NAME_MAX, "nvmfxd-%s.local", address->host);
	for (size_t i = 0; i < strlen(host) - strlen(".local"); i++)
		if (host[i] == '.' || host[i] == ':')
			host[i] = '-';
}

/*
 * The service points to a host name of its own. The machine's name stands for all addresses of the
 * interface, and a host would pick one on which nothing listens.
 */
static int fill_group(struct avahi *avahi, const struct avahi_service *service, struct error *error)
{
	const struct target_address *address = &service->address;
	int protocol = address->family == NVMF_ADDR_FAMILY_IP4 ? PROTOCOL_IPV4 : PROTOCOL_IPV6;
	char instance[LABEL_SIZE], host[NAME_MAX];
	struct method add_service = of_group(avahi, service, "AddService");

	make_names(address, instance, host);
	add_service.txt = (const char *const[]){TXT_PROTOCOL, TXT_NQN, NULL};
	if (call(avahi, of_group(avahi, service, "AddAddress"), NULL, error, "iiuss",
		 service->ifindex, protocol, PUBLISH_NO_REVERSE, host, address->host) < 0 ||
	    call(avahi, add_service, NULL, error, "iiussssq", service->ifindex, protocol, 0,
		 instance, SERVICE_TYPE, "local", host, address->port) < 0)
		return error->code;
	return call(avahi, of_group(avahi, service, "Commit"), NULL, error, "");
}

int avahi_publish(struct avahi *avahi, struct avahi_service *service, struct error *error)
{
	const struct method create = {avahi->owner, "/", AVAHI ".Server", .name = "EntryGroupNew"};
	sd_bus_message *reply = NULL;

	if (call(avahi, create, &reply, error, "") == 0 &&
	    take_text(reply, "o", service->group, sizeof(service->group), error) == 0 &&
	    fill_group(avahi, service, error) == 0)
		return 0;
	avahi_withdraw(avahi, service);
	return error->code;
}

int avahi_check(struct avahi *avahi, struct avahi_service *service, struct error *error)
{
	sd_bus_message *reply = NULL;
	int32_t state = INT32_MAX;

	if (call(avahi, of_group(avahi, service, "GetState"), &reply, error, "") == 0) {
		sd_bus_message_read(reply, "i", &state);
		sd_bus_message_unref(reply);
		if (state <= GROUP_ESTABLISHED)
			return state == GROUP_ESTABLISHED;
		error_set(error, -EEXIST, "%s",
			  state == GROUP_COLLISION
				  ? "another machine announces its name; see whether that has the "
				    "same address"
				  : "Avahi could not announce it; see its log");
	}
	avahi_withdraw(avahi, service);
	return error->code;
}
