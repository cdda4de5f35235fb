/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding interrupts, tuning and checking, on imitations of /sys and /proc. */
#include "daemon/cli/check.h"
#include "daemon/nic/tuning.h"
#include "daemon/nic/xdp_features.h"
#include "tests/unit/support/fake_nic.h"

#include <errno.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define FIRST_IRQ 40
#define DEFER FAKE_NIC_FOLDER "/napi_defer_hard_irqs"
#define FLUSH FAKE_NIC_FOLDER "/gro_flush_timeout"
#define AFFINITY "proc/irq/%d/smp_affinity_list"

FAKE_NIC_DEFINE_IOCTL

static const struct server_options server = {.cores = {2, 5}, .core_count = 2};
static const char *const three_queues[] = {"fake3-TxRx-0", "fake3-TxRx-1", "fake3-TxRx-2", NULL};
static struct tuning tuning;
static char report[4 * KIB];
static bool may_busy_poll;

/* In place of questions to the real kernel. */
int xdp_features_query(unsigned ifindex, struct xdp_features *features)
{
	(void)ifindex, (void)features;
	return -EOPNOTSUPP;
}

bool xdp_may_busy_poll(unsigned ifindex)
{
	(void)ifindex;
	return may_busy_poll;
}

/* Another device's interrupts of the same names come first. */
static void give_interrupts(const char *device, int first, const char *const *names)
{
	char text[4 * KIB];
	FILE *file = fmemopen(text, sizeof(text), "w");

	fputs("      CPU0  CPU1\n  0:  9  0  IO-APIC  2-edge  timer\n", file);
	for (int i = 0; names[i]; i++)
		fprintf(file, " %d:  1  2  PCI-MSI %d-edge      %s\n", 10 + i, i, names[i]);
	for (int i = 0; names[i]; i++) {
		fprintf(file, " %d:  1  2  IR-PCI-MSIX-0000:17:00.0 %d-edge      %s\n", first + i,
			i, names[i]);
		fake_file_write("msix", FAKE_NIC_FOLDER "/%s/msi_irqs/%d", device, first + i);
		fake_file_write("0-7,16-23", AFFINITY, first + i);
	}
	fputs("NMI:  0  0  Non-maskable interrupts", file);
	fclose(file);
	fake_file_write(text, "proc/interrupts");
}

static int setup(void **state)
{
	fake_nic_setup(state);
	may_busy_poll = true;
	fake_nic->queues = 3;
	fake_nic->ntuple_active = false;
	fake_file_write("0", DEFER);
	fake_file_write("17", FLUSH);
	give_interrupts("device", FIRST_IRQ, three_queues);
	return 0;
}

static void each_drivers_interrupts_are_found(void **state)
{
	static const struct {
		const char *device, *names[6];
		int places[2];
	} drivers[] = {
		{"device",
		 {"mlx5_async0@pci:0000:17:00.0", "mlx5_comp10@pci:0000:17:00.0",
		  "mlx5_comp0@pci:0000:17:00.0", "mlx5_comp1@pci:0000:17:00.0"},
		 {2, 3}},
		{"device",
		 {"ice-0000:17:00.0:misc", "ice-0000:17:00.0:ctrl-TxRx-0", "ice-fake3-TxRx-0",
		  "ice-fake3-TxRx-1"},
		 {2, 3}},
		{"device",
		 {"i40e-0000:17:00.0:fdir-TxRx-0", "i40e-fake3-TxRx-0", "i40e-fake3-TxRx-1"},
		 {1, 2}},
		/* ixgbe */
		{"device", {"fake3-tx-0", "fake3-rx-0", "fake3-TxRx-1", "fake3"}, {1, 2}},
		/* bnxt, beside other ports */
		{"device",
		 {"fake30-TxRx-0", "xfake3-TxRx-0", "fake3-TxRx-0", "fake3-TxRx-1"},
		 {2, 3}},
		{"device/..",
		 {"virtio1-config", "virtio1-input.0", "virtio1-output.0", "virtio1-input.1"},
		 {1, 3}},
	};
	struct nic_interrupts interrupts;
	struct nic nic;

	(void)state;
	fake_nic->queues = 2;
	assert_int_equal(nic_open(&nic, fake_nic->root, FAKE_NIC), 0);
	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++) {
		fake_file_remove(FAKE_NIC_FOLDER "/device");
		give_interrupts(drivers[i].device, FIRST_IRQ, drivers[i].names);
		nic_find_interrupts(&nic, &interrupts);
		assert_int_equal(interrupts.found_count, 2);
		assert_int_equal(interrupts.irqs[0], FIRST_IRQ + drivers[i].places[0]);
		assert_int_equal(interrupts.irqs[1], FIRST_IRQ + drivers[i].places[1]);
	}
	nic_close(&nic);
}

static void begin(const unsigned *cores)
{
	report[0] = '\0';
	tuning_begin(&tuning, fake_nic->root, FAKE_NIC, cores, server.core_count,
		     fmemopen(report, sizeof(report), "w"));
	tuning_pin_interrupts(&tuning, 0);
}

static void tune(void)
{
	begin(server.cores);
}

static void end(void)
{
	tuning_end(&tuning);
	fclose(tuning.report);
}

static void assert_reported(const char *text)
{
	if (!strstr(report, text))
		fail_msg("no \"%s\" in:\n%s", text, report);
}

static void assert_tuned(int first_irq)
{
	assert_true(fake_nic->ntuple_active);
	assert_string_equal(fake_file_read(DEFER), "2");
	assert_string_equal(fake_file_read(FLUSH), "200000");
	for (int queue = 0; queue < 3; queue++)
		assert_string_equal(fake_file_read(AFFINITY, first_irq + queue),
				    queue == 1 ? "5" : "2");
}

static void assert_files_untuned(int first_irq)
{
	assert_string_equal(fake_file_read(DEFER), "0");
	assert_string_equal(fake_file_read(FLUSH), "17");
	for (int queue = 0; queue < 3; queue++)
		assert_string_equal(fake_file_read(AFFINITY, first_irq + queue), "0-7,16-23");
}

static void assert_untuned(int first_irq)
{
	assert_false(fake_nic->ntuple_active);
	assert_files_untuned(first_irq);
}

static void tuning_is_applied_reported_and_restored(void **state)
{
	(void)state;
	tune();
	assert_tuned(FIRST_IRQ);
	assert_true(tuning.busy_poll);
	assert_reported("fake3: set ntuple to on (was off)\n");
	assert_reported("fake3: set the cores of queue 1's IRQ to 5 (was 0-7,16-23)\n");
	assert_null(strstr(report, "could not"));
	end();
	assert_untuned(FIRST_IRQ);
	assert_reported("fake3: restored gro_flush_timeout to 17\n");
	assert_int_equal(fake_nic_record_count(), 0);
}

static void originals_outlive_two_killed_daemons(void **state)
{
	(void)state;
	run_until_killed(tune);
	run_until_killed(tune);
	tune();
	assert_tuned(FIRST_IRQ);
	assert_true(tuning.busy_poll);
	end();
	assert_untuned(FIRST_IRQ);
}

static void a_start_without_tuning_restores_at_once(void **state)
{
	(void)state;
	run_until_killed(tune);
	assert_tuned(FIRST_IRQ);
	begin(NULL);
	assert_untuned(FIRST_IRQ);
	assert_false(tuning.busy_poll);
	end();
	assert_int_equal(fake_nic_record_count(), 0);
}

static void renumbered_interrupts_are_followed(void **state)
{
	(void)state;
	tune();
	give_interrupts("device", 60, three_queues);
	fake_file_write("1", AFFINITY, 60);
	tuning_pin_interrupts(&tuning, 0);
	assert_tuned(60);
	end();
	assert_untuned(60);
}

static void an_operators_later_changes_stand(void **state)
{
	(void)state;
	tune();
	fake_file_write("999", FLUSH);
	fake_nic->used[0] = true;
	end();
	assert_string_equal(fake_file_read(FLUSH), "999");
	assert_string_equal(fake_file_read(DEFER), "0");
	assert_int_equal(fake_nic_rule_count(), 1);
	assert_reported("could not restore ntuple to off: that would delete the rules");

	fake_nic->used[0] = false;
	begin(NULL);
	assert_false(fake_nic->ntuple_active);
	end();
}

static void another_namespaces_sysfs_is_not_written(void **state)
{
	static const char *const cases[][2] = {{"8", "02:00:00:00:ab:03"},
					       {"7", "02:00:00:00:ab:04"}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		fake_file_write(cases[i][0], FAKE_NIC_FOLDER "/ifindex");
		fake_file_write(cases[i][1], FAKE_NIC_FOLDER "/address");
		tune();
		assert_files_untuned(FIRST_IRQ);
		assert_false(tuning.busy_poll);
		assert_reported("could not set IRQ affinity: /sys shows another network namespace");
		end();
	}
}

static void what_cannot_be_set_is_reported(void **state)
{
	(void)state;
	fake_nic->ntuple_changeable = may_busy_poll = false;
	fake_file_remove("proc/irq/41");
	fake_file_write("irqbalance", "proc/812/comm");
	tune();
	assert_reported("could not set ntuple to on: the driver does not offer it\n");
	assert_reported("could not set the cores of queue 1's IRQ to 5: No such file");
	assert_reported("irqbalance may move");
	assert_reported("could not set busy polling");
	assert_false(tuning.busy_poll);
	assert_string_equal(fake_file_read(AFFINITY, FIRST_IRQ + 2), "2");
	end();
	assert_int_equal(fake_nic_record_count(), 0);
}

static void nothing_changes_without_a_record(void **state)
{
	(void)state;
	fake_file_remove("run");
	tune();
	assert_reported("could not tune it");
	assert_untuned(FIRST_IRQ);
	end();
}

static void confine_rss(void)
{
	tune();
	assert_true(tuning_confine_rss(&tuning, 1));
}

static void rss_is_confined_and_given_back_to_the_driver(void **state)
{
	(void)state;
	fake_nic->has_rss = true;
	run_until_killed(confine_rss);
	assert_true(fake_nic->is_rss_configured);
	assert_memory_equal(fake_nic->rss, (uint32_t[ARRAY_SIZE(fake_nic->rss)]){0},
			    sizeof(fake_nic->rss));
	tune();
	assert_true(tuning_confine_rss(&tuning, 2));
	assert_int_equal(fake_nic->rss[3], 1);
	end();
	assert_false(fake_nic->is_rss_configured);
	assert_reported("restored the queues of RSS to all\n");
	assert_int_equal(fake_nic_record_count(), 0);
}

static void an_operators_rss_table_stands(void **state)
{
	(void)state;
	fake_nic->has_rss = fake_nic->is_rss_configured = true;
	tune();
	assert_true(tuning_confine_rss(&tuning, 1));
	fake_nic->rss[5] = 2;
	assert_false(tuning_confine_rss(&tuning, 1));
	end();
	assert_reported("left RSS alone");
	assert_true(fake_nic->is_rss_configured);
	assert_int_equal(fake_nic->rss[5], 2);
}

static void a_device_that_took_the_name_is_not_touched(void **state)
{
	(void)state;
	tune();
	fake_nic->is_gone = true;
	end();
	assert_tuned(FIRST_IRQ);
	assert_int_equal(fake_nic_record_count(), 0);
}

/* Runs the checks. `command` is a part of the advice, or NULL where there must be none. */
static void assert_finding(const char *item, const char *verdict, const char *command)
{
	struct check check = {
		.root = fake_nic->root, .server = &server, .findings = json_object_new_array()};
	json_object *found = NULL;
	struct nic nic;

	assert_int_equal(nic_open(&nic, fake_nic->root, FAKE_NIC), 0);
	check_machine(&check);
	check_steering(&check, &nic, FAKE_NIC);
	nic_close(&nic);
	for (size_t i = 0; i < json_count(check.findings); i++)
		if (!strcmp(json_get_text(json_at(check.findings, i), "item"), item))
			found = json_at(check.findings, i);
	assert_string_equal(json_get_text(found, "verdict"), verdict);
	if (command)
		assert_non_null(strstr(json_get_text(found, "command"), command));
	else
		assert_null(json_get(found, "command"));
	assert_false(check.blocked);
	json_object_put(check.findings);
}

static void check_asks_for_what_tuning_gives(void **state)
{
	(void)state;
	assert_finding("ntuple", "limited", "ethtool -K fake3 ntuple on");
	assert_finding("irq-affinity", "limited", "--iface fake3 --tune");
	assert_untuned(FIRST_IRQ);
	tune();
	assert_finding("ntuple", "ok", NULL);
	assert_finding("irq-affinity", "ok", NULL);
	end();
}

static void check_compares_the_nic_with_the_workers(void **state)
{
	(void)state;
	assert_finding("queues", "limited", "ethtool -L fake3 combined 2");
	fake_nic->queues = 2;
	assert_finding("queues", "ok", NULL);

	fake_file_write("1", FAKE_NIC_FOLDER "/device/numa_node");
	fake_file_write("4-7", "sys/devices/system/node/node1/cpulist");
	fake_file_write("", "sys/devices/system/cpu/cpu5/node1");
	assert_finding("numa", "limited", "--cores 4-7");
	fake_file_write("", "sys/devices/system/cpu/cpu2/node1");
	assert_finding("numa", "ok", NULL);
	fake_file_write("8", FAKE_NIC_FOLDER "/ifindex");
	assert_finding("numa", "unknown", NULL);
}

static void check_judges_the_machine(void **state)
{
	(void)state;
	assert_finding("irqbalance", "ok", NULL);
	fake_file_remove("proc/1");
	assert_finding("irqbalance", "unknown", NULL);
	fake_file_write("irqbalance", "proc/812/comm");
	assert_finding("irqbalance", "limited", "systemctl disable --now irqbalance");

	assert_finding("iommu", "unknown", NULL);
	fake_file_write("", "sys/kernel/notes");
	assert_finding("iommu", "limited", "intel_iommu=on");
	fake_file_write("DMA", "sys/kernel/iommu_groups/0/type");
	assert_finding("iommu", "ok", NULL);

	assert_finding("send-buffer", "unknown", NULL);
	fake_file_write("4096\t16384\t262144", "proc/sys/net/ipv4/tcp_wmem");
	fake_file_write("4096\t131072\t6291456", "proc/sys/net/ipv4/tcp_rmem");
	assert_finding("send-buffer", "limited", "net.ipv4.tcp_wmem='4096 16384 4194304'");
	assert_finding("receive-buffer", "ok", NULL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, fake_nic_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_drivers_interrupts_are_found),
		TEST(tuning_is_applied_reported_and_restored),
		TEST(originals_outlive_two_killed_daemons),
		TEST(a_start_without_tuning_restores_at_once),
		TEST(renumbered_interrupts_are_followed),
		TEST(an_operators_later_changes_stand),
		TEST(another_namespaces_sysfs_is_not_written),
		TEST(what_cannot_be_set_is_reported),
		TEST(nothing_changes_without_a_record),
		TEST(rss_is_confined_and_given_back_to_the_driver),
		TEST(an_operators_rss_table_stands),
		TEST(a_device_that_took_the_name_is_not_touched),
		TEST(check_asks_for_what_tuning_gives),
		TEST(check_compares_the_nic_with_the_workers),
		TEST(check_judges_the_machine),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
