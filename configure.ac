AC_INIT([xyz], m4_esyscmd_s([config/version]))
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux/m4])
AM_INIT_AUTOMAKE([foreign subdir-objects no-define tar-ustar -Wall])
AM_SILENT_RULES([yes])
AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

m4_include([configure.m4])
m4_include([config/xyz_ompi.m4])
XYZ_FIND_OMPI
XYZ_CHECK_SYSTEM

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [XYZ_CFLAGS="$XYZ_CFLAGS -Werror"])
AC_ARG_ENABLE([assertions], [AS_HELP_STRING([--enable-assertions], [check invariants, as the tests do])])
AS_IF([test "$enable_assertions" != yes], [XYZ_CFLAGS="$XYZ_CFLAGS -DNDEBUG"])
AC_ARG_ENABLE([fast-paths], [AS_HELP_STRING([--disable-fast-paths],
    [send everything by the general path, to rule out its hand-written twins])])
AS_IF([test "$enable_fast_paths" = no], [XYZ_CFLAGS="$XYZ_CFLAGS -DXYZ_FAST_PATHS=0"])
AC_CHECK_HEADER([cmocka.h], [xyz_cmocka=yes], [], [
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>])
AC_CHECK_HEADER([valgrind/memcheck.h])
AM_CONDITIONAL([XYZ_HAVE_CMOCKA], [test "$xyz_cmocka" = yes])

AC_SUBST([CONFIGURE_DEPENDENCIES], ['$(top_srcdir)/engine/base/version.h'])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_IF([test "$xyz_verbs" = yes],
    [AC_MSG_NOTICE([xyz for Open MPI $xyz_version: shared memory and RDMA verbs.])],
    [AC_MSG_NOTICE([xyz for Open MPI $xyz_version: shared memory only. For RDMA, install XYZ_VERBS_PACKAGE.])])
AS_IF([test "$xyz_verbs$xyz_cm" = yesno],
    [AC_MSG_NOTICE([For iWARP, install librdmacm-dev too.])])
AS_IF([test "$ac_cv_header_valgrind_memcheck_h" = no],
    [AC_MSG_NOTICE([To run programs under valgrind, install valgrind (Debian) or valgrind-devel before building.])])
