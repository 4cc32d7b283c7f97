ACLOCAL_AMFLAGS = -I build-aux/m4
include $(srcdir)/config/sources.am

AM_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE
AM_CFLAGS = -std=gnu11 -Wall -Wextra -pthread -fno-semantic-interposition -fno-plt -fno-tree-slp-vectorize $(XYZ_CFLAGS)
ompi_cppflags = $(AM_CPPFLAGS) $(OMPI_CPPFLAGS) -DXYZ_HELP_DIR='"$(helpdir)"'

# The engine is built without Open MPI's headers in reach.
noinst_LTLIBRARIES = libengine.la
libengine_la_SOURCES = $(engine_sources) $(verbs_sources)
libengine_la_LIBADD = -libverbs

# Never unloaded: Open MPI keeps pointers to its parameters and its memory hook.
corelibdir = $(componentdir)/xyz
corelib_LTLIBRARIES = libmca_common_xyz.la
libmca_common_xyz_la_SOURCES = $(common_sources)
libmca_common_xyz_la_CPPFLAGS = $(ompi_cppflags)
libmca_common_xyz_la_LDFLAGS = -avoid-version -Wl,-z,defs -Wl,-z,nodelete -Wl,-Bsymbolic-functions $(OMPI_LDFLAGS)
libmca_common_xyz_la_LIBADD = libengine.la -lopen-pal -lhwloc

component_LTLIBRARIES = mca_btl_xyz.la mca_mtl_xyz.la
component_ldflags = -module -avoid-version -Wl,-z,defs $(OMPI_LDFLAGS)
mca_btl_xyz_la_SOURCES = $(btl_sources)
mca_btl_xyz_la_CPPFLAGS = $(ompi_cppflags)
mca_btl_xyz_la_LDFLAGS = $(component_ldflags)
mca_btl_xyz_la_LIBADD = libmca_common_xyz.la -lopen-pal
mca_mtl_xyz_la_SOURCES = $(mtl_sources)
mca_mtl_xyz_la_CPPFLAGS = $(ompi_cppflags)
mca_mtl_xyz_la_LDFLAGS = $(component_ldflags)
mca_mtl_xyz_la_LIBADD = libmca_common_xyz.la -lmpi -lopen-pal

dist_help_DATA = help-files/help-xyz.txt
