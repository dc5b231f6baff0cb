/* The table that describes a library's variants to dispatch.c. table.py generates its content.
 * Rows refer to each other by index, so loading a library relocates only its function pointers. */
#include <stdint.h>
#include <tvm/ffi/c_api.h>

enum { MAX_ARGS = 64, MAX_RANK = 8, MAX_DIMENSIONS = 64 };

/* One dimension of a tensor. */
typedef struct {
  enum { FIXED, NAMED_FIRST, NAMED_AGAIN } kind;
  int16_t axis;  /* for the r-th Dim of a tensor: the axis with the r-th smallest stride */
  int16_t loop;  /* the kernel's loop that runs along it, for telling an in-place call */
  int64_t value; /* the size if FIXED, else the number of the name */
  /* These three are only for a STRIDED tensor. */
  int32_t fixes_stride;
  int32_t stride_name; /* its number, or -1 */
  int64_t stride;      /* the stride if that is fixed, else what it is a multiple of */
} Dim;

typedef struct {
  enum { DENSE, STRIDED, INTEGER, BOOLEAN, REAL, ABSENT } kind;
  DLDataType dtype;
  int32_t rank, dims, align, out;
  int64_t min, max; /* of an integer's value, or of a dynamic dimension */
  enum { ANY_OVERLAP, IN_PLACE, NO_OVERLAP } overlap; /* how it may share an output's memory */
  int32_t name; /* the number by which conditions name an integer, or -1 */
} Arg;

/* A node of a condition, or of a derived value. */
typedef struct {
  enum { NUMBER, NAME, AND, OR, ADD, SUB, MUL, DIV, MOD, EQ, NE, LT, LE, GT, GE } op;
  int32_t left, right;
  int64_t value;
} Term;

/* Variants are listed in order of preference. */
typedef struct {
  int32_t args;    /* where its run of indexes into aot_args starts in aot_arg_lists */
  int32_t require; /* a term, or -1 */
  int32_t derived, derived_count; /* a run of indexes into aot_terms, in aot_arg_lists */
  /* Names are numbered with dimensions first, then integers, then strides. */
  int32_t first_stride_name, name_count;
  int32_t names_strides;
  int64_t group; /* its choice of selectors */
  TVMFFISafeCallType launch;
} Variant;

/* A family is the variants that fix the same dimensions. Probing a call's dtypes and those
 * dimensions gives a hash, and only the family's entries with that hash can accept the call. */
typedef struct {
  int32_t arg, axis; /* axis -1 is the dtype */
} Probe;

typedef struct {
  uint64_t hash;
  int32_t variant;
} Entry;

typedef struct {
  int32_t arg_count, probes, probe_count;
  int32_t entries, entry_count; /* sorted by hash, then by variant */
  int32_t best;                 /* its first variant; families are sorted by this */
} Family;

extern const Dim aot_dims[];
extern const Arg aot_args[];
extern const int32_t aot_arg_lists[];
extern const Term aot_terms[];
extern const Variant aot_variants[];
extern const Probe aot_probes[];
extern const Entry aot_entries[];
extern const Family aot_families[];
extern const int32_t aot_family_count;
extern const int32_t aot_chips[]; /* the compute capabilities that run this code, then 0 */
extern const char aot_miss_message[];
extern const char aot_description[]; /* JSON */
