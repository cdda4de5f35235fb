/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/fake_nic.h"

#include "nvme/support/sysfs.h"

#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define IFINDEX 7
#define FEATURE_COUNT 64
#define NTUPLE_FEATURE 38
#define NTUPLE_BLOCK (NTUPLE_FEATURE / 32)
#define NTUPLE_MASK (1U << NTUPLE_FEATURE % 32)

struct fake_nic *fake_nic;

unsigned fake_nic_rule_count(void)
{
	unsigned count = 0;

	for (unsigned slot = 0; slot < FAKE_NIC_SLOTS; slot++)
		count += fake_nic->used[slot];
	return count;
}

static int list_rules(struct ethtool_rxnfc *list)
{
	unsigned count = 0;

	if (list->rule_cnt != fake_nic_rule_count())
		return list->rule_cnt < fake_nic_rule_count() ? EMSGSIZE : EINVAL; /* as mlx5 */
	for (unsigned slot = 0; slot < FAKE_NIC_SLOTS; slot++)
		if (fake_nic->used[slot])
			list->rule_locs[count++] = slot;
	list->data = FAKE_NIC_SLOTS;
	return 0;
}

static int insert_rule(struct ethtool_rx_flow_spec *rule)
{
	unsigned slot = rule->location;

	if (fake_nic->insert_error && !fake_nic->inserts_despite_error)
		return fake_nic->insert_error;
	if (fake_nic->picks_slots != (slot == RX_CLS_LOC_ANY) ||
	    rule->ring_cookie >= fake_nic->queues)
		return EINVAL;
	if (fake_nic->picks_slots)
		for (slot = 0; slot < FAKE_NIC_SLOTS && fake_nic->used[slot];)
			slot++;
	if (slot >= FAKE_NIC_SLOTS)
		return fake_nic->picks_slots ? ENOSPC : EINVAL;
	/* Some drivers would refuse this, and the others would destroy a rule. */
	assert_false(fake_nic->used[slot]);
	rule->location = slot;
	fake_nic->rules[slot] = *rule;
	fake_nic->used[slot] = true;
	fake_nic->inserts++;
	if (fake_nic->dies_after_insert)
		raise(SIGKILL);
	return fake_nic->insert_error;
}

static int serve_rules(struct ethtool_rxnfc *request)
{
	unsigned slot = request->fs.location;

	if (!fake_nic->ntuple_active)
		return EOPNOTSUPP;
	if (request->cmd == ETHTOOL_GRXCLSRLCNT) {
		request->rule_cnt = fake_nic_rule_count();
		request->data = fake_nic->picks_slots ? RX_CLS_LOC_SPECIAL | FAKE_NIC_SLOTS : 0;
		return 0;
	}
	if (request->cmd == ETHTOOL_GRXCLSRLALL)
		return list_rules(request);
	if (request->cmd == ETHTOOL_SRXCLSRLINS)
		return insert_rule(&request->fs);
	if (slot >= FAKE_NIC_SLOTS || !fake_nic->used[slot])
		return fake_nic->picks_slots ? ENOENT : EINVAL;
	if (request->cmd == ETHTOOL_GRXCLSRULE) {
		request->fs = fake_nic->rules[slot];
		return 0;
	}
	if (fake_nic->delete_error)
		return fake_nic->delete_error;
	fake_nic->used[slot] = false;
	fake_nic->deletes++;
	return 0;
}

static int name_features(struct ethtool_gstrings *names)
{
	for (unsigned i = 0; i < FEATURE_COUNT; i++)
		snprintf((char *)names->data + i * ETH_GSTRING_LEN, ETH_GSTRING_LEN, "%s",
			 i == NTUPLE_FEATURE ? "rx-ntuple-filter" : "rx-other");
	return names->string_set == ETH_SS_FEATURES ? 0 : EOPNOTSUPP;
}

static int get_features(struct ethtool_gfeatures *get)
{
	assert_int_equal(get->size, FEATURE_COUNT / 32);
	get->features[NTUPLE_BLOCK].available = fake_nic->ntuple_changeable ? NTUPLE_MASK : 0;
	get->features[NTUPLE_BLOCK].active = fake_nic->ntuple_active ? NTUPLE_MASK : 0;
	return 0;
}

static int set_features(const struct ethtool_sfeatures *set)
{
	assert_int_equal(set->size, FEATURE_COUNT / 32);
	assert_int_equal(set->features[0].valid, 0);
	assert_int_equal(set->features[NTUPLE_BLOCK].valid, NTUPLE_MASK);
	if (fake_nic->ntuple_changeable)
		fake_nic->ntuple_active = set->features[NTUPLE_BLOCK].requested & NTUPLE_MASK;
	if (!fake_nic->ntuple_active)
		memset(fake_nic->used, 0, sizeof(fake_nic->used));
	return 0;
}

static int serve_rss(struct ethtool_rxfh_indir *table)
{
	bool is_set = table->cmd == ETHTOOL_SRXFHINDIR;

	if (!fake_nic->has_rss)
		return EOPNOTSUPP;
	if (is_set)
		fake_nic->is_rss_configured = table->size;
	for (unsigned i = 0; i < table->size; i++) {
		if (is_set)
			fake_nic->rss[i] = table->ring_index[i];
		else
			table->ring_index[i] = fake_nic->is_rss_configured ? fake_nic->rss[i]
									   : i % fake_nic->queues;
	}
	table->size = ARRAY_SIZE(fake_nic->rss);
	return 0;
}

static int serve_ethtool(void *request)
{
	switch (*(uint32_t *)request) {
	case ETHTOOL_GSSET_INFO:
		((struct ethtool_sset_info *)request)->data[0] = FEATURE_COUNT;
		return 0;
	case ETHTOOL_GSTRINGS:
		return name_features(request);
	case ETHTOOL_GFEATURES:
		return get_features(request);
	case ETHTOOL_SFEATURES:
		return set_features(request);
	case ETHTOOL_GCHANNELS:
		((struct ethtool_channels *)request)->combined_count = fake_nic->queues;
		((struct ethtool_channels *)request)->max_combined = 16;
		return 0;
	case ETHTOOL_GRXFHINDIR:
	case ETHTOOL_SRXFHINDIR:
		return serve_rss(request);
	case ETHTOOL_GRXCLSRLCNT:
	case ETHTOOL_GRXCLSRLALL:
	case ETHTOOL_GRXCLSRULE:
	case ETHTOOL_SRXCLSRLINS:
	case ETHTOOL_SRXCLSRLDEL:
		return serve_rules(request);
	default:
		return EOPNOTSUPP;
	}
}

static int tell_name(struct ifreq *request)
{
	if (fake_nic->is_gone)
		return ENODEV;
	memcpy(request->ifr_name, FAKE_NIC, sizeof(FAKE_NIC));
	return 0;
}

int fake_nic_ioctl(unsigned long command, void *argument)
{
	static const uint8_t address[] = {2, 0, 0, 0, 0xab, 3};
	struct ifreq *request = argument;
	int result = 0;

	fake_nic->calls++;
	if (command == SIOCGIFNAME)
		result = tell_name(request);
	else if (command != SIOCGIFINDEX && command != SIOCGIFHWADDR && command != SIOCETHTOOL)
		result = ENOTTY;
	else if (strcmp(request->ifr_name, FAKE_NIC) != 0)
		result = ENODEV;
	else if (command == SIOCGIFINDEX)
		request->ifr_ifindex = IFINDEX;
	else if (command == SIOCGIFHWADDR)
		memcpy(request->ifr_hwaddr.sa_data, address, sizeof(address));
	else
		result = serve_ethtool(request->ifr_data);
	errno = result;
	return result ? -1 : 0;
}

__attribute__((format(printf, 2, 0))) static void format_path(char path[PATH_MAX],
							      const char *format, va_list arguments)
{
	int length = snprintf(path, PATH_MAX, "%s/", fake_nic->root);

	vsnprintf(path + length, PATH_MAX - length, format, arguments);
}

void fake_file_write(const char *text, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, path_format);
	format_path(path, path_format, arguments);
	va_end(arguments);
	for (char *slash = path + strlen(fake_nic->root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}

	FILE *file = fopen(path, "we");

	assert_non_null(file);
	fprintf(file, "%s\n", text);
	fclose(file);
}

const char *fake_file_read(const char *path_format, ...)
{
	static char text[256];
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, path_format);
	format_path(path, path_format, arguments);
	va_end(arguments);
	assert_int_equal(sysfs_read(text, sizeof(text), "%s", path), 0);
	return text;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	(void)status, (void)kind, (void)walk;
	return remove(path);
}

void fake_file_remove(const char *path)
{
	char full[PATH_MAX];

	snprintf(full, sizeof(full), "%s/%s", fake_nic->root, path);
	assert_int_equal(nftw(full, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

unsigned fake_nic_record_count(void)
{
	char pattern[PATH_MAX];
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern), "%s/run/nvmfxd/*", fake_nic->root);
	glob(pattern, 0, NULL, &found);

	unsigned count = found.gl_pathc;

	globfree(&found);
	return count;
}

void run_until_killed(void (*life)(void))
{
	pid_t child = fork();
	int status;

	assert_true(child >= 0);
	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", 1); /* a failure must not go on to the next test */
		life();
		raise(SIGKILL);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

int fake_nic_setup(void **state)
{
	(void)state;
	fake_nic = mmap(NULL, sizeof(*fake_nic), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	assert_true(fake_nic != MAP_FAILED);
	*fake_nic = (struct fake_nic){.root = "/tmp/nvmfx-nic-XXXXXX",
				      .queues = 4,
				      .ntuple_active = true,
				      .ntuple_changeable = true};
	assert_non_null(mkdtemp(fake_nic->root));
	fake_file_write("7", FAKE_NIC_FOLDER "/ifindex");
	fake_file_write("02:00:00:00:ab:03", FAKE_NIC_FOLDER "/address");
	fake_file_write("init", "proc/1/comm");
	fake_file_write("", "run/utmp");
	return 0;
}

int fake_nic_teardown(void **state)
{
	(void)state;
	fake_file_remove("");
	return munmap(fake_nic, sizeof(*fake_nic));
}
