/* Calling a dispatcher from Python with no help from tvm-ffi's Python package, whose import
 * costs more than all the rest of a start. runtime/bridge.py is the other half.
 *
 * The bridge serves the usual call. It hands every other one, untouched, to the loader. */
#include <stdbool.h>
#include <stddef.h>
#include <tvm/ffi/extra/c_env_api.h>

#include "dispatch.h"

#define VISIBLE __attribute__((visibility("default")))

/* ---- Python's stable ABI, as of 3.10 ---- */

/* Weak, so that the library links with no Python headers and loads in a C++ program. */
#define PYTHON extern __attribute__((weak, visibility("default")))
typedef struct Object Object;
PYTHON Object PyFloat_Type, PyLong_Type, PyBool_Type, _Py_NoneStruct, *PyExc_Exception;
PYTHON Object *PyObject_Type(Object*), *PyDict_GetItem(Object*, Object*),
    *PyTuple_GetItem(Object*, ptrdiff_t), *PyTuple_New(ptrdiff_t), *PyErr_Occurred(void),
    *PyObject_Call(Object*, Object*, Object*), *PyDict_New(void),
    *PyObject_CallFunction(Object*, const char*, ...), *PyObject_CallFunctionObjArgs(Object*, ...),
    *PyCFunction_NewEx(void*, Object*, Object*);
PYTHON void Py_IncRef(Object*), Py_DecRef(Object*), PyErr_Clear(void), PyEval_RestoreThread(void*);
PYTHON void *PyEval_SaveThread(void), *PyLong_AsVoidPtr(Object*),
    *PyCapsule_GetPointer(Object*, const char*);
PYTHON Object PyTuple_Type, PyList_Type, *PyList_AsTuple(Object*),
    *PyObject_GetAttr(Object*, Object*), *PyUnicode_InternFromString(const char*);
PYTHON int PyType_IsSubtype(Object*, Object*), PyObject_RichCompareBool(Object*, Object*, int);
PYTHON int PyDict_SetItem(Object*, Object*, Object*), PyUnicode_Compare(Object*, Object*);
PYTHON int PyTuple_SetItem(Object*, ptrdiff_t, Object*), PyErr_ExceptionMatches(Object*);
PYTHON double PyFloat_AsDouble(Object*);
PYTHON long long PyLong_AsLongLongAndOverflow(Object*, int*);
PYTHON unsigned long long PyLong_AsUnsignedLongLong(Object*);
PYTHON ptrdiff_t PyTuple_Size(Object*);
PYTHON char* PyBytes_AsString(Object*);

static Object* type_of(Object* object) {
  Object* type = PyObject_Type(object);
  Py_DecRef(type); /* `object` keeps it alive */
  return type;
}

/* ---- Checking torch's tensors ---- */

/* runtime/torch_tensors.py finds these in the running torch, and explains what fails here.
 * Stored libraries read them, so fields may only be added at the end. */
typedef struct {
  const DLPackExchangeAPI* api;
  bool (*is_included)(uint64_t keys); /* whether this thread has these dispatch keys */
  uint64_t modes[3];                  /* a tracer sets one of these keys */
  /* Indexes of words: in the Python object, in its TensorImpl, and in its StorageImpl. */
  uint64_t impl, keys, storage, data, size;
  uint64_t negative; /* the key of a view that is negated by a flag */
} TorchLayout;

static uint64_t word(uint64_t address, uint64_t index) { return ((const uint64_t*)address)[index]; }

static bool has_mode(const TorchLayout* torch) {
  return torch->is_included(torch->modes[0]) || torch->is_included(torch->modes[1]) ||
         torch->is_included(torch->modes[2]);
}

/* Whether the value of a tensor is what its DLPack view points to. */
static bool is_in_memory(const TorchLayout* torch, Object* value, const DLTensor* view) {
  uint64_t impl = word((uintptr_t)value, torch->impl), storage = word(impl, torch->storage);
  if (word(impl, torch->keys) & torch->negative || !storage) return false;
  uint64_t span = 1;
  for (int32_t i = 0; i < view->ndim; i++) {
    if (!view->shape[i]) return true;
    span = view->strides ? span + (view->shape[i] - 1) * view->strides[i] : span * view->shape[i];
  }
  uint64_t start = word(storage, torch->data),
           bytes = (view->dtype.bits * view->dtype.lanes + 7) / 8;
  uint64_t offset = (uintptr_t)view->data + view->byte_offset - start;
  return start && offset + span * bytes <= word(storage, torch->size);
}

/* ---- Reading arguments ---- */

typedef struct {
  TVMFFIAny args[MAX_ARGS];
  DLTensor tensors[MAX_ARGS];
  Object* owned[MAX_ARGS]; /* converted arguments, which some of the tensors point into */
  int32_t owned_count;
  /* The framework whose current stream the call runs on: one of these two, or none. */
  const DLPackExchangeAPI* api;
  Object* find_stream;
  DLDevice device;
} Call;

static bool read_number(Object* value, Object* type, TVMFFIAny* arg) {
  if (type == &PyFloat_Type) {
    *arg = (TVMFFIAny){.type_index = kTVMFFIFloat, .v_float64 = PyFloat_AsDouble(value)};
    return true;
  }
  int32_t index = type == &PyBool_Type ? kTVMFFIBool : kTVMFFIInt;
  int overflow;
  *arg =
      (TVMFFIAny){.type_index = index, .v_int64 = PyLong_AsLongLongAndOverflow(value, &overflow)};
  if (!overflow) return true;
  /* The dispatcher takes the upper half of uint64 as the bits of a pointer. */
  *arg = (TVMFFIAny){.type_index = kTVMFFIOpaquePtr, .v_uint64 = PyLong_AsUnsignedLongLong(value)};
  return !PyErr_Occurred();
}

/* False if the call has another framework's stream already. */
static bool claim_stream(Call* call, const DLPackExchangeAPI* api, Object* find, DLDevice device) {
  if (device.device_type == kDLCPU || !(api || find)) return true;
  if (call->api || call->find_stream) return call->api == api && call->find_stream == find;
  call->api = api, call->find_stream = find, call->device = device;
  return true;
}

/* What bridge.py has learnt of a type, unpacked once for each run of arguments of that type. */
typedef struct {
  const DLPackExchangeAPI* api;
  const TorchLayout* torch;
  Object *convert, *find_stream; /* if there is no `api`: it gives a number or a capsule */
} Kind;

static bool read_kind(Object* entry, Kind* kind) {
  if (!entry || entry == &_Py_NoneStruct) return false;
  *kind = (Kind){0};
  if (entry == &PyFloat_Type || entry == &PyLong_Type) {
    kind->convert = entry;
  } else if (type_of(entry) == &PyLong_Type) {
    kind->api = PyLong_AsVoidPtr(entry);
  } else if (PyTuple_Size(entry) > 2) {
    kind->torch = (const TorchLayout*)PyBytes_AsString(PyTuple_GetItem(entry, 2));
    kind->api = kind->torch->api;
    return !has_mode(kind->torch);
  } else {
    Object* find = PyTuple_GetItem(entry, 1);
    kind->convert = PyTuple_GetItem(entry, 0);
    kind->find_stream = find == &_Py_NoneStruct ? NULL : find;
  }
  return true;
}

static bool is_number(Object* type) {
  return type == &PyFloat_Type || type == &PyLong_Type || type == &PyBool_Type;
}

static bool read_other(Call* call, int32_t at, Object* value, const Kind* kind) {
  DLTensor* tensor = &call->tensors[at];
  call->args[at] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = tensor};
  if (kind->api) {
    if (kind->api->dltensor_from_py_object_no_sync(value, tensor)) return false;
    if (kind->torch && !is_in_memory(kind->torch, value, tensor)) return false;
  } else {
    Object* converted = PyObject_CallFunctionObjArgs(kind->convert, value, NULL);
    if (!converted) return false;
    call->owned[call->owned_count++] = converted;
    if (is_number(kind->convert)) return read_number(converted, kind->convert, &call->args[at]);
    const DLManagedTensor* managed = PyCapsule_GetPointer(converted, "dltensor");
    if (!managed) return false;
    *tensor = managed->dl_tensor;
  }
  return claim_stream(call, kind->api, kind->find_stream, tensor->device);
}

static bool read_args(Call* call, Object* kinds, Object* const* values, ptrdiff_t count) {
  Object* last_type = NULL;
  Kind kind = {0};
  for (int32_t i = 0; i < count; i++) {
    Object* type = type_of(values[i]);
    if (is_number(type)) {
      if (!read_number(values[i], type, &call->args[i])) return false;
      continue;
    }
    if (values[i] == &_Py_NoneStruct) {
      call->args[i] = (TVMFFIAny){.type_index = kTVMFFINone};
      continue;
    }
    if (type != last_type && !read_kind(PyDict_GetItem(kinds, last_type = type), &kind))
      return false;
    if (!read_other(call, i, values[i], &kind)) return false;
  }
  return true;
}

static bool current_stream(const Call* call, void** stream) {
  DLDevice device = call->device;
  if (call->api)
    return !call->api->current_work_stream(device.device_type, device.device_id, stream);
  Object* found = PyObject_CallFunction(call->find_stream, "i", device.device_id);
  if (!found) return false;
  *stream = PyLong_AsVoidPtr(found);
  Py_DecRef(found);
  return !PyErr_Occurred();
}

/* ---- Calling ---- */

typedef enum { SERVED, FAILED, DECLINED } Ending;

/* The end of a chain of dispatchers. No kernel gives this result. */
static int decline(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result) {
  (void)self, (void)args, (void)count;
  *result = (TVMFFIAny){.type_index = kTVMFFIOpaquePtr};
  return 0;
}

static Ending run(const Call* call, TVMFFIObjectHandle chain, int32_t count) {
  bool has_stream = call->api || call->find_stream;
  DLDevice device = call->device;
  /* Streams are kept by device type, and a kernel looks for CUDA's. */
  if (device.device_type == kDLCUDAManaged) device.device_type = kDLCUDA;
  void *stream = NULL, *before = NULL;
  if (has_stream) {
    if (!current_stream(call, &stream)) return DECLINED;
    if (TVMFFIEnvSetStream(device.device_type, device.device_id, stream, &before)) return FAILED;
  }
  TVMFFIAny result = {0};
  /* A host kernel may run for long, and a launch waits when the GPU's queue is full. */
  void* thread = PyEval_SaveThread();
  int status = TVMFFIFunctionCall(chain, (TVMFFIAny*)call->args, count, &result);
  PyEval_RestoreThread(thread);
  if (stream != before) TVMFFIEnvSetStream(device.device_type, device.device_id, before, NULL);
  return status ? FAILED : result.type_index == kTVMFFIOpaquePtr ? DECLINED : SERVED;
}

static Object* raise_error(Object* raiser) {
  TVMFFIObjectHandle error = NULL;
  TVMFFIErrorMoveFromRaised(&error);
  if (!error) return PyObject_CallFunction(raiser, "yy", "RuntimeError", "the kernel failed");
  const TVMFFIErrorCell* cell = (const TVMFFIErrorCell*)((const TVMFFIObject*)error + 1);
  Object* result = PyObject_CallFunction(raiser, "yy", cell->kind.data, cell->message.data);
  TVMFFIObjectDecRef(error);
  return result;
}

/* Arguments as Python passes them: `count` by position, and then one for each of `keywords`. */
typedef struct {
  Object* const* values;
  ptrdiff_t count;
  Object* keywords; /* a tuple of names, or NULL */
} Given;

static Object* hand_over(Object* loader, Given given) {
  if (PyErr_Occurred()) return NULL;
  Object *tuple = PyTuple_New(given.count), *dict = PyDict_New(), *result = NULL;
  bool failed = !tuple || !dict;
  for (ptrdiff_t i = 0; !failed && i < given.count; i++) {
    Py_IncRef(given.values[i]);
    PyTuple_SetItem(tuple, i, given.values[i]);
  }
  for (ptrdiff_t i = 0; !failed && given.keywords && i < PyTuple_Size(given.keywords); i++)
    failed =
        PyDict_SetItem(dict, PyTuple_GetItem(given.keywords, i), given.values[given.count + i]);
  if (!failed) result = PyObject_Call(loader, tuple, dict);
  Py_DecRef(tuple), Py_DecRef(dict);
  return result;
}

enum { CHAIN, KINDS, LOADER, RAISER, NAMES, FORMS }; /* the items of `self` */

/* Launch with `values`, which are `given` in the manifest's order. */
static inline Object* serve(Object* self, Object* const* values, ptrdiff_t count, Given given) {
  Call call;
  call.owned_count = 0, call.api = NULL, call.find_stream = NULL, call.device = (DLDevice){0};
  Ending ending = DECLINED;
  if (count <= MAX_ARGS && read_args(&call, PyTuple_GetItem(self, KINDS), values, count))
    ending = run(&call, PyLong_AsVoidPtr(PyTuple_GetItem(self, CHAIN)), (int32_t)count);
  /* The loader meets the same fault, and explains it. Ctrl-C would not come again. */
  if (ending == DECLINED && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
    PyErr_Clear();
  while (call.owned_count) Py_DecRef(call.owned[--call.owned_count]);
  if (ending == FAILED) return raise_error(PyTuple_GetItem(self, RAISER));
  if (ending == DECLINED) return hand_over(PyTuple_GetItem(self, LOADER), given);
  Py_IncRef(&_Py_NoneStruct);
  return &_Py_NoneStruct;
}

static Object* launch(Object* self, Object* const* values, ptrdiff_t count) {
  return serve(self, values, count, (Given){values, count, NULL});
}

#include "keywords.h"

/* ---- Exports, for ctypes. The number changes whenever their meaning does. ---- */

VISIBLE TVMFFIObjectHandle aot_bridge1_end(void) {
  TVMFFIObjectHandle function = NULL;
  TVMFFIFunctionCreate(NULL, decline, NULL, &function);
  return function;
}

typedef struct {
  const char* name;
  void* function;
  int flags;
  const char* doc;
} Method;

enum { METH_KEYWORDS = 0x2, METH_FASTCALL = 0x80 };

VISIBLE Object* aot_bridge2_wrap(Object* self, bool has_optional) {
  static Method methods[] = {
      {"launch", launch_with_any_keywords, METH_FASTCALL | METH_KEYWORDS, NULL},
      {"launch", launch_by_name, METH_FASTCALL | METH_KEYWORDS, NULL},
      {"launch", launch_with_groups, METH_FASTCALL | METH_KEYWORDS, NULL},
  };
  bool has_groups = PyTuple_Size(PyTuple_GetItem(self, FORMS));
  return PyCFunction_NewEx(&methods[has_groups ? 2 : has_optional], self, NULL);
}
