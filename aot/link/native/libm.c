/* Keep a library loadable on glibc 2.28 (manylinux_2_28), whichever glibc
 * builds it.
 *
 * A linker binds each function to its newest symbol version, and these have one
 * from after 2.28. The hidden definitions here take the kernels' calls, and
 * pass them to the first version, which every glibc keeps. The linker drops
 * those that no kernel calls. */

#include <features.h>

#if defined(__GLIBC__) && defined(__x86_64__)
#define FIRST_VERSION "GLIBC_2.2.5"
#elif defined(__GLIBC__) && defined(__aarch64__)
#define FIRST_VERSION "GLIBC_2.17"
#endif

#ifdef FIRST_VERSION
#define FORWARD(type, name, parameters, arguments)             \
  type first_##name parameters;                                \
  __asm__(".symver first_" #name "," #name "@" FIRST_VERSION); \
  __attribute__((visibility("hidden"))) type name parameters { return first_##name arguments; }
#define UNARY(type, name) FORWARD(type, name, (type x), (x))
#define BINARY(type, name) FORWARD(type, name, (type x, type y), (x, y))

UNARY(double, exp)
UNARY(double, exp2)
UNARY(double, exp10)
UNARY(float, exp10f)
UNARY(double, log)
UNARY(double, log2)
BINARY(double, pow)
BINARY(double, hypot)
BINARY(float, hypotf)
BINARY(double, fmod)
BINARY(float, fmodf)
#endif
