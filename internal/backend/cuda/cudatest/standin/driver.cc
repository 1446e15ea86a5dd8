// A stand-in for libcuda. It includes NVIDIA's cuda.h, so its signatures and versioned names are the real ones.
//
// It is stricter than a card: see memory.cc and streams.cc. A handle serves only in the context that made
// it, and whatever is left when a context is released is an error. It reads STANDIN_GPUS, STANDIN_MEMORY_MIB,
// STANDIN_SHARED_BYTES, STANDIN_CAPABILITY and STANDIN_DRIVER; STANDIN_KERNELS, a library of kernels to prefer
// to those beside it; STANDIN_ODD_GPU, the index of a card of another model; and STANDIN_PEERS.
#include <dlfcn.h>
#include <elf.h>
#include <glob.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <list>
#include <vector>

#include "clock.h"
#include "driver.h"

struct CUfunc_st {
  std::string name;
  const standin::Entry* entry;
  CUcontext context;
  unsigned max_shared = 48 * 1024;
};

struct CUmod_st {
  std::string image;
  std::list<CUfunc_st> functions;
};

namespace standin {

std::mutex lock;
thread_local CUcontext current;

namespace {

std::map<CUdevice, CUctx_st> contexts;
bool initialized;
char explanation[400];

int capability() { return setting("STANDIN_CAPABILITY", 90); }

// The values of STANDIN_PEERS.
enum Peers { NO_PEERS, PEERS, TOO_MANY_PEERS };
int peers() { return setting("STANDIN_PEERS", PEERS); }

const Entry* find_entry(const char* name, bool may_build = true) {
  Dl_info self;
  dladdr((void*)find_entry, &self);
  const std::string path = self.dli_fname;
  glob_t found;
  glob((path.substr(0, path.rfind('/')) + "/kernels-*.so").c_str(), 0, nullptr, &found);
  std::vector<std::string> libraries(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (const char* preferred = getenv("STANDIN_KERNELS")) libraries.insert(libraries.begin(), preferred);
  for (const std::string& library : libraries) {
    void* handle = dlopen(library.c_str(), RTLD_NOW);
    if (!handle) return refuse(CUDA_ERROR_NOT_FOUND, "%s", dlerror()), nullptr;
    if (void* entry = dlsym(handle, name)) return (const Entry*)entry;
  }
  const std::string build = "sh '" + path.substr(0, path.rfind('/')) + "/build-packed.sh' " + name;
  return may_build && system(build.c_str()) == 0 ? find_entry(name, false) : nullptr;
}

}  // namespace

int setting(const char* name, int fallback) { return getenv(name) ? atoi(getenv(name)) : fallback; }

CUresult refuse(CUresult status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(explanation, sizeof explanation, format, values);
  va_end(values);
  fprintf(stderr, "stand-in: %s\n", explanation);
  return status;
}

CUcontext context() { return current; }

CUresult usable() { return current && current->retained ? current->fault : refuse(CUDA_ERROR_INVALID_CONTEXT, "no current context"); }

}  // namespace standin

using namespace standin;

#define FOR_DEVICE(device) \
  LOCKED;                  \
  REQUIRE(initialized && device >= 0 && device < setting("STANDIN_GPUS", 1))

CUresult cuGetErrorName(CUresult, const char** name) { return *name = "STANDIN_ERROR", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = explanation, CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = setting("STANDIN_DRIVER", CUDA_VERSION), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { FOR_DEVICE(0); return *count = setting("STANDIN_GPUS", 1), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { FOR_DEVICE(ordinal); return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) { FOR_DEVICE(device); return *bytes = total_memory(), CUDA_SUCCESS; }

CUresult cuInit(unsigned flags) {
  LOCKED;
  REQUIRE(flags == 0);
  initialized = true;
  return setting("STANDIN_GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  FOR_DEVICE(device);
  const char* times = getenv("STANDIN_TIMES");  // other times make it another model, to a cache of choices
  snprintf(name, size, "%s GPU%s%s", device == setting("STANDIN_ODD_GPU", -1) ? "Odd" : "Emulated", times ? " " : "", times ? times : "");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  FOR_DEVICE(device);
  for (int i = 0; i < 16; i++) uuid->bytes[i] = 16 * device + i;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  FOR_DEVICE(device);
  const std::map<CUdevice_attribute, int> known = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability() / 10},
                                                   {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability() % 10},
                                                   {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, L2_BYTES},
                                                   {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2}};
  REQUIRE(known.count(attribute));
  return *value = known.at(attribute), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  FOR_DEVICE(device);
  return (*handle = &contexts[device])->retained++, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  FOR_DEVICE(device);
  CUctx_st& released = contexts[device];
  REQUIRE(released.retained > 0);
  if (--released.retained > 0) return CUDA_SUCCESS;
  released.fault = CUDA_SUCCESS;
  released.peers.clear();
  for (auto& [index, other] : contexts) other.peers.erase(&released);
  REQUIRE(!has_memory(&released) && released.handles.empty());
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  LOCKED;
  REQUIRE(!handle || handle->retained);
  return current = handle, CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) { IN_CONTEXT; return *least = 0, *greatest = -5, CUDA_SUCCESS; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  NOT_CAPTURING;
  REQUIRE(peer && peer->retained && peer != current && flags == 0);
  if (peers() == NO_PEERS) return strcpy(explanation, "peer access is not supported"), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (peers() == TOO_MANY_PEERS && !current->peers.empty()) return strcpy(explanation, "too many peers"), CUDA_ERROR_TOO_MANY_PEERS;
  return current->peers.insert(peer).second ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

// The image is NVRTC's real output. It is not run, but must be for this card and hold each kernel asked for.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  NOT_CAPTURING;
  const Elf64_Ehdr& elf = *(const Elf64_Ehdr*)image;
  REQUIRE(memcmp(elf.e_ident, ELFMAG, SELFMAG) == 0 && elf.e_machine == EM_CUDA);
  const int arch = (elf.e_ident[EI_ABIVERSION] >= 8 ? elf.e_flags >> 8 : elf.e_flags) & 0xff;
  REQUIRE(arch / 10 == capability() / 10 && arch <= capability());
  return create(module, {std::string((const char*)image, elf.e_shoff), {}});
}

CUresult cuModuleUnload(CUmodule module) { FREEING; REQUIRE(is_ours(module)); return destroy(module); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  NOT_CAPTURING;
  REQUIRE(is_ours(module) && module->image.find(std::string(".text.") + name + '\0') != std::string::npos);
  const Entry* entry = find_entry(name);
  REQUIRE(entry);
  return *function = &module->functions.emplace_back(CUfunc_st{name, entry, current}), CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  IN_CONTEXT;
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && (unsigned)value <= MAX_SHARED);
  REQUIRE(value <= setting("STANDIN_SHARED_BYTES", USUAL_SHARED));
  return function->max_shared = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned block_y,
                        unsigned block_z, unsigned shared_bytes, CUstream stream, void** params, void** extra) {
  IN_CONTEXT;
  REQUIRE(function && function->context == current);
  REQUIRE(x >= 1 && x < 1u << 31 && y >= 1 && y <= 65535 && z >= 1 && z <= 65535);
  REQUIRE(threads == function->entry->max_threads && threads <= 1024 && threads % 32 == 0 && block_y == 1 && block_z == 1);
  REQUIRE(shared_bytes <= function->max_shared);
  REQUIRE(!params && extra && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END);
  const size_t size = *(size_t*)extra[3];
  REQUIRE(size == function->entry->args_size && size <= 4096);
  const std::string label = function->name + " grid=" + std::to_string(x) + "x" + std::to_string(y) + "x" + std::to_string(z);
  return enqueue(stream, [=, kernel = *function, args = std::vector<char>((char*)extra[1], (char*)extra[1] + size)] {
    const std::string fault = run_grid(*kernel.entry, {x, y, z}, threads, shared_bytes, args.data());
    return fault.empty() ? CUDA_SUCCESS : refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "%s: %s", kernel.name.c_str(), fault.c_str());
  }, label);
}
