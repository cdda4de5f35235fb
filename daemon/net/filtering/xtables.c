/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/filtering/xtables.h"

/* Before the kernel's headers, which then leave out what it defines. */
#include <net/if.h>
#include <netinet/in.h>

#include "daemon/net/netlink.h"
#include "nvme/support/crc32c.h"
#include "nvme/support/sysfs.h"
#include "nvmfx/util.h"

#include <linux/netfilter/ipset/ip_set.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_bridge/ebtables.h>
#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The two families' requests are laid out alike, and their entries differ. */
struct family {
	const char *names;
	int domain, level;
	size_t entry_size, next_offset, counters;
};

static const struct family families[] = {
	{"/proc/net/ip_tables_names", AF_INET, IPPROTO_IP, sizeof(struct ipt_entry),
	 offsetof(struct ipt_entry, next_offset), offsetof(struct ipt_entry, counters)},
	{"/proc/net/ip6_tables_names", AF_INET6, IPPROTO_IPV6, sizeof(struct ip6t_entry),
	 offsetof(struct ip6t_entry, next_offset), offsetof(struct ip6t_entry, counters)},
};

static void mix(uint32_t *fingerprint, const void *bytes, size_t size)
{
	*fingerprint = crc32c(fingerprint, sizeof(*fingerprint)) ^ crc32c(bytes, size);
}

static void clear_counters(const struct family *family, uint8_t *entries, size_t size)
{
	uint16_t length = 1;

	for (size_t at = 0; length && at + family->entry_size <= size; at += length) {
		memset(entries + at + family->counters, 0, sizeof(struct xt_counters));
		memcpy(&length, entries + at + family->next_offset, sizeof(length));
	}
}

/* A table that is replaced between the two calls adds nothing, which is a change too. */
static void add_table(uint32_t *fingerprint, const struct family *family, int fd,
		      struct ipt_getinfo *info)
{
	socklen_t size = sizeof(*info);

	if (getsockopt(fd, family->level, IPT_SO_GET_INFO, info, &size) < 0)
		return;
	size = sizeof(struct ipt_get_entries) + info->size;

	struct ipt_get_entries *table = calloc(1, size);

	if (!table)
		return;
	memcpy(table->name, info->name, sizeof(table->name));
	table->size = info->size;
	if (getsockopt(fd, family->level, IPT_SO_GET_ENTRIES, table, &size) == 0) {
		clear_counters(family, (uint8_t *)table->entrytable, table->size);
		mix(fingerprint, table->entrytable, table->size);
	}
	free(table);
}

/* Reads only the tables in use, since asking for another would load it. */
static void add_tables(uint32_t *fingerprint, const struct family *family)
{
	FILE *names = fopen(family->names, "re");
	struct ipt_getinfo info = {0};

	if (!names)
		return;
	while (fgets(info.name, sizeof(info.name), names)) {
		int fd = socket(family->domain, SOCK_DGRAM | SOCK_CLOEXEC, 0);

		info.name[strcspn(info.name, "\n")] = '\0';
		if (fd >= 0) {
			add_table(fingerprint, family, fd, &info);
			close(fd);
		}
	}
	fclose(names);
}

/* Legacy ebtables keeps its counters apart from the entries. */
static void add_bridge_table(uint32_t *fingerprint, int fd, const char *name)
{
	struct ebt_replace table = {0};
	socklen_t size = sizeof(table);

	snprintf(table.name, sizeof(table.name), "%s", name);
	if (getsockopt(fd, IPPROTO_IP, EBT_SO_GET_INFO, &table, &size) < 0)
		return;
	size = sizeof(table) + table.entries_size;
	table.num_counters = 0;
	table.entries = calloc(1, table.entries_size);
	if (table.entries && getsockopt(fd, IPPROTO_IP, EBT_SO_GET_ENTRIES, &table, &size) == 0)
		mix(fingerprint, table.entries, table.entries_size);
	free(table.entries);
}

/* Nothing lists these tables, but each has a module. */
static void add_bridge_tables(uint32_t *fingerprint)
{
	static const char *const names[] = {"broute", "filter", "nat"};
	char module[sizeof("/sys/module/ebtable_broute")];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		snprintf(module, sizeof(module), "/sys/module/ebtable_%s", names[i]);

		int fd = access(module, F_OK) == 0 ? socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)
						   : -1;

		if (fd >= 0) {
			add_bridge_table(fingerprint, fd, names[i]);
			close(fd);
		}
	}
}

/* These send a bridge's frames through the IP rules too. */
static void add_bridge_settings(uint32_t *fingerprint)
{
	static const char *const names[] = {"call-iptables", "call-ip6tables", "filter-vlan-tagged",
					    "pass-vlan-input-dev"};
	char value[16];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (sysfs_read(value, sizeof(value), "/proc/sys/net/bridge/bridge-nf-%s",
			       names[i]) < 0)
			return;
		mix(fingerprint, value, strlen(value));
	}
}

static int add_set(struct nl_msg *message, void *fingerprint)
{
	const struct nlmsghdr *header = nlmsg_hdr(message);

	mix(fingerprint, nlmsg_data(header), nlmsg_datalen(header));
	return NL_OK;
}

/* Hashes only each set's header, which counts its members. Reading those would cost too much. */
static void add_sets(uint32_t *fingerprint)
{
	struct nl_sock *socket =
		access("/sys/module/ip_set", F_OK) == 0 ? netlink_open(NETLINK_NETFILTER) : NULL;
	struct nl_msg *request =
		socket ? netlink_netfilter_request(NFNL_SUBSYS_IPSET, IPSET_CMD_LIST, NLM_F_DUMP,
						   AF_INET)
		       : NULL;

	if (request) {
		nla_put_u8(request, IPSET_ATTR_PROTOCOL, IPSET_PROTOCOL_MIN);
		nla_put_u32(request, IPSET_ATTR_FLAGS | NLA_F_NET_BYTEORDER,
			    htonl(IPSET_FLAG_LIST_HEADER));
		netlink_dump(socket, request, add_set, fingerprint);
	}
	nl_socket_free(socket);
}

uint32_t xtables_fingerprint(void)
{
	uint32_t fingerprint = 0;

	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		add_tables(&fingerprint, &families[i]);
	add_bridge_tables(&fingerprint);
	add_bridge_settings(&fingerprint);
	add_sets(&fingerprint);
	return fingerprint;
}
