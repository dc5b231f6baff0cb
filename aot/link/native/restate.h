/* Launching an accepted call that is not in the form that the compiled code insists on. A part of
 * dispatch.c. */

static void restate_tensor(const Arg* arg, DLTensor* tensor, int64_t* strides) {
  const Dim* dims = &aot_dims[arg->dims];
  uint64_t dense = 1;
  for (int32_t r = 0; r < arg->rank; r++) {
    int32_t axis = dims[r].axis;
    int64_t given = stride_of(tensor, axis);
    if (arg->kind == DENSE) strides[axis] = dense;
    else strides[axis] = follows_rule(&dims[axis], given) ? given : dims[axis].stride;
    dense *= tensor->shape[axis];
  }
  tensor->data = (void*)(address_of(tensor) & -(uintptr_t)arg->align);
  tensor->byte_offset = 0;
  tensor->device.device_type = (DLDeviceType)DEVICE_TYPE;
  tensor->strides = strides;
}

static void derive(const Variant* variant, const TVMFFIAny* args, int32_t count, TVMFFIAny* to) {
  int64_t sizes[MAX_DIMENSIONS];
  Findings found;
  accepts_args(variant, args, count, sizes, &found);
  /* The variant's condition has shown that each value is defined, and fits. */
  for (int32_t i = 0; i < variant->derived_count; i++) {
    to[i] = (TVMFFIAny){.type_index = kTVMFFIInt};
    evaluate(aot_arg_lists[variant->derived + i], sizes, &to[i].v_int64);
  }
}

/* The compiled function takes the arguments that are present, and then the derived ones. */
__attribute__((noinline)) static int launch_restated(const Variant* variant, const TVMFFIAny* args,
                                                     int32_t count, TVMFFIAny* result) {
  TVMFFIAny restated[MAX_ARGS];
  DLTensor tensors[MAX_ARGS];
  int64_t strides[MAX_ARGS][MAX_RANK];
  int32_t length = 0;
  for (int32_t i = 0; i < count; i++) {
    const Arg* arg = arg_of(variant, i);
    if (arg->kind == ABSENT) continue;
    TVMFFIAny* to = &restated[length++];
    *to = args[i];
    if (arg->kind == REAL) {
      if (args[i].type_index == kTVMFFIInt) to->v_float64 = (double)args[i].v_int64;
      if (is_large_integer(&args[i])) to->v_float64 = (double)args[i].v_uint64;
      to->type_index = kTVMFFIFloat;
    } else if (!arg->rank) {
      to->type_index = arg->kind == BOOLEAN ? kTVMFFIBool : kTVMFFIInt;
    } else {
      tensors[i] = *tensor_of(&args[i]);
      restate_tensor(arg, &tensors[i], strides[i]);
      *to = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &tensors[i]};
    }
  }
  if (variant->derived_count) derive(variant, args, count, &restated[length]);
  return variant->launch(NULL, restated, length + variant->derived_count, result);
}
