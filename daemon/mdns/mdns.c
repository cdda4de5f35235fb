/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mdns/mdns.h"

#include "daemon/mdns/avahi.h"
#include "nvme/support/log.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define ROUND_MILLISECONDS 1000
#define PROBING "Avahi is checking that its name is free"

struct listener {
	struct list in_mdns;
	struct target_address address;
	unsigned users;
};

/* One address on one interface. */
struct announcement {
	struct list in_mdns;
	struct avahi_service service; /* only the thread uses its `group` */
	char interface[IF_NAMESIZE];
	bool can_multicast, is_wanted, is_announced;
	struct error trouble; /* the last, until it is announced; its code is 0 without one */
};

struct mdns {
	pthread_t thread;
	struct avahi avahi;
	atomic_bool is_held;
	/* Never held while waiting. The thread changes announcements under it, and reads without.
	 */
	pthread_mutex_t lock;
	struct list listeners, announcements;
};

static struct listener *find_listener(struct mdns *mdns, const struct target_address *address)
{
	list_for_each(struct listener, listener, &mdns->listeners, in_mdns)
		if (address_equals(&listener->address, address))
			return listener;
	return NULL;
}

void mdns_add(struct mdns *mdns, const struct target_address *address)
{
	if (!mdns)
		return;
	pthread_mutex_lock(&mdns->lock);

	struct listener *listener = find_listener(mdns, address);

	if (listener) {
		listener->users++;
	} else if ((listener = malloc(sizeof(*listener)))) {
		*listener = (struct listener){.address = *address, .users = 1};
		list_append(&mdns->listeners, &listener->in_mdns);
	} else {
		log_warning("mDNS: %s is not announced: out of memory", address->host);
	}
	pthread_mutex_unlock(&mdns->lock);
}

void mdns_remove(struct mdns *mdns, const struct target_address *address)
{
	if (!mdns)
		return;
	pthread_mutex_lock(&mdns->lock);

	struct listener *listener = find_listener(mdns, address);

	if (listener && --listener->users == 0) {
		list_remove(&listener->in_mdns);
		free(listener);
	}
	pthread_mutex_unlock(&mdns->lock);
}

static void want(struct mdns *mdns, const struct ifaddrs *entry, struct avahi_service service)
{
	const unsigned needed_flags = IFF_UP | IFF_MULTICAST;
	struct announcement *found = NULL;

	service.address.host[strcspn(service.address.host, "%")] = '\0';
	list_for_each(struct announcement, each, &mdns->announcements, in_mdns)
		if (each->service.ifindex == service.ifindex &&
		    address_equals(&each->service.address, &service.address))
			found = each;
	if (!found) {
		/* Without memory, the next round tries again. */
		if (!(found = calloc(1, sizeof(*found))))
			return;
		found->service = service;
		list_append(&mdns->announcements, &found->in_mdns);
	}
	snprintf(found->interface, sizeof(found->interface), "%s", entry->ifa_name);
	found->can_multicast = (entry->ifa_flags & needed_flags) == needed_flags;
	found->is_wanted = true;
}

/* Whether the interface is the listener's %device, or belongs to that VRF. */
static bool is_on_device(const struct target_address *listener, unsigned ifindex)
{
	const char *device = address_device(listener);
	char name[IF_NAMESIZE], master[IF_NAMESIZE];

	if (!*device)
		return true;
	if (!if_indextoname(ifindex, name))
		return false;
	sysfs_link_name(master, sizeof(master), "/sys/class/net/%s/master", name);
	return strcmp(device, name) == 0 || strcmp(device, master) == 0;
}

/* A wildcard stands for the addresses that another machine can use without naming its interface. */
static bool has_address(const struct target_address *listener, const struct ifaddrs *entry,
			const struct target_address *address)
{
	if (!address_is_wildcard(listener))
		return address_has_ip(listener, address->host);
	return listener->family == address->family && !(entry->ifa_flags & IFF_LOOPBACK) &&
	       !*address_device(address);
}

static void consider(struct mdns *mdns, const struct ifaddrs *entry)
{
	int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
	union socket_address local = {.any.sa_family = family};
	struct avahi_service service = {0};

	if ((family != AF_INET && family != AF_INET6) ||
	    !(service.ifindex = if_nametoindex(entry->ifa_name)))
		return;
	memcpy(&local, entry->ifa_addr, socket_address_size(&local));
	address_from_socket(&service.address, &local);
	pthread_mutex_lock(&mdns->lock);
	list_for_each(struct listener, listener, &mdns->listeners, in_mdns) {
		service.address.port = listener->address.port;
		if (has_address(&listener->address, entry, &service.address) &&
		    is_on_device(&listener->address, service.ifindex))
			want(mdns, entry, service);
	}
	pthread_mutex_unlock(&mdns->lock);
}

static void survey_interfaces(struct mdns *mdns)
{
	struct ifaddrs *entries;

	if (getifaddrs(&entries) < 0)
		return;
	list_for_each(struct announcement, announcement, &mdns->announcements, in_mdns)
		announcement->is_wanted = false;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		consider(mdns, entry);
	freeifaddrs(entries);
}

/* Logs each change once. `result` is as from avahi_check(). */
static void note(struct mdns *mdns, struct announcement *announcement, int result,
		 const struct error *error)
{
	char text[ADDRESS_TEXT_SIZE];

	address_format(&announcement->service.address, text);
	if (result > 0 && !announcement->is_announced)
		log_info("mDNS: %s is announced on %s", text, announcement->interface);
	if (result < 0 && result != -ECANCELED &&
	    strcmp(error->text, announcement->trouble.text) != 0)
		log_warning("mDNS: %s is not announced: %s", text, error->text);
	pthread_mutex_lock(&mdns->lock);
	announcement->is_announced = result > 0;
	if (result)
		announcement->trouble = result < 0 ? *error : (struct error){0};
	pthread_mutex_unlock(&mdns->lock);
}

/* Without a connection, `error` says why already. */
static int announce(struct avahi *avahi, struct announcement *announcement, struct error *error)
{
	if (!avahi->bus)
		return error->code;
	return *announcement->service.group ? avahi_check(avahi, &announcement->service, error)
					    : avahi_publish(avahi, &announcement->service, error);
}

static void withdraw_unwanted(struct mdns *mdns)
{
	list_for_each_safe(struct announcement, announcement, &mdns->announcements, in_mdns) {
		if (!announcement->is_wanted || !announcement->can_multicast)
			avahi_withdraw(&mdns->avahi, &announcement->service);
		if (announcement->is_wanted)
			continue;
		pthread_mutex_lock(&mdns->lock);
		list_remove(&announcement->in_mdns);
		pthread_mutex_unlock(&mdns->lock);
		free(announcement);
	}
}

static void run_round(struct mdns *mdns)
{
	static const struct error no_multicast = {-ENETDOWN,
						  "its interface is down, or has no multicast"};
	struct error error = {0};

	survey_interfaces(mdns);
	withdraw_unwanted(mdns);
	if (!mdns->avahi.bus && !list_is_empty(&mdns->announcements)) {
		/* The groups have ended with the last connection. */
		list_for_each(struct announcement, announcement, &mdns->announcements, in_mdns)
			avahi_withdraw(&mdns->avahi, &announcement->service);
		avahi_connect(&mdns->avahi, &error);
	}
	list_for_each(struct announcement, announcement, &mdns->announcements, in_mdns) {
		if (announcement->can_multicast)
			note(mdns, announcement, announce(&mdns->avahi, announcement, &error),
			     &error);
		else
			note(mdns, announcement, no_multicast.code, &no_multicast);
	}
}

static void *run(void *argument)
{
	struct mdns *mdns = argument;
	struct pollfd stop = {.fd = mdns->avahi.cancel_fd, .events = POLLIN};

	while (poll(&stop, 1, ROUND_MILLISECONDS) <= 0)
		if (!mdns->is_held)
			run_round(mdns);
	avahi_disconnect(&mdns->avahi);
	return NULL;
}

struct mdns *mdns_start(bool is_held, struct error *error)
{
	struct mdns *mdns = malloc(sizeof(*mdns));
	int fd = mdns ? eventfd(0, EFD_CLOEXEC) : -1, cause = errno;

	if (fd >= 0) {
		*mdns = (struct mdns){.avahi.cancel_fd = fd,
				      .is_held = is_held,
				      .lock = PTHREAD_MUTEX_INITIALIZER};
		list_init(&mdns->listeners);
		list_init(&mdns->announcements);
		cause = pthread_create(&mdns->thread, NULL, run, mdns);
		if (cause == 0) {
			pthread_setname_np(mdns->thread, "nvmfx-mdns");
			return mdns;
		}
		close(fd);
	}
	free(mdns);
	error_set(error, -cause, "--mdns: cannot start a thread: %s", strerror(cause));
	return NULL;
}

void mdns_release(struct mdns *mdns)
{
	if (mdns)
		mdns->is_held = false;
}

void mdns_stop(struct mdns *mdns)
{
	if (!mdns)
		return;
	eventfd_write(mdns->avahi.cancel_fd, 1);
	pthread_join(mdns->thread, NULL);
	close(mdns->avahi.cancel_fd);
	list_for_each_safe(struct listener, listener, &mdns->listeners, in_mdns)
		free(listener);
	list_for_each_safe(struct announcement, announcement, &mdns->announcements, in_mdns)
		free(announcement);
	free(mdns);
}

json_object *mdns_describe(struct mdns *mdns)
{
	char text[ADDRESS_TEXT_SIZE];

	if (!mdns)
		return NULL;

	json_object *list = json_object_new_array();

	pthread_mutex_lock(&mdns->lock);
	list_for_each(struct announcement, announcement, &mdns->announcements, in_mdns) {
		json_object *object = json_append(list, json_object_new_object());
		const char *reason =
			announcement->trouble.code ? announcement->trouble.text : PROBING;

		json_set_text(object, "address",
			      address_format(&announcement->service.address, text));
		json_set_text(object, "interface", announcement->interface);
		json_set_flag(object, "announced", announcement->is_announced);
		json_set_text(object, "reason", announcement->is_announced ? NULL : reason);
	}
	pthread_mutex_unlock(&mdns->lock);
	return list;
}
