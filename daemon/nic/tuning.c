/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each setting's value is text, with a fixed entry in the record, where the original is saved
 * before it is changed. The record is the only copy, so a daemon restores a dead one's changes
 * exactly as it does its own. An interrupt is recorded by its queue, because a driver's reset may
 * renumber it.
 */
#include "daemon/nic/tuning.h"

#include "daemon/nic/xdp_features.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define RECORD_KIND "tuning"
#define VALUE_SIZE 1000 /* a list of cores can be long */

/* As the kernel's AF_XDP documentation suggests. */
#define DEFERRED_INTERRUPTS "2"
#define FLUSH_TIMEOUT_NS "200000"

/* RSS is confined only if it has the driver's default table, and is restored to that. */
#define ALL_QUEUES "all"

enum setting {
	SETTING_NTUPLE,
	SETTING_DEFER,
	SETTING_FLUSH,
	SETTING_FIRST_QUEUE, /* and one more for each further queue */
	SETTING_RSS = SETTING_FIRST_QUEUE + NIC_MAX_QUEUES
};

static const char *const setting_names[] = {
	[SETTING_NTUPLE] = "ntuple",
	[SETTING_DEFER] = "napi_defer_hard_irqs",
	[SETTING_FLUSH] = "gro_flush_timeout",
};

/* All zeros if there is nothing to undo. Its size divides a page's, so a kill cannot tear it. */
struct change {
	char original[VALUE_SIZE];
	char applied[KIB - VALUE_SIZE];
};

static bool is_interrupt(unsigned setting)
{
	return setting >= SETTING_FIRST_QUEUE && setting != SETTING_RSS;
}

static int irq_of(const struct tuning *tuning, unsigned setting)
{
	unsigned queue = setting - SETTING_FIRST_QUEUE;

	return queue < NIC_MAX_QUEUES ? tuning->interrupts.irqs[queue] : NIC_NO_IRQ;
}

static int find_file(const struct tuning *tuning, unsigned setting, char path[PATH_MAX])
{
	const struct nic *nic = &tuning->nic;

	if (!nic_is_in_sysfs(nic))
		return -EXDEV;
	if (setting < SETTING_FIRST_QUEUE)
		snprintf(path, PATH_MAX, "%s/sys/class/net/%s/%s", nic->root, nic->name,
			 setting_names[setting]);
	else if (irq_of(tuning, setting) != NIC_NO_IRQ)
		snprintf(path, PATH_MAX, NIC_IRQ_AFFINITY, nic->root, irq_of(tuning, setting));
	else
		return -ENXIO;
	return 0;
}

static int read_rss(const struct nic *nic, char value[VALUE_SIZE])
{
	int count = nic_get_rss_queues(nic);

	if ((unsigned)count == nic_receive_queues(nic))
		snprintf(value, VALUE_SIZE, ALL_QUEUES);
	else if (count == -EDOM)
		snprintf(value, VALUE_SIZE, "uneven");
	else
		snprintf(value, VALUE_SIZE, "%d", count);
	return count == -EDOM ? 0 : MIN(count, 0);
}

static int read_setting(const struct tuning *tuning, unsigned setting, char value[VALUE_SIZE])
{
	struct nic_feature filters;
	char path[PATH_MAX];
	int result;

	if (setting == SETTING_RSS)
		return read_rss(&tuning->nic, value);
	if (setting == SETTING_NTUPLE) {
		result = nic_get_feature(&tuning->nic, NIC_FEATURE_NTUPLE, &filters);
		snprintf(value, VALUE_SIZE, "%s", filters.active ? "on" : "off");
		return result == 0 && !filters.active && !filters.changeable ? -EOPNOTSUPP : result;
	}
	result = find_file(tuning, setting, path);
	if (result == 0)
		result = sysfs_read(value, VALUE_SIZE, "%s", path);
	return result == 0 && strlen(value) == VALUE_SIZE - 1 ? -EOVERFLOW : result;
}

static int switch_ntuple(const struct nic *nic, bool active)
{
	struct ethtool_rxnfc count = {.cmd = ETHTOOL_GRXCLSRLCNT};

	/* Switching the filters off would delete rules that are not ours to delete. */
	if (!active && nic_ethtool(nic, &count) == 0 && count.rule_cnt)
		return -ENOTEMPTY;
	return nic_set_feature(nic, NIC_FEATURE_NTUPLE, active);
}

static int write_setting(const struct tuning *tuning, unsigned setting, const char *value)
{
	char path[PATH_MAX], line[VALUE_SIZE + 1];

	if (setting == SETTING_RSS)
		return nic_set_rss_queues(&tuning->nic, strtoul(value, NULL, 10));
	if (setting == SETTING_NTUPLE)
		return switch_ntuple(&tuning->nic, !strcmp(value, "on"));

	int result = find_file(tuning, setting, path);

	snprintf(line, sizeof(line), "%s\n", value);
	return result < 0 ? result : sysfs_write(line, "%s", path);
}

static const char *explain(int result)
{
	switch (result) {
	case -EOPNOTSUPP:
		return "the driver does not offer it";
	case -EXDEV:
		return "/sys shows another network namespace; enter this one with `ip netns exec`";
	case -ENXIO:
		return "the queue has no interrupt now";
	case -ENOTEMPTY:
		return "that would delete the rules that `ethtool -n` lists";
	case -EWOULDBLOCK:
		return "another nvmfxd has tuned it";
	default:
		return strerror(-result);
	}
}

/* Starts a line such as "eth3: set gro_flush_timeout to 200000". */
static void report_setting(const struct tuning *tuning, const char *verb, unsigned setting,
			   const char *value)
{
	fprintf(tuning->report, "%s: %s ", tuning->nic.name, verb);
	if (is_interrupt(setting))
		fprintf(tuning->report, "the cores of queue %u's IRQ",
			setting - SETTING_FIRST_QUEUE);
	else
		fputs(setting == SETTING_RSS ? "the queues of RSS" : setting_names[setting],
		      tuning->report);
	fprintf(tuning->report, " to %s", value);
}

static bool read_change(const struct tuning *tuning, unsigned setting, struct change *change)
{
	bool exists = nic_record_read(&tuning->record, setting, change);

	if (!exists)
		*change = (struct change){0};
	change->original[sizeof(change->original) - 1] = '\0';
	change->applied[sizeof(change->applied) - 1] = '\0';
	return exists;
}

/*
 * A value that someone changed later is theirs, except an IRQ's: drivers and irqbalance move those.
 */
static bool is_ours(unsigned setting, const struct change *change, const char *current)
{
	return *change->applied && (is_interrupt(setting) || !strcmp(current, change->applied));
}

static int apply(const struct tuning *tuning, unsigned setting, const char *value)
{
	char current[VALUE_SIZE] = "";
	struct change before, change;
	int result = read_setting(tuning, setting, current);

	if (result < 0 || !strcmp(current, value))
		return result;
	read_change(tuning, setting, &before);
	change = before;
	if (!is_ours(setting, &before, current))
		memcpy(change.original, current, sizeof(change.original));
	snprintf(change.applied, sizeof(change.applied), "%s", value);
	result = nic_record_write(&tuning->record, setting, &change);
	if (result == 0)
		result = write_setting(tuning, setting, value);
	if (result < 0) {
		nic_record_write(&tuning->record, setting, &before);
		return result;
	}
	report_setting(tuning, "set", setting, value);
	fprintf(tuning->report, " (was %s)\n", current);
	return 0;
}

static bool apply_or_report(const struct tuning *tuning, unsigned setting, const char *value)
{
	int result = apply(tuning, setting, value);

	if (result < 0) {
		report_setting(tuning, "could not set", setting, value);
		fprintf(tuning->report, ": %s\n", explain(result));
	}
	return result == 0;
}

/* Returns false if the change is still to be undone. */
static bool restore(const struct tuning *tuning, unsigned setting, const struct change *change)
{
	char current[VALUE_SIZE];
	int result = read_setting(tuning, setting, current);
	bool differs = result == 0 && strcmp(current, change->original) != 0;

	if (differs && !is_ours(setting, change, current)) {
		report_setting(tuning, "kept someone's change of", setting, current);
		fputc('\n', tuning->report);
	} else if (differs && (result = write_setting(tuning, setting, change->original)) == 0) {
		report_setting(tuning, "restored", setting, change->original);
		fputc('\n', tuning->report);
	}
	if (result == 0)
		return nic_record_write(&tuning->record, setting, &(struct change){0}) == 0;
	report_setting(tuning, "could not restore", setting, change->original);
	fprintf(tuning->report, ": %s\n", explain(result));
	return false;
}

static bool restore_all(struct tuning *tuning)
{
	struct change change;
	bool complete = true;

	nic_find_interrupts(&tuning->nic, &tuning->interrupts);
	for (unsigned setting = 0; read_change(tuning, setting, &change); setting++)
		if (*change.applied && !restore(tuning, setting, &change))
			complete = false;
	return complete;
}

bool tuning_confine_rss(struct tuning *tuning, unsigned count)
{
	char value[16], current[VALUE_SIZE];
	struct change change;

	if (!tuning->cores || tuning->record.fd < 0)
		return false;
	snprintf(value, sizeof(value), "%u", count);
	read_change(tuning, SETTING_RSS, &change);
	if (read_rss(&tuning->nic, current) < 0 || !strcmp(current, ALL_QUEUES) ||
	    is_ours(SETTING_RSS, &change, current))
		return apply_or_report(tuning, SETTING_RSS, value);

	unsigned theirs = strtoul(current, NULL, 10);

	if (theirs && theirs <= count)
		return true;
	fprintf(tuning->report, "%s: left RSS alone: it has a table of someone's choosing\n",
		tuning->nic.name);
	return false;
}

void tuning_pin_interrupts(struct tuning *tuning, unsigned first_queue)
{
	const struct nic *nic = &tuning->nic;
	unsigned homes[CPU_SETSIZE];

	if (!tuning->cores || tuning->record.fd < 0)
		return;

	unsigned home_count = nic_home_cores(nic, tuning->cores, tuning->core_count, homes);

	nic_find_interrupts(nic, &tuning->interrupts);
	for (unsigned queue = first_queue;
	     tuning->interrupts.found_count && queue < tuning->interrupts.queue_count; queue++) {
		char core[16];

		snprintf(core, sizeof(core), "%u", homes[queue % home_count]);
		apply_or_report(tuning, SETTING_FIRST_QUEUE + queue, core);
	}
	if (!tuning->interrupts.found_count)
		fprintf(tuning->report, "%s: could not set IRQ affinity: %s\n", nic->name,
			nic_is_in_sysfs(nic) ? "found no interrupts for its queues"
					     : explain(-EXDEV));
	else if (irqbalance_is_running(nic->root) > 0)
		fprintf(tuning->report,
			"%s: irqbalance may move the interrupts again; `systemctl stop irqbalance` "
			"prevents that\n",
			nic->name);
	fflush(tuning->report);
}

static void apply_all(struct tuning *tuning)
{
	const struct nic *nic = &tuning->nic;

	apply_or_report(tuning, SETTING_NTUPLE, "on");
	/* If nothing polls, each packet waits for the timeout. */
	if (!xdp_may_busy_poll(nic->ifindex))
		fprintf(tuning->report, "%s: could not set busy polling: %s\n", nic->name,
			explain(-EOPNOTSUPP));
	else
		tuning->busy_poll = apply_or_report(tuning, SETTING_DEFER, DEFERRED_INTERRUPTS) &&
				    apply_or_report(tuning, SETTING_FLUSH, FLUSH_TIMEOUT_NS);
}

void tuning_begin(struct tuning *tuning, const char *root, const char *interface,
		  const unsigned *cores, unsigned core_count, FILE *report)
{
	*tuning = (struct tuning){
		.record.fd = -1, .cores = cores, .core_count = core_count, .report = report};
	/* The fast path reports a missing device. */
	if (nic_open(&tuning->nic, root, interface) < 0 ||
	    (!cores && !nic_record_exists(&tuning->nic, RECORD_KIND)))
		return;

	int result =
		nic_record_open(&tuning->record, &tuning->nic, RECORD_KIND, sizeof(struct change));

	if (result < 0 && cores)
		fprintf(report, "%s: could not tune it: %s: %s\n", interface, tuning->record.path,
			explain(result));
	else if (cores)
		apply_all(tuning);
	else if (result == 0)
		restore_all(tuning);
	fflush(report);
}

void tuning_end(struct tuning *tuning)
{
	/* A device that has gone needs no restoring, and another may have its name now. */
	if (tuning->record.fd >= 0)
		nic_record_close(&tuning->record,
				 nic_follow_name(&tuning->nic) != -ENODEV && !restore_all(tuning));
	nic_close(&tuning->nic);
	fflush(tuning->report);
}
