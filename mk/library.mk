# SPDX-License-Identifier: BSD-3-Clause
# The initiator as a shared library. docs/reference/library.md describes it.

LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

VERSION := $(shell sed -n 's/.*define NVMFX_VERSION "\(.*\)"/\1/p' include/nvmfx/util.h)
# Callers allocate the structures of host.h, so any change to them needs a new number.
SONAME := libnvmfx.so.0
SHARED_LIBRARY := $(BUILD)/lib/$(SONAME)
SHARED_SOURCES := $(call sources,nvme/host nvme/tcp nvme/tls) \
	$(addprefix nvme/auth/,crypto.c key.c message.c) \
	$(addprefix nvme/pci/,controller.c iova.c quirks.c topology.c vfio.c) \
	$(addprefix nvme/support/,error.c log.c parse.c redact.c sysfs.c undumped.c utf8.c)
PUBLIC_HEADER := $(BUILD)/generated/nvmfx/host.h
LIBRARY_CLIENT := $(BUILD)/tests/library_client

.PHONY: install-library uninstall-library

all: $(SHARED_LIBRARY) $(PUBLIC_HEADER)
install: install-library
uninstall: uninstall-library

$(BUILD)/obj/shared/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC   $< (shared)"
	@$(CC) $(LANGUAGE) $(WARNINGS) $(CODEGEN) $(CPPFLAGS) $(CFLAGS) -fPIC \
		-fno-semantic-interposition -ffunction-sections -MD -MP -c -o $@ $<

$(SHARED_LIBRARY): $(SHARED_SOURCES:%.c=$(BUILD)/obj/shared/%.o) packaging/libnvmfx.map
	@mkdir -p $(@D)
	@echo "  LD   $@"
	@$(CC) $(CODEGEN) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(filter %.o,$^) $(LIBRARIES) \
		-Wl,-soname,$(SONAME),--version-script,$(filter %.map,$^),--gc-sections,-z,defs

$(PUBLIC_HEADER): nvme/host/host.h nvme/support/error.h include/nvmfx/list.h scripts/make-header
	@mkdir -p $(@D)
	@echo "  GEN  $@"
	@scripts/make-header >$@

install-library: $(SHARED_LIBRARY) $(PUBLIC_HEADER)
	@install -D -m 644 -t "$(DESTDIR)$(LIBDIR)" $(SHARED_LIBRARY)
	@ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libnvmfx.so"
	@install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)/nvmfx" $(PUBLIC_HEADER) include/nvmfx/nvme_wire.h
	@sed -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@VERSION@|$(VERSION)|' \
		packaging/nvmfx.pc.in | install -D -m 644 /dev/stdin "$(DESTDIR)$(LIBDIR)/pkgconfig/nvmfx.pc"

uninstall-library:
	@rm -f $(foreach file,$(SONAME) libnvmfx.so pkgconfig/nvmfx.pc,"$(DESTDIR)$(LIBDIR)/$(file)") \
		$(foreach file,host.h nvme_wire.h,"$(DESTDIR)$(INCLUDEDIR)/nvmfx/$(file)")
	@! test -d "$(DESTDIR)$(INCLUDEDIR)/nvmfx" || \
		rmdir --ignore-fail-on-non-empty "$(DESTDIR)$(INCLUDEDIR)/nvmfx"

# The tests' own user of the library, which sees only what is installed.
$(BUILD)/obj/tests/lab/library_client.o tidy/tests/lab/library_client.c: $(PUBLIC_HEADER)

$(LIBRARY_CLIENT): $(BUILD)/obj/tests/lab/library_client.o $(NVME_LIBRARY)
	$(link)

e2e-programs guest-programs: $(LIBRARY_CLIENT)
