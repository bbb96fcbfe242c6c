/* The mock driver with modules that know where their kernels are. It aborts if one is unloaded while a kernel of it is
   queued or in a graph. What is launched on the stream kCapturing goes into a graph that lasts for ever. */
#define cuModuleLoadData load_any_module
#define cuLaunchKernel launch_and_record
#include "driver.c"
#undef cuModuleLoadData
#undef cuLaunchKernel

enum { kCapturing = 99 };

struct Module {
  int in_graph;
  /* Its kernels are done once `waits` has reached this. */
  long done_at;
};

static long waits, modules;

long loaded_modules(void) { return modules; }

int cuModuleLoadData(struct Module** module) { return ++modules, *module = calloc(1, sizeof **module), 0; }

int cuModuleUnload(struct Module* module) {
  if (module->in_graph || module->done_at > waits) abort();
  return --modules, free(module), 0;
}

int cuLaunchKernel(struct Module* module, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, intptr_t stream) {
  module->in_graph |= stream == kCapturing;
  module->done_at = waits + 1;
  return 0;
}

int cuStreamIsCapturing(intptr_t stream, int* status) { return *status = stream == kCapturing, 0; }
int cuCtxSynchronize(void) { return ++waits, 0; }
long count_waits(void) { return waits; }
