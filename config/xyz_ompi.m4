dnl Finds the installed Open MPI and its internal headers, and decides where xyz goes.
AC_DEFUN([XYZ_FIND_OMPI], [
AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=PREFIX],
    [the Open MPI to build for (default: the one on the PATH)])])
AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=FOLDER],
    [its unpacked source, if it was installed without internal headers])])

AS_CASE([$with_ompi],
    [""|yes], [AC_PATH_PROG([OMPI_INFO], [ompi_info])],
    [OMPI_INFO=$with_ompi/bin/ompi_info])
AS_IF([test ! -x "$OMPI_INFO"],
    [AC_MSG_ERROR([cannot find ${OMPI_INFO:-ompi_info}. Install openmpi-bin and libopenmpi-dev (Debian), or give --with-ompi=PREFIX.])])

xyz_ask() {
    "$OMPI_INFO" --parsable $[]1 2>/dev/null | sed -n "s/^$[]2://p"
}
xyz_version=$(xyz_ask "" ompi:version:full)
AS_CASE([$xyz_version],
    [4.1.*|5.0.*|6.0.*], [],
    [[[0-4]].*], [AC_MSG_ERROR([Open MPI $xyz_version is too old. xyz needs 4.1, 5.0 or 6.0: install one, and give --with-ompi=PREFIX.])],
    [AC_MSG_ERROR([Open MPI ${xyz_version:-of an unknown version} is not supported: its internals differ from those of 4.1, 5.0 and 6.0. Use a later xyz, or give --with-ompi=PREFIX of one of those.])])
xyz_incdir=$(xyz_ask "--path incdir" path:incdir)
xyz_libdir=$(xyz_ask "--path libdir" path:libdir)
OMPI_LDFLAGS="-L$xyz_libdir"
dnl An Open MPI with an rdma-core of its own, as conda's has, cannot share a process with another.
AS_IF([test -f "$xyz_libdir/libibverbs.so" && test "$xyz_incdir" != /usr/include], [
    CPPFLAGS="$CPPFLAGS -isystem $xyz_incdir"
    LDFLAGS="$LDFLAGS -L$xyz_libdir -Wl,-rpath,$xyz_libdir"])
dnl From 6.0 on, libmpi has only the bindings, which a program on the standard ABI must not get.
AS_CASE([$xyz_version], [6.*], [OMPI_UPPER_LIB=-lopen_mpi], [OMPI_UPPER_LIB=-lmpi])
AC_SUBST([OMPI_UPPER_LIB])
AC_SUBST([OMPI_RPATH], ["-R $xyz_libdir"])
AS_IF([test -n "$with_ompi_source"], [XYZ_HEADERS_FROM_SOURCE], [XYZ_INSTALLED_HEADERS])
XYZ_CHECK_HEADERS
XYZ_CHOOSE_FOLDERS
AC_SUBST([OMPI_CPPFLAGS])
AC_SUBST([OMPI_LDFLAGS])
AC_SUBST([OMPI_LIBS])
])

AC_DEFUN([XYZ_INSTALLED_HEADERS], [
AS_IF([test ! -f "$xyz_incdir/openmpi/opal_config.h"],
    [AC_MSG_ERROR([this Open MPI has no internal headers. Install libopenmpi-dev (Debian), or give --with-ompi-source=FOLDER with the source of version $xyz_version.])])
OMPI_CPPFLAGS="-isystem $xyz_incdir -isystem $xyz_incdir/openmpi"
dnl Open MPI leaves out some headers that its others include; ours are found only if they are missing.
OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $(cd "$srcdir" && pwd)/common_xyz/compat/missing"
OMPI_LDFLAGS="$OMPI_LDFLAGS -Wl,-z,defs"
OMPI_LIBS=-lhwloc
AS_CASE([$xyz_version], [[[56]].*], [
    OMPI_CPPFLAGS="$OMPI_CPPFLAGS $(pkg-config --cflags pmix 2>/dev/null | sed 's/-I/-isystem /g')"
    OMPI_LIBS="$OMPI_LIBS $(pkg-config --libs pmix 2>/dev/null || echo -lpmix)"])
])

dnl hwloc and PMIx may be Open MPI's bundled ones, so they are reached through its library.
AC_DEFUN([XYZ_HEADERS_FROM_SOURCE], [
AS_IF([test "$prefix" = NONE],
    [AC_MSG_ERROR([--with-ompi-source needs a --prefix, so that Open MPI's installation is left unchanged.])])
AC_MSG_NOTICE([running Open MPI's configure for its headers; this takes a few minutes])
OMPI_CPPFLAGS=$("$srcdir/config/ompi-headers" "$OMPI_INFO" "$with_ompi_source" ompi-headers) ||
    AC_MSG_ERROR([cannot make Open MPI's internal headers.])
])

AC_DEFUN([XYZ_CHECK_HEADERS], [
xyz_saved=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS -D_GNU_SOURCE"
AC_CHECK_HEADER([opal/mca/hwloc/hwloc-internal.h], [],
    [AC_MSG_ERROR([hwloc's headers are missing. Install libhwloc-dev (Debian) or hwloc-devel, or add their folder to CPPFLAGS.])],
    [#include "opal_config.h"])
AC_CHECK_DECL([hwloc_distances_release], [],
    [AC_MSG_ERROR([this Open MPI uses hwloc 1. xyz needs one that was built with hwloc 2.0 or later.])],
    [#include "opal_config.h"
     #include "opal/mca/hwloc/hwloc-internal.h"])
AC_CHECK_HEADER([opal/mca/btl/btl.h], [],
    [AC_MSG_ERROR([Open MPI's headers do not compile; config.log says why. They need libpmix-dev, libevent-dev and pkg-config (Debian), or those headers' folders in CPPFLAGS.])],
    [#include "opal_config.h"])
CPPFLAGS=$xyz_saved
])

dnl PMIx has a parameter of the same name as Open MPI's search path, and 5.0's launcher hands the
dnl value of each to the other. So Debian 13's line for PMIx must go.
AC_DEFUN([XYZ_CHOOSE_FOLDERS], [
pmixdir=
pmixconf=
AS_CASE([$xyz_version], [[[56]].*], [
    xyz_pmix=$(ldd "$OMPI_INFO" | sed -n 's/.*libpmix\.so.* => \(.*\) (.*/\1/p')
    pmixdir=$(dirname "$(readlink -f "$xyz_pmix")")/pmix])
AS_IF([test "$prefix" = NONE], [
    componentdir=$(xyz_ask "--path pkglibdir" path:pkglibdir)
    tooldir=$(xyz_ask "--path bindir" path:bindir)
    pagedir=$(xyz_ask "--path mandir" path:mandir)/man1
    AS_IF([test -f "$pmixdir/../../share/pmix-mca-params.conf"],
        [pmixconf=$(cd "$pmixdir/../../share" && pwd)/pmix-mca-params.conf])
], [
    componentdir='${libdir}/openmpi'
    tooldir='${bindir}'
    pagedir='${mandir}/man1'
])
AM_CONDITIONAL([XYZ_OWN_PREFIX], [test "$prefix" != NONE])
AC_SUBST([componentdir])
AC_SUBST([tooldir])
AC_SUBST([pagedir])
AC_SUBST([pmixconf])
])
