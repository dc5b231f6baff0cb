/* Report CUDA errors for code from DSL 4.7 and 4.8.
 *
 * That code calls these two functions, which those versions have only in their 43 MB shared
 * runtime and not in their static archive. They are weak, so an archive that has them wins. */

#include <stdint.h>
#include <stdio.h>

typedef void Raise(const char* kind, const char** parts, int32_t count);

__attribute__((weak)) void CuteDSLRT_TVMFFISetRaisedCudaError(Raise* raise, int32_t code) {
  char text[32];
  const char* part = text;
  snprintf(text, sizeof text, "CUDA Error Code: %d", code);
  raise("CUDADialectError", &part, 1);
}

/* The caller passes further arguments, about the device's limits, which this does not read. */
__attribute__((weak)) void CuteDSLRT_TVMFFISetRaisedCudaLaunchError(
    Raise* raise, int32_t grid_x, int32_t grid_y, int32_t grid_z, int32_t block_x, int32_t block_y,
    int32_t block_z, int32_t threads, int64_t shared_bytes) {
  char text[256];
  const char* part = text;
  snprintf(text, sizeof text,
           "the GPU cannot launch a grid of (%d, %d, %d) with blocks of (%d, %d, %d), which is %d "
           "threads, and %lld bytes of shared memory",
           grid_x, grid_y, grid_z, block_x, block_y, block_z, threads, (long long)shared_bytes);
  raise("RuntimeError", &part, 1);
}
