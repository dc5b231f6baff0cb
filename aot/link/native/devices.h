/* Which devices can run a library's code. A part of dispatch.c. */

#ifdef AOT_CUDA
static _Thread_local bool allows_empty_grid;
enum { DEVICE_TYPE = kDLCUDA, OTHER_DEVICE_TYPE = kDLCUDAManaged };
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, REMEMBERED_DEVICES = 256 };
int cudaDeviceGetAttribute(int* value, int attribute, int device);
int cudaGetLastError(void);

/* Launching another architecture's code would also fail the process's next CUDA call. */
static bool can_run(int32_t device) {
  static int32_t chips[REMEMBERED_DEVICES];
  if (device < 0 || device >= REMEMBERED_DEVICES) return false;
  int32_t chip = __atomic_load_n(&chips[device], __ATOMIC_RELAXED);
  if (!chip) {
    int major, minor;
    if (cudaDeviceGetAttribute(&major, CAPABILITY_MAJOR, device) ||
        cudaDeviceGetAttribute(&minor, CAPABILITY_MINOR, device)) {
      cudaGetLastError();
      return false;
    }
    chip = major * 10 + minor;
    __atomic_store_n(&chips[device], chip, __ATOMIC_RELAXED);
  }
  const int32_t* known = aot_chips;
  while (*known && *known != chip) known++;
  return *known;
}

/* CUDA refuses a grid with no blocks, which is what most kernels make of an empty batch. link.py
 * sends launches through here. A cudaLaunchConfig_t starts with the grid. */
int __real_cudaLaunchKernelExC(const uint32_t* grid, const void* function, void** args);
int __wrap_cudaLaunchKernelExC(const uint32_t* grid, const void* function, void** args) {
  if (!(grid[0] && grid[1] && grid[2]) && allows_empty_grid) return 0;
  return __real_cudaLaunchKernelExC(grid, function, args);
}
#else
enum { DEVICE_TYPE = kDLCPU, OTHER_DEVICE_TYPE = kDLCUDAHost };
static bool can_run(int32_t device) { return device == 0; }
#endif

/* Whether there are tensors, all on one device that this binding serves. */
static bool on_device(const Binding* binding, const TVMFFIAny* args, int32_t count) {
  int32_t device = binding->device;
  bool any = false;
  for (int32_t i = 0; i < count; i++) {
    const DLTensor* tensor = tensor_of(&args[i]);
    if (!tensor) continue;
    int type = tensor->device.device_type;
    if (type != DEVICE_TYPE && type != OTHER_DEVICE_TYPE) return false;
    int32_t id = (int)DEVICE_TYPE == kDLCPU ? 0 : tensor->device.device_id;
    if (!any && device < 0) device = id;
    if (id != device) return false;
    any = true;
  }
  return any && can_run(device);
}
