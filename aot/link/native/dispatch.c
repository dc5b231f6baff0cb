/* The dispatcher in every library: check a call, choose the variant, count it and jump.
 *
 * Exports, all in the TVM-FFI calling convention:
 *   launch(args...)    run the variant that accepts the call, for kernels with no selectors
 *   select(group)      a function like launch, for one choice of selectors
 *   bind(...)          the same with the loader's hooks: see Binding
 *   recorder()         the version of Seen's layout
 *   describe()         the variants, as JSON
 *
 * AOT_CUDA is defined for GPU architectures. */
#include "dispatch.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <tvm/ffi/extra/c_env_api.h>

#define UNUSED __attribute__((unused))
#define INLINE __attribute__((always_inline)) static inline
#define EXPORT(name)                                           \
  __attribute__((visibility("default"))) int __tvm_ffi_##name( \
      UNUSED void* self, UNUSED const TVMFFIAny* args, UNUSED int32_t count, TVMFFIAny* result)

enum { SEEN_VERSION = 1, SEEN_CALLS = 128, SEEN_SLOTS = 256, SEEN_ALIGN = 256 };

/* The distinct calls that one variant has served, each a hash and its words. It only grows, with
 * no lock, so threads and forks are safe. aot/metrics/sampler.py reads it. */
typedef struct {
  int64_t count; /* above SEEN_CALLS once a call has been left out */
  const int64_t* slots[SEEN_SLOTS];
} Seen;

typedef struct {
  int64_t group;
  int32_t device;            /* the one device to serve, or -1 for any that can run the code */
  uint64_t* launches;        /* a counter for each variant, or NULL */
  const uint8_t* allowed;    /* whether each variant may be chosen, or NULL for all */
  TVMFFIObjectHandle next;   /* takes the calls that this binding cannot serve, or NULL */
  TVMFFIObjectHandle stream; /* takes the calls whose framework set no stream, or NULL */
  Seen** seen;               /* a place for each variant's calls, or NULL to record none */
} Binding;

/* What checking a call against a variant found out. */
typedef struct {
  bool unusual;  /* acceptable, but not in the exact form that the compiled code expects */
  bool empty;    /* some tensor has no elements */
  bool outputs;  /* some tensor is declared as an output */
  bool writes;   /* some output has elements */
  bool guarded;  /* some output must not overlap other tensors freely */
  uint64_t hash; /* of all that the variant leaves open and that could decide another's choice */
} Findings;

static const DLTensor* tensor_of(const TVMFFIAny* arg) {
  if (arg->type_index == kTVMFFITensor) return (const DLTensor*)(arg->v_obj + 1);
  return arg->type_index == kTVMFFIDLTensorPtr ? arg->v_ptr : NULL;
}

static const Arg* arg_of(const Variant* variant, int32_t position) {
  return &aot_args[aot_arg_lists[variant->args + position]];
}

static uint64_t address_of(const DLTensor* tensor) {
  return (uintptr_t)tensor->data + tensor->byte_offset;
}

static uint32_t dtype_bits(DLDataType dtype) {
  return dtype.code | (uint32_t)dtype.bits << 8 | (uint32_t)dtype.lanes << 16;
}

#include "devices.h"

/* ---- Checking one variant ---- */

/* False after an overflow or a division by zero. Division rounds down, as in Python. */
static bool evaluate(int32_t index, const int64_t* sizes, int64_t* out) {
  const Term* term = &aot_terms[index];
  int64_t a, b;
  if (term->op == NUMBER || term->op == NAME) {
    *out = term->op == NAME ? sizes[term->value] : term->value;
    return true;
  }
  if (!evaluate(term->left, sizes, &a)) return false;
  if ((term->op == AND && !a) || (term->op == OR && a)) {
    *out = a != 0;
    return true;
  }
  if (!evaluate(term->right, sizes, &b)) return false;
  switch (term->op) {
    case ADD: return !__builtin_add_overflow(a, b, out);
    case SUB: return !__builtin_sub_overflow(a, b, out);
    case MUL: return !__builtin_mul_overflow(a, b, out);
    case DIV:
    case MOD: {
      if (b == 0) return false;
      if (b == -1) return !__builtin_mul_overflow(a, term->op == DIV ? -1 : 0, out);
      bool adjust = a % b != 0 && (a < 0) != (b < 0);
      *out = term->op == DIV ? a / b - adjust : a % b + (adjust ? b : 0);
      return true;
    }
    case EQ: *out = a == b; return true;
    case NE: *out = a != b; return true;
    case LT: *out = a < b; return true;
    case LE: *out = a <= b; return true;
    case GT: *out = a > b; return true;
    case GE: *out = a >= b; return true;
    default: *out = b != 0; return true;
  }
}

static bool is_empty(const DLTensor* tensor) {
  bool empty = false;
  for (int32_t i = 0; i < tensor->ndim; i++) empty |= tensor->shape[i] == 0;
  return empty;
}

static int64_t stride_of(const DLTensor* tensor, int32_t axis) {
  if (tensor->strides) return tensor->strides[axis];
  uint64_t stride = 1; /* DLPack's older way to say row-major */
  for (int32_t i = axis + 1; i < tensor->ndim; i++) stride *= tensor->shape[i];
  return stride;
}

/* Hashing while checking costs far less than a second pass over the arguments would. */
static void note(Findings* found, uint64_t value) {
  found->hash = (found->hash + value) * 0x9E3779B97F4A7C15u;
}

static int64_t alignment_of(const Arg* arg, uint64_t address) {
  address |= arg->align > SEEN_ALIGN ? arg->align : SEEN_ALIGN;
  return address & -address;
}

/* tvm-ffi's integers are signed, so one from 2**63 up travels as a pointer. */
static bool is_large_integer(const TVMFFIAny* value) {
  return value->type_index == kTVMFFIOpaquePtr && value->v_int64 < 0;
}

/* In place of a scalar's value: 0 for a real number, 64 for a boolean, 65 for a large integer, and
 * for any other as many bits as tell which types hold it, negated if it is negative. */
static int64_t range_of(const TVMFFIAny* scalar) {
  if (is_large_integer(scalar)) return 65;
  if (scalar->type_index != kTVMFFIInt) return scalar->type_index == kTVMFFIBool ? 64 : 0;
  int bits = 63 - __builtin_clrsbll(scalar->v_int64);
  bits = bits <= 1                               ? 1
         : bits <= 7                             ? 7
         : bits == 8 || bits == 16 || bits == 32 ? bits
         : bits <= 15                            ? 15
         : bits <= 31                            ? 31
                                                 : 63;
  return scalar->v_int64 < 0 ? -bits : bits;
}

#include "strides.h"

INLINE bool accepts_tensor(const Arg* arg, const DLTensor* tensor, int64_t* sizes,
                           Findings* found) {
  if (!tensor || tensor->ndim != arg->rank) return false;
  if (dtype_bits(tensor->dtype) != dtype_bits(arg->dtype)) return false;
  const Dim* dims = &aot_dims[arg->dims];
  bool empty = false;
  for (int32_t i = 0; i < arg->rank; i++) {
    int64_t size = tensor->shape[i];
    if (dims[i].kind == NAMED_FIRST) {
      if (size < 0 || size > arg->max) return false;
      sizes[dims[i].value] = size;
      note(found, size);
    } else if (size != (dims[i].kind == FIXED ? dims[i].value : sizes[dims[i].value])) {
      return false;
    }
    empty |= size == 0;
  }
  found->outputs |= arg->out;
  if (empty) {
    found->empty = found->unusual = true;
    return true;
  }
  uint64_t address = address_of(tensor);
  if (!tensor->data || address & (arg->align - 1)) return false;
  note(found, alignment_of(arg, address));
  if (!(arg->kind == DENSE ? is_dense(dims, tensor, found) : has_strides(dims, tensor, found)))
    return false;
  found->unusual |=
      tensor->byte_offset || !tensor->strides || (int)tensor->device.device_type != DEVICE_TYPE;
  found->writes |= arg->out;
  found->guarded |= arg->out && arg->overlap != ANY_OVERLAP;
  return true;
}

INLINE bool accepts_scalar(const Arg* arg, const TVMFFIAny* value, int64_t* sizes,
                           Findings* found) {
  int32_t type = value->type_index;
  if (arg->kind == ABSENT) {
    found->unusual = true;
    return type == kTVMFFINone;
  }
  if (arg->name >= 0) {
    if (is_large_integer(value)) return false;
    note(found, sizes[arg->name] = value->v_int64);
  }
  note(found, range_of(value));
  if (is_large_integer(value)) {
    found->unusual = true;
    return arg->kind == REAL || (arg->dtype.code == kDLUInt && arg->dtype.bits == 64);
  }
  if (arg->kind == REAL) {
    found->unusual |= type == kTVMFFIInt;
    return type == kTVMFFIFloat || type == kTVMFFIInt;
  }
  if (type != kTVMFFIInt && type != kTVMFFIBool) return false;
  found->unusual |= (type == kTVMFFIBool) != (arg->kind == BOOLEAN);
  return arg->min <= value->v_int64 && value->v_int64 <= arg->max;
}

#include "overlap.h"

/* Check each argument, and put the value of each name in `sizes`. */
INLINE bool accepts_args(const Variant* variant, const TVMFFIAny* args, int32_t count,
                         int64_t* sizes, Findings* found) {
  *found = (Findings){.unusual = variant->derived_count};
  for (int32_t i = 0; i < count; i++) {
    const Arg* arg = arg_of(variant, i);
    if (!(arg->rank ? accepts_tensor(arg, tensor_of(&args[i]), sizes, found)
                    : accepts_scalar(arg, &args[i], sizes, found)))
      return false;
  }
  return !variant->names_strides || has_named_strides(variant, args, count, sizes);
}

static bool accepts(const Variant* variant, const TVMFFIAny* args, int32_t count, Findings* found) {
  int64_t sizes[MAX_DIMENSIONS], holds;
  if (!accepts_args(variant, args, count, sizes, found)) return false;
  if (variant->require >= 0 && !(evaluate(variant->require, sizes, &holds) && holds)) return false;
  return !found->guarded || !has_forbidden_overlap(variant, args, count);
}

/* ---- Choosing ---- */

/* table.py computes the same hash for each variant. */
static bool hash_call(const Family* family, int64_t group, const TVMFFIAny* args, uint64_t* hash) {
  *hash = group;
  for (int32_t i = 0; i < family->probe_count; i++) {
    Probe probe = aot_probes[family->probes + i];
    const DLTensor* tensor = tensor_of(&args[probe.arg]);
    if (!tensor || probe.axis >= tensor->ndim) return false;
    uint64_t value =
        probe.axis < 0 ? dtype_bits(tensor->dtype) : (uint64_t)tensor->shape[probe.axis];
    *hash = *hash * 0x9E3779B97F4A7C15u + value;
  }
  return true;
}

/* The most preferred variant that accepts the call, or -1. */
static int32_t choose(const Binding* binding, const TVMFFIAny* args, int32_t count,
                      Findings* findings) {
  int32_t best = INT32_MAX;
  for (int32_t f = 0; f < aot_family_count && aot_families[f].best < best; f++) {
    const Family* family = &aot_families[f];
    uint64_t hash;
    if (family->arg_count != count || !hash_call(family, binding->group, args, &hash)) continue;
    const Entry* entry = &aot_entries[family->entries];
    const Entry* end = entry + family->entry_count;
    for (const Entry* high = end; entry < high;) {
      const Entry* middle = entry + (high - entry) / 2;
      if (middle->hash < hash) entry = middle + 1;
      else high = middle;
    }
    for (; entry < end && entry->hash == hash && entry->variant < best; entry++) {
      const Variant* variant = &aot_variants[entry->variant];
      Findings found;
      if (variant->group != binding->group) continue;
      if (binding->allowed && !binding->allowed[entry->variant]) continue;
      if (accepts(variant, args, count, &found)) {
        best = entry->variant;
        *findings = found;
      }
    }
  }
  return best == INT32_MAX ? -1 : best;
}

#include "record.h"

/* ---- Launching ---- */

#include "restate.h"

static int launch_with_empty_input(const Variant* variant, const TVMFFIAny* args, int32_t count,
                                   TVMFFIAny* result) {
  bool any_elements = false;
  for (int32_t i = 0; i < count; i++)
    any_elements |= arg_of(variant, i)->rank && !is_empty(tensor_of(&args[i]));
  if (!any_elements) return 0;
#ifdef AOT_CUDA
  allows_empty_grid = true;
  int status = launch_restated(variant, args, count, result);
  allows_empty_grid = false;
  return status;
#else
  return launch_restated(variant, args, count, result);
#endif
}

static int fail(const char* kind, const char* message) {
  TVMFFIErrorSetRaisedFromCStr(kind, message);
  return -1;
}

/* The loader returns its errors, because raising one there collects a slow native backtrace. */
static int forward(TVMFFIObjectHandle to, const TVMFFIAny* args, int32_t count, TVMFFIAny* result) {
  if (!to) return fail("NoVariantError", aot_miss_message);
  int status = TVMFFIFunctionCall(to, (TVMFFIAny*)args, count, result);
  if (status || result->type_index != kTVMFFIError) return status;
  TVMFFIErrorSetRaised(result->v_obj);
  TVMFFIObjectDecRef(result->v_obj);
  *result = (TVMFFIAny){0};
  return -1;
}

static int dispatch(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result) {
  const Binding* binding = self;
  Findings found = {0};
  int32_t index = on_device(binding, args, count) ? choose(binding, args, count, &found) : -1;
  if (index < 0) return forward(binding->next, args, count, result);
  /* tvm-ffi sets the allocator exactly when it has also set the framework's current stream. */
  if (binding->stream && !TVMFFIEnvGetDLPackManagedTensorAllocator())
    return forward(binding->stream, args, count, result);
  const Variant* variant = &aot_variants[index];
  /* In this order, so that whoever sees a launch counted also finds its call. */
  if (binding->seen) record(&binding->seen[index], found.hash, variant, args, count);
  if (binding->launches) __atomic_fetch_add(&binding->launches[index], 1, __ATOMIC_RELEASE);
  if (!found.unusual) return variant->launch(NULL, args, count, result);
  if (!found.empty || found.writes) return launch_restated(variant, args, count, result);
  /* Declared outputs are all empty here. With none declared, any tensor might be written. */
  return found.outputs ? 0 : launch_with_empty_input(variant, args, count, result);
}

/* ---- Exports ---- */

static void unbind(void* self) {
  Binding* binding = self;
  if (binding->next) TVMFFIObjectDecRef(binding->next);
  if (binding->stream) TVMFFIObjectDecRef(binding->stream);
  free(binding);
}

static int return_function(Binding binding, TVMFFIAny* result) {
  Binding* copy = malloc(sizeof binding);
  if (!copy) return fail("MemoryError", "out of memory");
  *copy = binding;
  if (copy->next) TVMFFIObjectIncRef(copy->next);
  if (copy->stream) TVMFFIObjectIncRef(copy->stream);
  TVMFFIObjectHandle function;
  if (TVMFFIFunctionCreate(copy, dispatch, unbind, &function)) {
    unbind(copy);
    return -1;
  }
  *result = (TVMFFIAny){.type_index = kTVMFFIFunction, .v_ptr = function};
  return 0;
}

EXPORT(launch) { return dispatch(&(Binding){.device = -1}, args, count, result); }

EXPORT(select) {
  if (count != 1 || args[0].type_index != kTVMFFIInt)
    return fail("TypeError", "select takes a variant's group, as describe() lists it");
  return return_function((Binding){.group = args[0].v_int64, .device = -1}, result);
}

/* Takes Binding's fields in order, with addresses as integers. The last may be left out. */
EXPORT(bind) {
  bool valid = count == 6 || count == 7;
  for (int32_t i = 0; valid && i < count; i++) {
    int32_t type = args[i].type_index;
    valid = i == 4 || i == 5 ? type == kTVMFFIFunction || type == kTVMFFINone : type == kTVMFFIInt;
  }
  if (!valid) return fail("TypeError", "bind is for cute-aot's loader. Use launch or select");
  return return_function(
      (Binding){
          .group = args[0].v_int64,
          .device = (int32_t)args[1].v_int64,
          .launches = (uint64_t*)(intptr_t)args[2].v_int64,
          .allowed = (const uint8_t*)(intptr_t)args[3].v_int64,
          .next = args[4].type_index == kTVMFFINone ? NULL : args[4].v_ptr,
          .stream = args[5].type_index == kTVMFFINone ? NULL : args[5].v_ptr,
          .seen = count == 7 ? (Seen**)(intptr_t)args[6].v_int64 : NULL,
      },
      result);
}

EXPORT(recorder) {
  *result = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = SEEN_VERSION};
  return 0;
}

EXPORT(describe) {
  return TVMFFIStringFromByteArray(&(TVMFFIByteArray){aot_description, strlen(aot_description)},
                                   result);
}
