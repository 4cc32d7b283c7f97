#!/usr/bin/env perl
# Generates ./configure in a git checkout. Release tarballs already have it.
use strict;
use warnings;
use File::Basename qw(dirname);

chdir dirname(__FILE__) or die "autogen.pl: cannot enter the source folder: $!\n";
my %package_of = (autoconf => "autoconf", automake => "automake", libtoolize => "libtool");
for my $tool (sort keys %package_of) {
    next if grep { -x "$_/$tool" } split /:/, $ENV{PATH};
    die "autogen.pl: $tool is missing. Install the package $package_of{$tool}.\n";
}
exec "autoreconf", "--install" or die "autogen.pl: cannot run autoreconf: $!\n";
