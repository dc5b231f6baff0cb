/* Calls with keywords or groups, or that leave out an optional tensor. The loader's arguments.py
 * takes the rarer forms, and explains what is wrong. A part of bridge.c. */

/* The position of `name`, or -1. Python interns most names, so comparing texts is seldom needed. */
static ptrdiff_t find_name(Object* names, ptrdiff_t first, ptrdiff_t count, Object* name) {
  for (ptrdiff_t i = first; i < count; i++)
    if (PyTuple_GetItem(names, i) == name) return i;
  for (ptrdiff_t i = first; i < count; i++)
    if (!PyUnicode_Compare(PyTuple_GetItem(names, i), name)) return i;
  return -1;
}

/* Put the arguments in the order of NAMES, and return their number, or -1. Whatever is left out
 * becomes None, which the dispatcher refuses unless it is optional. NAMES is empty until the loader
 * has checked that all variants have the same. */
static ptrdiff_t put_in_order(Object* self, Given given, Object** ordered) {
  Object* names = PyTuple_GetItem(self, NAMES);
  ptrdiff_t total = PyTuple_Size(names), named = given.keywords ? PyTuple_Size(given.keywords) : 0;
  if (given.count + named > total || total > MAX_ARGS) return -1;
  for (ptrdiff_t i = 0; i < total; i++)
    ordered[i] = i < given.count ? given.values[i] : &_Py_NoneStruct;
  for (ptrdiff_t i = 0; i < named; i++) {
    ptrdiff_t at = find_name(names, given.count, total, PyTuple_GetItem(given.keywords, i));
    if (at < 0) return -1;
    ordered[at] = given.values[given.count + i];
  }
  return total;
}

static Object* launch_by_name(Object* self, Object* const* values, ptrdiff_t count,
                              Object* keywords) {
  Given given = {values, count, keywords};
  Object* ordered[MAX_ARGS];
  ptrdiff_t total = put_in_order(self, given, ordered);
  if (total < 0) return hand_over(PyTuple_GetItem(self, LOADER), given);
  return serve(self, ordered, total, given);
}

static Object* launch_with_any_keywords(Object* self, Object* const* values, ptrdiff_t count,
                                        Object* keywords) {
  return keywords ? launch_by_name(self, values, count, keywords) : launch(self, values, count);
}

typedef struct {
  Object* values[MAX_ARGS]; /* owned, because another thread may change a list during the launch */
  ptrdiff_t count;
} Flat;

/* Whether `value` is a plain tuple or list, or a named tuple with exactly these `fields`. */
static bool is_in_order(Object* value, Object* fields) {
  Object* type = type_of(value);
  if (type == &PyTuple_Type || type == &PyList_Type) return true;
  if (fields == &_Py_NoneStruct || !PyType_IsSubtype(type, &PyTuple_Type)) return false;
  static Object* name;
  if (!name && !(name = PyUnicode_InternFromString("_fields"))) return false;
  enum { EQUAL = 2 };
  Object* own = PyObject_GetAttr(type, name);
  bool same = own && PyObject_RichCompareBool(own, fields, EQUAL) > 0;
  Py_DecRef(own);
  return same;
}

/* A `form` is None, or for a group: its fields or None, and then the form of each member. */
static bool flatten(Object* value, Object* form, Flat* flat) {
  if (form == &_Py_NoneStruct) {
    if (flat->count == MAX_ARGS) return false;
    Py_IncRef(flat->values[flat->count++] = value);
    return true;
  }
  bool is_none = value == &_Py_NoneStruct;
  if (!is_none && !is_in_order(value, PyTuple_GetItem(form, 0))) return false;
  bool is_list = type_of(value) == &PyList_Type;
  Object* members = is_list ? PyList_AsTuple(value) : value;
  if (!members) return false;
  ptrdiff_t total = PyTuple_Size(form) - 1, count = is_none ? 0 : PyTuple_Size(members);
  bool fits = count <= total;
  for (ptrdiff_t i = 0; fits && i < total; i++)
    fits = flatten(i < count ? PyTuple_GetItem(members, i) : &_Py_NoneStruct,
                   PyTuple_GetItem(form, i + 1), flat);
  if (is_list) Py_DecRef(members);
  return fits;
}

static Object* launch_with_groups(Object* self, Object* const* values, ptrdiff_t count,
                                  Object* keywords) {
  Given given = {values, count, keywords};
  Object *ordered[MAX_ARGS], *forms = PyTuple_GetItem(self, FORMS);
  Flat flat;
  flat.count = 0;
  ptrdiff_t total = put_in_order(self, given, ordered);
  bool fits = total >= 0;
  for (ptrdiff_t i = 0; fits && i < total; i++)
    fits = flatten(ordered[i], PyTuple_GetItem(forms, i), &flat);
  if (!fits && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  Object* result = fits ? serve(self, flat.values, flat.count, given)
                        : hand_over(PyTuple_GetItem(self, LOADER), given);
  while (flat.count) Py_DecRef(flat.values[--flat.count]);
  return result;
}
