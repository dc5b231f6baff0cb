/* Calls with keywords, or that leave out an optional tensor. A part of bridge.c. */

/* The position of `name`, or -1. Python interns most names, so comparing texts is seldom needed. */
static ptrdiff_t find_name(Object* names, ptrdiff_t first, ptrdiff_t count, Object* name) {
  for (ptrdiff_t i = first; i < count; i++)
    if (PyTuple_GetItem(names, i) == name) return i;
  for (ptrdiff_t i = first; i < count; i++)
    if (!PyUnicode_Compare(PyTuple_GetItem(names, i), name)) return i;
  return -1;
}

/* Whatever is left out becomes None, which the dispatcher refuses unless it is optional. NAMES is
 * empty until the loader has checked that all variants have the same. */
static Object* launch_by_name(Object* self, Object* const* values, ptrdiff_t count,
                              Object* keywords) {
  Given given = {values, count, keywords};
  Object *names = PyTuple_GetItem(self, NAMES), *ordered[MAX_ARGS];
  ptrdiff_t total = PyTuple_Size(names), named = keywords ? PyTuple_Size(keywords) : 0;
  if (count + named > total || total > MAX_ARGS)
    return hand_over(PyTuple_GetItem(self, LOADER), given);
  for (ptrdiff_t i = 0; i < total; i++) ordered[i] = i < count ? values[i] : &_Py_NoneStruct;
  for (ptrdiff_t i = 0; i < named; i++) {
    ptrdiff_t at = find_name(names, count, total, PyTuple_GetItem(keywords, i));
    if (at < 0) return hand_over(PyTuple_GetItem(self, LOADER), given);
    ordered[at] = values[count + i];
  }
  return serve(self, ordered, total, given);
}

static Object* launch_with_any_keywords(Object* self, Object* const* values, ptrdiff_t count,
                                        Object* keywords) {
  return keywords ? launch_by_name(self, values, count, keywords) : launch(self, values, count);
}
