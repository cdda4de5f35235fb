/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/nic/nic.h"

#include "nvme/support/sysfs.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/if_ether.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define FEATURES_PER_BLOCK 32
#define MAX_FEATURE_BLOCKS 8
#define MAX_FEATURES (MAX_FEATURE_BLOCKS * FEATURES_PER_BLOCK)

int nic_ioctl(const struct nic *nic, unsigned long command, struct ifreq *request)
{
	memcpy(request->ifr_name, nic->name, sizeof(request->ifr_name));
	return ioctl(nic->socket, command, request) < 0 ? -errno : 0;
}

int nic_open(struct nic *nic, const char *root, const char *name)
{
	struct ifreq request = {0};

	*nic = (struct nic){.root = root, .socket = -1};
	/* The kernel would cut the name at that length or at a colon, and find another. */
	if (strlen(name) >= sizeof(nic->name) || strchr(name, ':'))
		return -ENODEV;
	snprintf(nic->name, sizeof(nic->name), "%s", name);
	nic->socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (nic->socket < 0)
		return -errno;

	int result = nic_ioctl(nic, SIOCGIFINDEX, &request);

	nic->ifindex = request.ifr_ifindex;
	if (result < 0)
		nic_close(nic);
	return result;
}

void nic_close(struct nic *nic)
{
	if (nic->socket >= 0)
		close(nic->socket);
	nic->socket = -1;
}

int nic_follow_name(struct nic *nic)
{
	struct ifreq request = {.ifr_ifindex = nic->ifindex};

	if (ioctl(nic->socket, SIOCGIFNAME, &request) < 0)
		return -errno;
	memcpy(nic->name, request.ifr_name, sizeof(nic->name));
	return 0;
}

int nic_ethtool(const struct nic *nic, void *command)
{
	return nic_ioctl(nic, SIOCETHTOOL, &(struct ifreq){.ifr_data = command});
}

static int count_features(const struct nic *nic)
{
	union {
		struct ethtool_sset_info info;
		char room[sizeof(struct ethtool_sset_info) + sizeof(__u32)];
	} sets = {.room = {0}};

	sets.info.cmd = ETHTOOL_GSSET_INFO;
	sets.info.sset_mask = 1ULL << ETH_SS_FEATURES;

	int result = nic_ethtool(nic, &sets);

	if (result < 0)
		return result;
	return sets.info.data[0] > MAX_FEATURES ? -EOVERFLOW : (int)sets.info.data[0];
}

/* Returns the feature's bit number, and says how many blocks of features the kernel has. */
static int find_feature(const struct nic *nic, const char *name, unsigned *block_count)
{
	union {
		struct ethtool_gstrings list;
		char room[sizeof(struct ethtool_gstrings) + MAX_FEATURES * ETH_GSTRING_LEN];
	} names = {.room = {0}};
	int count = count_features(nic);

	if (count < 0)
		return count;
	names.list.cmd = ETHTOOL_GSTRINGS;
	names.list.string_set = ETH_SS_FEATURES;
	names.list.len = count;
	*block_count = howmany(count, FEATURES_PER_BLOCK);

	int result = nic_ethtool(nic, &names);

	if (result < 0)
		return result;
	for (int i = 0; i < count; i++)
		if (!strncmp((char *)names.list.data + i * ETH_GSTRING_LEN, name, ETH_GSTRING_LEN))
			return i;
	return -ENOENT;
}

int nic_get_feature(const struct nic *nic, const char *name, struct nic_feature *feature)
{
	union {
		struct ethtool_gfeatures get;
		char room[sizeof(struct ethtool_gfeatures) +
			  MAX_FEATURE_BLOCKS * sizeof(struct ethtool_get_features_block)];
	} request = {.room = {0}};
	int bit = find_feature(nic, name, &request.get.size);

	*feature = (struct nic_feature){0};
	if (bit < 0)
		return bit == -ENOENT ? 0 : bit;
	request.get.cmd = ETHTOOL_GFEATURES;

	int result = nic_ethtool(nic, &request);
	const struct ethtool_get_features_block *block =
		&request.get.features[bit / FEATURES_PER_BLOCK];

	feature->active = block->active >> bit % FEATURES_PER_BLOCK & 1;
	feature->changeable = block->available >> bit % FEATURES_PER_BLOCK & 1;
	return result;
}

int nic_set_feature(const struct nic *nic, const char *name, bool active)
{
	union {
		struct ethtool_sfeatures set;
		char room[sizeof(struct ethtool_sfeatures) +
			  MAX_FEATURE_BLOCKS * sizeof(struct ethtool_set_features_block)];
	} request = {.room = {0}};
	int bit = find_feature(nic, name, &request.set.size);
	struct nic_feature feature;

	if (bit < 0)
		return bit;

	uint32_t mask = 1U << bit % FEATURES_PER_BLOCK;

	request.set.cmd = ETHTOOL_SFEATURES;
	request.set.features[bit / FEATURES_PER_BLOCK] =
		(struct ethtool_set_features_block){.valid = mask, .requested = active ? mask : 0};

	int result = nic_ethtool(nic, &request);

	/* The request succeeds even if the driver then declines. */
	if (result == 0)
		result = nic_get_feature(nic, name, &feature);
	return result == 0 && feature.active != active ? -EOPNOTSUPP : result;
}

unsigned nic_receive_queues(const struct nic *nic)
{
	struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};

	if (nic_ethtool(nic, &channels) < 0)
		return 1;
	return MAX(channels.rx_count + channels.combined_count, 1);
}

/* The caller frees `*table`, after a failure too. */
static int read_rss_table(const struct nic *nic, struct ethtool_rxfh_indir **table)
{
	struct ethtool_rxfh_indir head = {.cmd = ETHTOOL_GRXFHINDIR};
	int result = nic_ethtool(nic, &head);

	*table = NULL;
	if (result < 0 || !head.size)
		return result ?: -EOPNOTSUPP;
	*table = calloc(1, sizeof(head) + head.size * sizeof(head.ring_index[0]));
	if (!*table)
		return -ENOMEM;
	**table = head;
	return nic_ethtool(nic, *table);
}

int nic_get_rss_queues(const struct nic *nic)
{
	struct ethtool_rxfh_indir *table;
	int result = read_rss_table(nic, &table);
	unsigned count = 1;

	for (uint32_t i = 0; result == 0 && i < table->size; i++)
		count = MAX(count, table->ring_index[i] + 1);
	for (uint32_t i = 0; result == 0 && i < table->size; i++)
		if (table->ring_index[i] != i % count)
			result = -EDOM;
	free(table);
	return result ?: (int)count;
}

int nic_set_rss_queues(const struct nic *nic, unsigned count)
{
	if (!count)
		return nic_ethtool(nic, &(struct ethtool_rxfh_indir){.cmd = ETHTOOL_SRXFHINDIR});

	struct ethtool_rxfh_indir *table;
	int result = read_rss_table(nic, &table);

	for (uint32_t i = 0; result == 0 && i < table->size; i++)
		table->ring_index[i] = i % count;
	if (result == 0) {
		table->cmd = ETHTOOL_SRXFHINDIR;
		result = nic_ethtool(nic, table);
	}
	free(table);
	return result;
}

bool nic_is_in_sysfs(const struct nic *nic)
{
	struct ifreq request = {0};
	const uint8_t *bytes = (const uint8_t *)request.ifr_hwaddr.sa_data;
	char index[16], shown[64], address[3 * ETH_ALEN];

	/* Each namespace numbers its interfaces from 1, so the index alone proves little. */
	if (sysfs_read(index, sizeof(index), "%s/sys/class/net/%s/ifindex", nic->root, nic->name) ||
	    sysfs_read(shown, sizeof(shown), "%s/sys/class/net/%s/address", nic->root, nic->name) ||
	    nic_ioctl(nic, SIOCGIFHWADDR, &request) < 0)
		return false;
	snprintf(address, sizeof(address), "%02x:%02x:%02x:%02x:%02x:%02x", bytes[0], bytes[1],
		 bytes[2], bytes[3], bytes[4], bytes[5]);
	return strtoul(index, NULL, 10) == nic->ifindex && !strcmp(shown, address);
}
