# SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
# make [KDIR=the kernel's headers] [OFED=another OFED's] [modules | modules_install | clean]
KDIR ?= /lib/modules/$(shell uname -r)/build

modules modules_install clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

.PHONY: modules modules_install clean
