ACLOCAL_AMFLAGS = -I build-aux/m4
include $(srcdir)/config/sources.am

AM_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE
AM_CFLAGS = -Wall -Wextra $(XYZ_CFLAGS)
ompi_cppflags = $(AM_CPPFLAGS) $(OMPI_CPPFLAGS)

# The engine is built without Open MPI's headers in reach.
noinst_LTLIBRARIES = libengine.la
libengine_la_SOURCES = $(engine_sources) $(network_sources)
libengine_la_LIBADD = $(XYZ_LIBS)

# Never unloaded: Open MPI keeps pointers to its parameters and its memory hook.
corelibdir = $(componentdir)/xyz
corelib_LTLIBRARIES = libmca_common_xyz.la
libmca_common_xyz_la_SOURCES = $(common_sources)
libmca_common_xyz_la_CPPFLAGS = $(ompi_cppflags)
libmca_common_xyz_la_LDFLAGS = -avoid-version -Wl,-z,nodelete -Wl,-Bsymbolic-functions \
    $(OMPI_LDFLAGS) $(own_rpath)
libmca_common_xyz_la_LIBADD = libengine.la -lopen-pal $(OMPI_LIBS)

# Nor are these, so that a job which starts MPI again gets no newer ones than its library.
component_ldflags = -module -avoid-version -Wl,-z,nodelete $(OMPI_LDFLAGS) $(own_rpath)
component_LTLIBRARIES = mca_btl_xyz.la mca_coll_xyz.la mca_mtl_xyz.la mca_osc_xyz.la
mca_btl_xyz_la_SOURCES = $(btl_sources)
mca_btl_xyz_la_CPPFLAGS = $(ompi_cppflags)
mca_btl_xyz_la_LDFLAGS = $(component_ldflags)
mca_btl_xyz_la_LIBADD = libmca_common_xyz.la $(OMPI_UPPER_LIB) -lopen-pal
mca_coll_xyz_la_SOURCES = $(coll_sources)
mca_coll_xyz_la_CPPFLAGS = $(ompi_cppflags)
mca_coll_xyz_la_LDFLAGS = $(component_ldflags)
mca_coll_xyz_la_LIBADD = libmca_common_xyz.la $(OMPI_UPPER_LIB) -lopen-pal
mca_mtl_xyz_la_SOURCES = $(mtl_sources)
mca_mtl_xyz_la_CPPFLAGS = $(ompi_cppflags)
mca_mtl_xyz_la_LDFLAGS = $(component_ldflags)
mca_mtl_xyz_la_LIBADD = libmca_common_xyz.la $(OMPI_UPPER_LIB) -lopen-pal
mca_osc_xyz_la_SOURCES = $(osc_sources)
mca_osc_xyz_la_CPPFLAGS = $(ompi_cppflags)
mca_osc_xyz_la_LDFLAGS = $(component_ldflags)
mca_osc_xyz_la_LIBADD = libmca_common_xyz.la $(OMPI_UPPER_LIB) -lopen-pal

tool_PROGRAMS = xyz-info
xyz_info_SOURCES = tools/info.h tools/launcher.c tools/main.c tools/node.c tools/output.c \
    tools/paths.c tools/selection.c tools/trial.c
xyz_info_CPPFLAGS = $(ompi_cppflags)
xyz_info_LDFLAGS = $(OMPI_LDFLAGS) $(OMPI_RPATH)
xyz_info_LDADD = libmca_common_xyz.la -lmpi $(OMPI_UPPER_LIB) -lopen-pal $(OMPI_LIBS)
dist_tool_SCRIPTS = tools/xyz-merge-traces
dist_page_DATA = tools/xyz-info.1

# Components are linked again as they are installed, and need their library in place by then.
install_components = install-componentLTLIBRARIES
$(install_components): install-corelibLTLIBRARIES

# With env.sh sourced, other Open MPIs load the components too, and must find their libraries.
if XYZ_OWN_PREFIX
pkgdata_DATA = env.sh modulefile
own_rpath = $(OMPI_RPATH)
endif
CLEANFILES = env.sh modulefile

fill_in = sed -e 's|[@]tooldir@|$(tooldir)|' -e 's|[@]componentdir@|$(componentdir)|'

modulefile: config/modulefile.in Makefile
	$(AM_V_GEN)$(fill_in) $(srcdir)/config/modulefile.in >$@

env.sh: config/env.sh.in Makefile
	$(AM_V_GEN)$(fill_in) -e 1d $(srcdir)/config/env.sh.in >$@

install-data-hook:
	$(srcdir)/config/pmix-path hide "$(DESTDIR)$(pmixconf)"

uninstall-hook:
	$(srcdir)/config/pmix-path restore "$(DESTDIR)$(pmixconf)"
	test ! -d "$(DESTDIR)$(corelibdir)" || rmdir "$(DESTDIR)$(corelibdir)"

distclean-local:
	rm -rf ompi-headers

EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE autogen.pl bench common_xyz/compat/missing config debian docs kernel \
    scripts tests .ci .clang-format .clang-tidy

dist-hook:
	sed 's/[@]VERSION@/$(VERSION)/' $(srcdir)/config/xyz.spec.in >"$(distdir)/xyz.spec"
	find "$(distdir)" \( -name __pycache__ -o -name .deps -o -name .dirstamp -o -name '*.o' \) \
	    -prune -exec rm -rf {} +

# The software device, and the benchmarks that run on it. None is installed.
soft_sources = tests/soft/cards.c tests/soft/device.c tests/soft/efa.c tests/soft/fabric.c \
    tests/soft/groups.c tests/soft/pairs.c tests/soft/queues.c tests/soft/send.c tests/soft/wire.c
EXTRA_PROGRAMS = model scale
model_SOURCES = tests/model/assumptions.h tests/model/experiments.c tests/model/model.h \
    tests/model/ranks.c tests/model/time.c tests/model/wire.c $(soft_sources)
model_LDFLAGS = -Wl,--wrap=memcpy,--wrap=sysconf
model_LDADD = libengine.la -lm
scale_SOURCES = bench/scale.c $(soft_sources)
scale_LDADD = libengine.la
CLEANFILES += model scale

include $(srcdir)/tests/unit/unit.am
