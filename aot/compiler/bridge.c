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
    *PyObject_CallObject(Object*, Object*), *PyObject_CallFunction(Object*, const char*, ...),
    *PyObject_CallFunctionObjArgs(Object*, ...), *PyCFunction_NewEx(void*, Object*, Object*);
PYTHON void Py_IncRef(Object*), Py_DecRef(Object*), PyErr_Clear(void), PyEval_RestoreThread(void*);
PYTHON void *PyEval_SaveThread(void), *PyLong_AsVoidPtr(Object*),
    *PyCapsule_GetPointer(Object*, const char*);
PYTHON int PyTuple_SetItem(Object*, ptrdiff_t, Object*), PyErr_ExceptionMatches(Object*);
PYTHON double PyFloat_AsDouble(Object*);
PYTHON long long PyLong_AsLongLong(Object*);

static Object* type_of(Object* object) {
  Object* type = PyObject_Type(object);
  Py_DecRef(type); /* `object` keeps it alive */
  return type;
}

/* ---- Reading arguments ---- */

typedef struct {
  TVMFFIAny args[MAX_ARGS];
  DLTensor tensors[MAX_ARGS];
  Object* capsules[MAX_ARGS]; /* they own what some of the tensors point to */
  int32_t capsule_count;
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
  *arg = (TVMFFIAny){.type_index = index, .v_int64 = PyLong_AsLongLong(value)};
  return arg->v_int64 != -1 || !PyErr_Occurred();
}

/* False if the call has another framework's stream already. */
static bool claim_stream(Call* call, const DLPackExchangeAPI* api, Object* find, DLDevice device) {
  if (device.device_type == kDLCPU || !(api || find)) return true;
  if (call->api || call->find_stream) return call->api == api && call->find_stream == find;
  call->api = api, call->find_stream = find, call->device = device;
  return true;
}

/* `kind` is what bridge.py has learnt of the value's type. */
static bool read_other(Call* call, int32_t at, Object* value, Object* kind) {
  if (kind == &PyFloat_Type || kind == &PyLong_Type) {
    Object* number = PyObject_CallFunctionObjArgs(kind, value, NULL);
    bool read = number && read_number(number, kind, &call->args[at]);
    Py_DecRef(number);
    return read;
  }
  DLTensor* tensor = &call->tensors[at];
  call->args[at] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = tensor};
  if (type_of(kind) == &PyLong_Type) {
    const DLPackExchangeAPI* api = PyLong_AsVoidPtr(kind);
    return !api->dltensor_from_py_object_no_sync(value, tensor) &&
           claim_stream(call, api, NULL, tensor->device);
  }
  Object* capsule = PyObject_CallFunctionObjArgs(PyTuple_GetItem(kind, 0), value, NULL);
  if (!capsule) return false;
  call->capsules[call->capsule_count++] = capsule;
  const DLManagedTensor* managed = PyCapsule_GetPointer(capsule, "dltensor");
  if (!managed) return false;
  *tensor = managed->dl_tensor;
  Object* find = PyTuple_GetItem(kind, 1);
  return claim_stream(call, NULL, find == &_Py_NoneStruct ? NULL : find, tensor->device);
}

static bool read_args(Call* call, Object* kinds, Object* const* values, ptrdiff_t count) {
  Object *last_type = NULL, *kind = NULL;
  for (int32_t i = 0; i < count; i++) {
    Object* type = type_of(values[i]);
    if (type == &PyFloat_Type || type == &PyLong_Type || type == &PyBool_Type) {
      if (!read_number(values[i], type, &call->args[i])) return false;
      continue;
    }
    if (type != last_type) kind = PyDict_GetItem(kinds, last_type = type);
    if (!kind || kind == &_Py_NoneStruct || !read_other(call, i, values[i], kind)) return false;
  }
  return true;
}

static bool current_stream(const Call* call, void** stream) {
  DLDevice device = call->device;
  if (call->api) return !call->api->current_work_stream(device.device_type, device.device_id, stream);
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
  *result = (TVMFFIAny){.type_index = kTVMFFIOpaquePtr};
  return 0;
}

static Ending run(const Call* call, TVMFFIObjectHandle chain, int32_t count) {
  bool has_stream = call->api || call->find_stream;
  DLDevice device = call->device;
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

static Object* hand_over(Object* loader, Object* const* values, ptrdiff_t count) {
  if (PyErr_Occurred()) return NULL;
  Object* tuple = PyTuple_New(count);
  if (!tuple) return NULL;
  for (ptrdiff_t i = 0; i < count; i++) {
    Py_IncRef(values[i]);
    PyTuple_SetItem(tuple, i, values[i]);
  }
  Object* result = PyObject_CallObject(loader, tuple);
  Py_DecRef(tuple);
  return result;
}

enum { CHAIN, KINDS, LOADER, RAISER }; /* the items of `self` */

static Object* launch(Object* self, Object* const* values, ptrdiff_t count) {
  Call call;
  call.capsule_count = 0, call.api = NULL, call.find_stream = NULL, call.device = (DLDevice){0};
  Ending ending = DECLINED;
  if (count <= MAX_ARGS && read_args(&call, PyTuple_GetItem(self, KINDS), values, count))
    ending = run(&call, PyLong_AsVoidPtr(PyTuple_GetItem(self, CHAIN)), (int32_t)count);
  /* The loader meets the same fault, and explains it. Ctrl-C would not come again. */
  if (ending == DECLINED && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
    PyErr_Clear();
  while (call.capsule_count) Py_DecRef(call.capsules[--call.capsule_count]);
  if (ending == FAILED) return raise_error(PyTuple_GetItem(self, RAISER));
  if (ending == DECLINED) return hand_over(PyTuple_GetItem(self, LOADER), values, count);
  Py_IncRef(&_Py_NoneStruct);
  return &_Py_NoneStruct;
}

/* ---- Exports, for ctypes. The number changes whenever their meaning does. ---- */

VISIBLE TVMFFIObjectHandle aot_bridge1_end(void) {
  TVMFFIObjectHandle function = NULL;
  TVMFFIFunctionCreate(NULL, decline, NULL, &function);
  return function;
}

VISIBLE Object* aot_bridge1_wrap(Object* self) {
  enum { METH_FASTCALL = 0x80 };
  static struct {
    const char* name;
    void* function;
    int flags;
    const char* doc;
  } method = {"launch", launch, METH_FASTCALL, NULL};
  return PyCFunction_NewEx(&method, self, NULL);
}
