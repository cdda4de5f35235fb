# `make` builds into build/bin/ and installs nothing.
# docs/internals/development.md lists the other targets.

BUILD ?= build
CFLAGS ?= -O2 -g
CLANG ?= clang
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)

PACKAGES := libbpf libxdp libnvme liburing libisal json-c libmicrohttpd libnl-route-3.0 uuid \
	libssl libcrypto libibverbs librdmacm blkid sqlite3 libnl-genl-3.0 smartcols libsystemd
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla \
	$(if $(WERROR),-Werror)
PACKAGE_INCLUDES := $(patsubst -I%,-isystem %,\
	$(shell pkg-config --cflags-only-I libnl-route-3.0 libnvme 2>/dev/null))
# -iquote keeps our nvme/ folder apart from libnvme's <nvme/...> headers.
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -iquote . -iquote include -isystem $(BUILD)/generated \
	$(PACKAGE_INCLUDES)
CODEGEN := -pthread -fno-strict-aliasing $(if $(SANITIZE),\
	-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
# Objects hold machine code too, so that the many test programs link without this. LTO= turns it off.
LTO ?= $(if $(SANITIZE)$(findstring clang,$(CC)),,-flto=auto -ffat-lto-objects)
LINK_LTO := -fno-lto
# The sanitizers' megabytes of tables would otherwise be relocated each time that a program starts.
LINK_ADDRESSES := $(if $(findstring address,$(SANITIZE)),-no-pie)
LIBRARIES = -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) -lm
# For the BPF target, clang leaves out the folder in which Debian keeps this machine's <asm/>.
BPF_FLAGS = -target bpf -O2 -g -iquote include \
	$(shell $(CLANG) -v -E - </dev/null 2>&1 | sed -n 's|^ \(/usr/include/.*\)|-idirafter \1|p')

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

NVME_LIBRARY := $(BUILD)/lib/libnvmfx.a
DAEMON_LIBRARY := $(BUILD)/lib/libdaemon.a
UNIT_SUPPORT_LIBRARY := $(BUILD)/lib/libunit.a
SKELETONS := $(patsubst bpf/%.bpf.c,$(BUILD)/generated/%.skel.h,$(wildcard bpf/*.bpf.c))

TOOLS := $(sort $(patsubst tools/%/main.c,%,$(wildcard tools/*/main.c)))
PROGRAMS := $(addprefix $(BUILD)/bin/,$(if $(wildcard daemon/main.c),nvmfxd) $(TOOLS))
UNIT_SOURCES := $(sort $(wildcard tests/unit/test_*.c tests/unit/*/test_*.c))
UNIT_TESTS := $(addprefix $(BUILD)/tests/,$(basename $(notdir $(UNIT_SOURCES))))
unit_object = $(call objects,$(filter %/$(1).c,$(UNIT_SOURCES)))

.PHONY: all clean unit-tests
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

all: $(PROGRAMS)

unit-tests: $(UNIT_TESTS)

clean:
	rm -rf $(BUILD)

define link
@mkdir -p $(@D)
@echo "  LD   $@"
@$(CC) $(CODEGEN) $(CFLAGS) $(LDFLAGS) $(if $(LTO),$(LINK_LTO)) $(LINK_ADDRESSES) -o $@ $^ \
	$(LIBRARIES) $(1)
endef

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(LANGUAGE) $(WARNINGS) $(CODEGEN) $(CPPFLAGS) $(CFLAGS) $(LTO) -MD -MP -c -o $@ $<

$(BUILD)/generated/%.bpf.o: bpf/%.bpf.c include/nvmfx/xdp_maps.h
	@mkdir -p $(@D)
	@echo "  BPF  $<"
	@$(CLANG) $(BPF_FLAGS) -Wall -Wextra $(if $(WERROR),-Werror) -c -o $@ $<

$(BUILD)/generated/%.skel.h: $(BUILD)/generated/%.bpf.o
	@{ echo "/* NOLINTBEGIN */" && $(BPFTOOL) gen skeleton $< name $*_bpf && \
		echo "/* NOLINTEND */"; } >$@

$(call objects,$(call sources,daemon)): | $(SKELETONS)

$(NVME_LIBRARY): $(call objects,$(call sources,nvme))
$(DAEMON_LIBRARY): $(call objects,$(filter-out daemon/main.c,$(call sources,daemon)))
$(UNIT_SUPPORT_LIBRARY): $(call objects,$(call sources,tests/unit/support))
$(BUILD)/lib/%.a:
	@mkdir -p $(@D)
	@rm -f $@ && $(AR) qcs $@ $^

$(PROGRAMS): LINK_LTO := $(LTO)

$(BUILD)/bin/nvmfxd: $(BUILD)/obj/daemon/main.o $(DAEMON_LIBRARY) $(NVME_LIBRARY)
	$(link)

$(addprefix $(BUILD)/bin/,$(TOOLS)): $(BUILD)/bin/%: \
		$$(call objects,$$(call sources,tools/$$*)) $(NVME_LIBRARY)
	$(link)

$(UNIT_TESTS): $(BUILD)/tests/%: $$(call unit_object,$$*) $(UNIT_SUPPORT_LIBRARY) \
		$(DAEMON_LIBRARY) $(NVME_LIBRARY)
	$(call link,-lcmocka)

include $(wildcard mk/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
