/* The release. configure, the packages and the components all read it from here. */
#ifndef XYZ_BASE_VERSION_H
#define XYZ_BASE_VERSION_H

#define XYZ_MAJOR 0
#define XYZ_MINOR 2
#define XYZ_PATCH 0

#define XYZ_SPELT(major, minor, patch) #major "." #minor "." #patch
#define XYZ_SPELL(...) XYZ_SPELT(__VA_ARGS__)
#define XYZ_VERSION XYZ_SPELL(XYZ_MAJOR, XYZ_MINOR, XYZ_PATCH)

#endif
