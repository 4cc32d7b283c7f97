# make -f tests/sanitized/Makefile, from the top: the fuzzer, the thread sanitizer's program, all
# of xyz compiled for arm64 or an old glibc, and the unit tests for arm64.
out := build/sanitized
flags := -g -O1 -Wall -Wextra -Werror -std=gnu11 -pthread -D_GNU_SOURCE -I. -MMD
engine := $(filter-out %absent.c,$(shell find engine -name '*.c'))
product := $(engine) $(wildcard *_xyz/*.c *_xyz/*/*.c tools/*.c)
shared := $(engine) tests/unit/world.c $(filter-out %/files.c,$(wildcard tests/soft/*.c))
libraries := -lcmocka -libverbs -lrdmacm -pthread
fuzzing := -fsanitize=address,undefined -fno-sanitize-recover=all

all: $(out)/parsers $(out)/threads arm64

$(out)/fuzz/%.o: %.c
	@mkdir -p $(@D)
	clang $(flags) $(fuzzing) -fsanitize=fuzzer-no-link -c $< -o $@

$(out)/parsers: $(patsubst %.c,$(out)/fuzz/%.o,$(shared) tests/sanitized/parsers.c)
	clang $(fuzzing) -fsanitize=fuzzer $^ $(libraries) -o $@

# The sanitizer calls getrlimit before it can run the software device's.
$(out)/race/%.o: %.c
	@mkdir -p $(@D)
	clang $(flags) -fsanitize=thread -Dgetrlimit=own_getrlimit -c $< -o $@

$(out)/threads: $(patsubst %.c,$(out)/race/%.o,$(shared) tests/sanitized/threads.c)
	clang -fsanitize=thread $^ $(libraries) -o $@

# Open MPI's and hwloc's headers differ between architectures. The other libraries' do not.
ompi := $(out)/arm64/packages/usr/lib/aarch64-linux-gnu/openmpi/include
$(ompi):
	tests/sanitized/unpack-arm64 $(out)/arm64/packages libopenmpi-dev libhwloc-dev libcmocka0

$(out)/arm64/%.o: %.c | $(ompi)
	@mkdir -p $(@D)
	aarch64-linux-gnu-gcc $(flags) -isystem $(ompi) -isystem $(ompi)/openmpi \
	    -isystem $(out)/arm64/packages/usr/include/aarch64-linux-gnu -idirafter /usr/include \
	    -idirafter /usr/include/x86_64-linux-gnu -idirafter common_xyz/compat/missing -c $< -o $@

arm64: $(patsubst %.c,$(out)/arm64/%.o,$(product))

arm64_libraries := $(abspath $(out))/arm64/packages/usr/lib/aarch64-linux-gnu
$(out)/arm64/engine.a: $(patsubst %.c,$(out)/arm64/%.o,tests/unit/world.c \
    engine/transport/verbs/absent.c $(filter-out %/verbs/verbs.c,$(engine)))
	rm -f $@ && aarch64-linux-gnu-ar rcs $@ $^

.PRECIOUS: $(out)/arm64/%.o
$(out)/arm64/%_test: $(out)/arm64/tests/unit/%_test.o $(out)/arm64/engine.a
	aarch64-linux-gnu-gcc $^ $(arm64_libraries)/libcmocka.so.0 -Wl,-rpath,$(arm64_libraries) \
	    -pthread -o $@

$(out)/old-glibc/%.o: %.c
	@mkdir -p $(@D)
	gcc --sysroot=$(sysroot) $(flags) -fPIC $(shell sed -n 's/^OMPI_CPPFLAGS = //p' \
	    build/objects/Makefile) -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu \
	    -c $< -o $@

old-glibc: $(patsubst %.c,$(out)/old-glibc/%.o,$(product))
	ld -shared --sysroot=$(sysroot) -L$(sysroot)/usr/lib64 $^ -lpthread -ldl -lc \
	    -o $(out)/old-glibc/all.so

-include $(shell find $(out) -name '*.d' 2>/dev/null)
