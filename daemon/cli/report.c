/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/report.h"

#include "nvme/support/log.h"
#include "nvme/support/parse.h"
#include "nvme/support/table.h"

#include <stdio.h>
#include <string.h>

#define INDENT "  "

int report_fetch(struct report *report, report_call_t *call, void *context, struct error *error)
{
	*report = (struct report){0};
	if (call(context, "nvmfx_get_status", &report->status, error) < 0 ||
	    call(context, "nvmf_get_subsystems", &report->subsystems, error) < 0)
		return error->code;
	return call(context, "bdev_get_bdevs", &report->bdevs, error);
}

void report_release(struct report *report)
{
	json_object_put(report->status);
	json_object_put(report->subsystems);
	json_object_put(report->bdevs);
}

static void print_line(const char *label, const char *text)
{
	char escaped[KIB];

	log_escape(escaped, sizeof(escaped), text);
	printf("%s%s\n", label, escaped);
}

static void print_process(json_object *status)
{
	json_object *cores = json_get(status, "cores");

	printf("nvmfxd %s, pid %s, %s", json_get_text(status, "version"),
	       json_get_text(status, "pid"),
	       json_count(cores) == 1 ? "a worker on core " : "workers on cores ");
	for (size_t i = 0; i < json_count(cores); i++)
		printf("%s%d", i ? "," : "", json_object_get_int(json_at(cores, i)));
	putchar('\n');
}

static void print_shortfall(json_object *interface)
{
	char text[KIB];

	if (!json_get(interface, "reason"))
		return;
	snprintf(text, sizeof(text), "%s: %s: %s", json_get_text(interface, "name"),
		 json_get(interface, "transmit") ? "no zero-copy" : "flows stay on sockets",
		 json_get_text(interface, "reason"));
	print_line("note: ", text);
	if (json_get(interface, "command"))
		print_line(INDENT "$ ", json_get_text(interface, "command"));
}

static void print_role(json_object *interface)
{
	char text[KIB];

	if (!json_get(interface, "master"))
		return;
	snprintf(text, sizeof(text), "%s is an %s port of %s", json_get_text(interface, "name"),
		 json_get_flag(interface, "active") ? "active" : "inactive",
		 json_get_text(interface, "master"));
	print_line(INDENT, text);
}

static void print_path(json_object *interfaces)
{
	static const struct column columns[] = {
		{"INTERFACE", COLUMN_TEXT, .key = "name"},
		{"XDP MODE", COLUMN_TEXT, .key = "xdp_mode"},
		{"TRANSMIT", COLUMN_TEXT, .key = "transmit"},
		{"ZERO-COPY", COLUMN_TEXT, .key = "zero_copy"},
		{"MULTI-BUFFER", COLUMN_TEXT, .key = "multi_buffer"},
		{"RX QUEUES", COLUMN_TEXT, .key = "rx_queues"},
		{"MTU", COLUMN_TEXT, .key = "mtu"},
		{0},
	};

	if (!json_count(interfaces)) {
		puts("path: socket (start with --iface for the fast path)");
		return;
	}

	bool has_xdp = false;

	for (size_t i = 0; i < json_count(interfaces); i++)
		has_xdp = has_xdp || json_get(json_at(interfaces, i), "transmit");
	puts(has_xdp ? "path: xdp" : "path: socket");
	table_write(stdout, INDENT, columns, interfaces);
	for (size_t i = 0; i < json_count(interfaces); i++)
		print_role(json_at(interfaces, i));
	for (size_t i = 0; i < json_count(interfaces); i++)
		print_shortfall(json_at(interfaces, i));
}

static const char *source_of(json_object *bdev)
{
	json_object *driver = json_get(bdev, "driver_specific");
	json_object *file = json_get(driver, "aio") ?: json_get(driver, "uring");
	json_object *drive = json_at(json_get(driver, "nvme"), 0);

	if (file)
		return json_get_text(file, "filename");
	return drive ? json_get_text(drive, "pci_address") : json_get_text(bdev, "product_name");
}

static json_object *make_namespace_row(json_object *namespace, json_object *bdevs_by_name)
{
	const char *name = json_get_text(namespace, "bdev_name");
	json_object *bdev = json_get(bdevs_by_name, name), *row = json_object_new_object();
	uint64_t bytes = json_get_number(bdev, "block_size") * json_get_number(bdev, "num_blocks");
	char size[SIZE_TEXT_SIZE], backend[KIB];

	snprintf(backend, sizeof(backend), "%s%s%s%s", source_of(bdev),
		 json_get_flag(namespace, "nvmfx_read_only") ? ", read-only" : "",
		 json_get_flag(namespace, "nvmfx_shared") ? ", shared" : "",
		 json_get_flag(namespace, "no_auto_visible") ? ", masked" : "");
	json_set_text(row, "nsid", json_get_text(namespace, "nsid"));
	json_set_text(row, "bdev", name);
	json_set_text(row, "size", bytes ? format_size(bytes, size) : NULL);
	json_set_text(row, "block", json_get_text(bdev, "block_size"));
	json_set_text(row, "backend", backend);
	return row;
}

static void print_namespaces(json_object *namespaces, json_object *bdevs_by_name)
{
	static const struct column columns[] = {
		{"NSID", COLUMN_TEXT, .key = "nsid"},	    {"BDEV", COLUMN_TEXT, .key = "bdev"},
		{"SIZE", COLUMN_TEXT, .key = "size"},	    {"BLOCK", COLUMN_TEXT, .key = "block"},
		{"BACKEND", COLUMN_TEXT, .key = "backend"}, {0},
	};
	json_object *rows = json_object_new_array();

	for (size_t i = 0; i < json_count(namespaces); i++)
		json_append(rows, make_namespace_row(json_at(namespaces, i), bdevs_by_name));
	if (json_count(rows))
		table_write(stdout, INDENT, columns, rows);
	else
		puts(INDENT "no namespaces");
	json_object_put(rows);
}

static void print_listeners(json_object *addresses)
{
	for (size_t i = 0; i < json_count(addresses); i++) {
		json_object *address = json_at(addresses, i);
		const char *host = json_get_text(address, "traddr");
		bool is_rdma = strcmp(json_get_text(address, "trtype"), "RDMA") == 0;

		printf(strchr(host, ':') ? INDENT "listens on %s[%s]:%s\n"
					 : INDENT "listens on %s%s:%s\n",
		       is_rdma ? "rdma://" : "", host, json_get_text(address, "trsvcid"));
	}
	if (!json_count(addresses))
		puts(INDENT "listens nowhere");
}

static void print_hosts(json_object *subsystem)
{
	json_object *hosts = json_get(subsystem, "hosts");
	const char *first_address =
		json_object_get_string(json_get(subsystem, "nvmfx_first_address"));

	if (json_get_flag(subsystem, "allow_any_host")) {
		puts(INDENT "allows any host");
		return;
	}
	if (first_address)
		print_line(*first_address ? INDENT "belongs to "
					  : INDENT "belongs to the first address that connects",
			   first_address);
	for (size_t i = 0; i < json_count(hosts); i++)
		print_line(json_get(json_at(hosts, i), "dhchap_key") ? INDENT "allows, with a key, "
								     : INDENT "allows ",
			   json_get_text(json_at(hosts, i), "nqn"));
	if (!json_count(hosts) && !first_address)
		puts(INDENT "allows no host");
}

void report_print_subsystems(const struct report *report)
{
	json_object *bdevs_by_name = json_object_new_object();
	bool any = false;

	for (size_t i = 0; i < json_count(report->bdevs); i++) {
		json_object *bdev = json_at(report->bdevs, i);

		json_set(bdevs_by_name, json_get_text(bdev, "name"), json_object_get(bdev));
	}
	for (size_t i = 0; i < json_count(report->subsystems); i++) {
		json_object *subsystem = json_at(report->subsystems, i);

		if (strcmp(json_get_text(subsystem, "subtype"), "NVMe") != 0)
			continue;
		print_line("subsystem: ", json_get_text(subsystem, "nqn"));
		print_listeners(json_get(subsystem, "listen_addresses"));
		print_hosts(subsystem);
		print_namespaces(json_get(subsystem, "namespaces"), bdevs_by_name);
		any = true;
	}
	if (!any)
		puts("subsystems: none");
	json_object_put(bdevs_by_name);
}

static void print_state(json_object *status)
{
	json_object *pending = json_get(status, "pending"),
		    *failed = json_get(status, "failed_bdevs");
	char label[2 * KIB], name[KIB];

	if (json_object_object_get_ex(status, "state_directory", NULL))
		print_line("state: ",
			   json_object_get_string(json_get(status, "state_directory"))
				   ?: "not kept, as no directory can be written; see --state-dir");
	if (json_get_flag(status, "drained"))
		puts("drained: hosts are told not to use this daemon, until `nvmfxd drain --undo`");
	if (json_get(status, "state_error"))
		print_line("not stored yet: ", json_get_text(status, "state_error"));
	for (size_t i = 0; i < json_count(pending); i++) {
		log_escape(name, sizeof(name), json_get_text(json_at(pending, i), "name"));
		snprintf(label, sizeof(label),
			 "pending: %.20s %s: ", json_get_text(json_at(pending, i), "kind"), name);
		print_line(label, json_get_text(json_at(pending, i), "cause"));
	}
	for (size_t i = 0; i < json_count(failed); i++)
		print_line("failed (the log says why): bdev ",
			   json_object_get_string(json_at(failed, i)));
}

static void print_discovery(json_object *status)
{
	json_object *announcements = json_get(status, "mdns");
	char text[KIB];

	if (json_get(status, "discovery_port"))
		print_line("discovery: port ", json_get_text(status, "discovery_port"));
	for (size_t i = 0; i < json_count(announcements); i++) {
		json_object *each = json_at(announcements, i);
		bool is_announced = json_get_flag(each, "announced");

		snprintf(text, sizeof(text), "%s is %sannounced on %s%s%s",
			 json_get_text(each, "address"), is_announced ? "" : "not ",
			 json_get_text(each, "interface"), is_announced ? "" : ": ",
			 json_get_text(each, "reason"));
		print_line("mDNS: ", text);
	}
}

void report_print_configuration(const struct report *report)
{
	print_process(report->status);
	print_path(json_get(report->status, "interfaces"));
	report_print_subsystems(report);
	print_discovery(report->status);
	print_state(report->status);
}

void report_print_config_file(const struct config *config)
{
	char path[KIB];

	log_escape(path, sizeof(path), config->path);
	printf("configuration: %s, in %s's format\n", path, config->format);
}

void report_print_notes(const struct config *config)
{
	for (size_t i = 0; i < json_count(config->notes); i++)
		print_line("note: ", json_object_get_string(json_at(config->notes, i)));
}

void report_print_flows(const struct report *report)
{
	static const struct column columns[] = {
		{"ID", COLUMN_TEXT, .key = "id"},
		{"PEER", COLUMN_TEXT, .key = "peer"},
		{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem_nqn"},
		{"CNTLID", COLUMN_TEXT, .key = "cntlid"},
		{"QID", COLUMN_TEXT, .key = "qid"},
		{"CORE", COLUMN_TEXT, .key = "core"},
		{"COMMANDS", COLUMN_TEXT, .key = "commands"},
		{"PATH", COLUMN_TEXT, .key = "path"},
		{"WHY NOT XDP", COLUMN_TEXT, .key = "reason"},
		{0},
	};
	json_object *flows = json_get(report->status, "flows");

	if (!json_count(flows)) {
		puts("flows: none");
		return;
	}
	printf("flows: %zu\n", json_count(flows));
	table_write(stdout, INDENT, columns, flows);
}
