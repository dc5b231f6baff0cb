/* Checking a tensor's strides. A part of dispatch.c. model/strides.py has the same rules.
 *
 * The stride of a dimension of one element addresses nothing, so frameworks vary it. */

INLINE bool is_dense(const Dim* dims, const DLTensor* tensor, Findings* found) {
  uint64_t expected = 1;
  for (int32_t r = 0; r < tensor->ndim; r++) {
    int32_t axis = dims[r].axis;
    if (stride_of(tensor, axis) != (int64_t)expected) {
      if (tensor->shape[axis] != 1) return false;
      found->unusual = true;
    }
    expected *= tensor->shape[axis];
  }
  return true;
}

INLINE bool follows_rule(const Dim* dim, int64_t stride) {
  if (dim->fixes_stride) return stride == dim->stride;
  int64_t mask = dim->stride - 1; /* a power of two needs no division */
  return !(dim->stride & mask ? stride % dim->stride : stride & mask);
}

INLINE bool has_strides(const Dim* dims, const DLTensor* tensor, Findings* found) {
  for (int32_t i = 0; i < tensor->ndim; i++) {
    int64_t stride = stride_of(tensor, i);
    note(found, stride);
    if (!follows_rule(&dims[i], stride)) {
      if (tensor->shape[i] != 1) return false;
      found->unusual = true;
    }
  }
  return true;
}

/* Whether the strides of each name are equal, unless none of them addresses anything. It also
 * gives each name its first value, which is 0 if all of its tensors are empty. */
__attribute__((noinline)) static bool has_named_strides(const Variant* variant,
                                                        const TVMFFIAny* args, int32_t count,
                                                        int64_t* sizes) {
  uint64_t unset = 0, differing = 0, moving = 0; /* a bit for each name */
  for (int32_t name = variant->first_stride_name; name < variant->name_count; name++)
    sizes[name] = 0, unset |= 1ull << name;
  for (int32_t i = 0; i < count; i++) {
    const Arg* arg = arg_of(variant, i);
    const DLTensor* tensor = tensor_of(&args[i]);
    if (arg->kind != STRIDED || is_empty(tensor)) continue;
    for (int32_t axis = 0; axis < arg->rank; axis++) {
      int32_t name = aot_dims[arg->dims + axis].stride_name;
      if (name < 0) continue;
      uint64_t bit = 1ull << name;
      if (unset & bit) sizes[name] = stride_of(tensor, axis), unset ^= bit;
      if (sizes[name] != stride_of(tensor, axis)) differing |= bit;
      if (tensor->shape[axis] != 1) moving |= bit;
    }
  }
  return !(differing & moving);
}
