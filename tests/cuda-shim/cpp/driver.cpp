// The calls of the driver API that the back end makes, with the rules that its manual gives them.
//
// A stream does nothing until it is waited for, and no more than is waited for. A kernel's fault
// sticks to its stream, where a real one sticks to the process, so that tests can share one.

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "shim.h"

namespace {

typedef std::deque<std::function<Status()>> Work;

// Events keep it after it is destroyed.
struct Stream {
    std::shared_ptr<Stream> own;
    Work queued;
    size_t done = 0;
    std::unique_ptr<Work> capture;
    bool capture_is_spoilt = false;
    Status fault = SUCCESS;
    std::string fault_text;
};

struct Event {
    std::shared_ptr<Stream> stream;
    // How much work the stream has done by then.
    size_t done = 0;
};

struct LaunchConfig {
    dim3 grid, block;
    unsigned dynamic_shared_bytes;
    Stream *stream;
    const void *attributes;
    unsigned attribute_count;
};

// What a thread has done. `lib.rs` has the same fields.
struct Tally {
    long kernels, captures, replays, allocations, bytes_read, full_waits;
};

std::mutex lock;
bool is_initialised;
int retained;
// Streams, events, graphs, modules, kernels and host memory.
std::set<const void *> handles;
thread_local void *current;
thread_local Stream *capturing;
thread_local std::string detail;
thread_local Tally tally;

Status refuse(Status status, const std::string &cause) {
    detail = cause;
    return status;
}

template <class T> T *track(T *handle) {
    handles.insert(handle);
    return handle;
}

template <class T> Status destroy(T *handle) {
    handles.erase(handle);
    delete handle;
    return SUCCESS;
}

Status queue(Stream *stream, std::function<Status()> work) {
    if (stream->fault) return refuse(stream->fault, stream->fault_text);
    (stream->capture ? *stream->capture : stream->queued).push_back(work);
    return SUCCESS;
}

Status run_until(Stream &stream, size_t done) {
    for (; stream.done < done; stream.done++, stream.queued.pop_front()) {
        if (!stream.fault && (stream.fault = stream.queued[0]())) stream.fault_text = fault_text;
    }
    return refuse(stream.fault, stream.fault_text);
}

Status queue_copy(Stream *stream, uintptr_t a, uintptr_t b, size_t bytes,
                  std::function<void()> copy) {
    return queue(stream, [=] {
        snprintf(fault_text, sizeof fault_text, "a copy of memory that was freed meanwhile");
        if (!is_allocated(a, bytes) || !is_allocated(b, bytes)) return ILLEGAL_ADDRESS;
        copy();
        return SUCCESS;
    });
}

} // namespace

#define REQUIRE(holds, status)                                                                     \
    if (!(holds)) return refuse(status, std::string(__func__) + " needs " #holds)
#define LOCKED                                                                                     \
    std::lock_guard<std::mutex> guard(lock);                                                       \
    REQUIRE(is_initialised, NOT_INITIALIZED)
#define IN_CONTEXT                                                                                 \
    LOCKED;                                                                                        \
    REQUIRE(current && retained, INVALID_CONTEXT)
#define WITH(handle)                                                                               \
    IN_CONTEXT;                                                                                    \
    REQUIRE(handles.count(handle), INVALID_HANDLE)
// What might wait for the device spoils a capture.
#define NOT_WHILE_CAPTURING                                                                        \
    if (capturing) capturing->capture_is_spoilt = true;                                            \
    REQUIRE(!capturing, CAPTURE_UNSUPPORTED)

extern "C" {

Tally shim_tally() { return tally; }

Status cuGetErrorString(Status, const char **text) { return *text = detail.c_str(), SUCCESS; }

Status cuDriverGetVersion(int *version) {
    return *version = setting("SHIM_DRIVER", 12040), SUCCESS;
}

Status cuInit(unsigned flags) {
    std::lock_guard<std::mutex> guard(lock);
    REQUIRE(flags == 0, INVALID_VALUE);
    if (!setting("SHIM_DEVICES", 1)) return refuse(NO_DEVICE, "no device was found");
    return is_initialised = true, SUCCESS;
}

Status cuDeviceGet(int *device, int ordinal) {
    LOCKED;
    REQUIRE(ordinal == 0, INVALID_DEVICE);
    return *device = 0, SUCCESS;
}

Status cuDeviceGetName(char *name, int room, int) {
    return snprintf(name, room, "%s", getenv("SHIM_NAME") ? getenv("SHIM_NAME") : "CPU shim"), SUCCESS;
}

Status cuDeviceGetAttribute(int *value, int attribute, int) {
    const int MULTIPROCESSORS = 16, INTEGRATED = 18;
    if (attribute == MULTIPROCESSORS) return *value = 30, SUCCESS;
    if (attribute == INTEGRATED) return *value = 0, SUCCESS;
    const int MAJOR = 75, MINOR = 76, architecture = setting("SHIM_ARCHITECTURE", 75);
    REQUIRE(attribute == MAJOR || attribute == MINOR, INVALID_VALUE);
    return *value = attribute == MAJOR ? architecture / 10 : architecture % 10, SUCCESS;
}

Status cuDevicePrimaryCtxRetain(void **context, int) {
    LOCKED;
    return retained++, *context = &retained, SUCCESS;
}

Status cuDevicePrimaryCtxRelease_v2(int) {
    LOCKED;
    REQUIRE(retained, INVALID_CONTEXT);
    return retained--, SUCCESS;
}

Status cuCtxSetCurrent(void *context) { return current = context, SUCCESS; }

Status cuMemGetInfo_v2(size_t *free, size_t *total) {
    IN_CONTEXT;
    return *free = free_bytes(), *total = total_bytes(), SUCCESS;
}

Status cuMemAlloc_v2(uintptr_t *address, size_t bytes) {
    IN_CONTEXT;
    NOT_WHILE_CAPTURING;
    REQUIRE(bytes > 0, INVALID_VALUE);
    *address = allocate(bytes);
    if (!*address) return refuse(OUT_OF_MEMORY, "out of memory");
    return tally.allocations++, SUCCESS;
}

Status cuMemFree_v2(uintptr_t address) {
    IN_CONTEXT;
    NOT_WHILE_CAPTURING;
    REQUIRE(release(address), INVALID_VALUE);
    return tally.allocations--, SUCCESS;
}

Status cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    NOT_WHILE_CAPTURING;
    REQUIRE(bytes > 0 && flags == 0, INVALID_VALUE);
    REQUIRE(*address = malloc(bytes), OUT_OF_MEMORY);
    return track(*address), tally.allocations++, SUCCESS;
}

Status cuMemFreeHost(void *address) {
    WITH(address);
    NOT_WHILE_CAPTURING;
    return handles.erase(address), free(address), tally.allocations--, SUCCESS;
}

Status cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t bytes, Stream *stream) {
    WITH(stream);
    REQUIRE(is_allocated(to, bytes), INVALID_VALUE);
    auto copy = [=] { memcpy((void *)to, from, bytes), mark_written(to, bytes); };
    return queue_copy(stream, to, to, bytes, copy);
}

Status cuMemcpyDtoHAsync_v2(void *to, uintptr_t from, size_t bytes, Stream *stream) {
    WITH(stream);
    REQUIRE(is_allocated(from, bytes), INVALID_VALUE);
    tally.bytes_read += bytes;
    return queue_copy(stream, from, from, bytes, [=] { memcpy(to, (void *)from, bytes); });
}

Status cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream *stream) {
    WITH(stream);
    REQUIRE(is_allocated(to, bytes) && is_allocated(from, bytes), INVALID_VALUE);
    REQUIRE(to + bytes <= from || from + bytes <= to, INVALID_VALUE);
    return queue_copy(stream, to, from, bytes, [=] { copy_on_device(to, from, bytes); });
}

// An image is a shared library, whose table of sections comes last.
Status cuModuleLoadData(void **module, const Elf64_Ehdr *image) {
    IN_CONTEXT;
    NOT_WHILE_CAPTURING;
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG), INVALID_IMAGE);
    ssize_t bytes = image->e_shoff + image->e_shnum * image->e_shentsize;
    // It stays open, since the loader knows a library by its path.
    int file = memfd_create("kernels", MFD_CLOEXEC);
    REQUIRE(write(file, image, bytes) == bytes, OUT_OF_MEMORY);
    *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (!*module) return refuse(INVALID_IMAGE, dlerror());
    return track(*module), SUCCESS;
}

Status cuModuleGetFunction(const Kernel **kernel, void *module, const char *name) {
    WITH(module);
    *kernel = (const Kernel *)dlsym(module, (std::string("kernel_") + name).c_str());
    REQUIRE(*kernel, NOT_FOUND);
    return track(*kernel), SUCCESS;
}

Status cuModuleUnload(void *module) {
    WITH(module);
    return handles.erase(module), dlclose(module), SUCCESS;
}

Status cuStreamCreate(Stream **stream, unsigned) {
    IN_CONTEXT;
    *stream = track(new Stream);
    return (*stream)->own.reset(*stream), SUCCESS;
}

Status cuStreamDestroy_v2(Stream *stream) {
    WITH(stream);
    std::shared_ptr<Stream> last = std::move(stream->own);
    return handles.erase(stream), SUCCESS;
}

Status cuStreamSynchronize(Stream *stream) {
    WITH(stream);
    NOT_WHILE_CAPTURING;
    tally.full_waits++;
    return run_until(*stream, stream->done + stream->queued.size());
}

Status cuEventCreate(Event **event, unsigned flags) {
    IN_CONTEXT;
    const unsigned DISABLE_TIMING = 2;
    REQUIRE(flags == DISABLE_TIMING, INVALID_VALUE);
    return *event = track(new Event), SUCCESS;
}

Status cuEventRecord(Event *event, Stream *stream) {
    WITH(event);
    REQUIRE(handles.count(stream) && !stream->capture, INVALID_HANDLE);
    return *event = {stream->own, stream->done + stream->queued.size()}, SUCCESS;
}

// One that was never recorded has nothing to wait for.
Status cuEventSynchronize(Event *event) {
    WITH(event);
    NOT_WHILE_CAPTURING;
    return event->stream ? run_until(*event->stream, event->done) : SUCCESS;
}

Status cuEventDestroy_v2(Event *event) {
    WITH(event);
    return destroy(event);
}

Status cuLaunchKernelEx(const LaunchConfig *config, const Kernel *kernel, void **parameters,
                        void **extra) {
    Stream *stream = config->stream;
    unsigned x = config->grid.x, y = config->grid.y, z = config->grid.z, threads = config->block.x;
    WITH(stream);
    REQUIRE(handles.count(kernel), INVALID_HANDLE);
    REQUIRE(x && y && z && x < 1u << 31 && y <= 65535 && z <= 65535, INVALID_VALUE);
    REQUIRE(threads && threads <= 1024 && threads <= kernel->most_threads, INVALID_VALUE);
    REQUIRE(parameters && !extra && kernel->argument_bytes <= 4096, INVALID_VALUE);
    // The shim has no more than this.
    REQUIRE(threads % 32 == 0 && config->block.y * config->block.z == 1, INVALID_VALUE);
    REQUIRE(!config->dynamic_shared_bytes, INVALID_VALUE);
    // The one attribute in use lets a kernel start early.
    bool can_overlap = setting("SHIM_ARCHITECTURE", 75) >= 90;
    REQUIRE(config->attribute_count <= can_overlap, INVALID_VALUE);
    std::vector<uint64_t> arguments((kernel->argument_bytes + 7) / 8);
    memcpy(arguments.data(), parameters[0], kernel->argument_bytes);
    tally.kernels += !stream->capture;
    return queue(stream, [=] { return run_grid(*kernel, {x, y, z}, threads, arguments.data()); });
}

Status cuStreamBeginCapture_v2(Stream *stream, int mode) {
    WITH(stream);
    REQUIRE(mode >= 0 && mode <= 2, INVALID_VALUE);
    REQUIRE(setting("SHIM_GRAPHS", 1), CAPTURE_UNSUPPORTED);
    REQUIRE(!capturing && !stream->capture, ILLEGAL_STATE);
    tally.captures++;
    stream->capture.reset(new Work);
    return stream->capture_is_spoilt = false, capturing = stream, SUCCESS;
}

Status cuStreamEndCapture(Stream *stream, Work **graph) {
    WITH(stream);
    REQUIRE(capturing == stream, ILLEGAL_STATE);
    std::unique_ptr<Work> work = std::move(stream->capture);
    capturing = nullptr, *graph = nullptr;
    REQUIRE(!stream->capture_is_spoilt, CAPTURE_INVALIDATED);
    return *graph = track(work.release()), SUCCESS;
}

// As on a device, a graph keeps the addresses that it was given, and nothing alive.
Status cuGraphInstantiateWithFlags(Work **executable, Work *graph, unsigned long long flags) {
    WITH(graph);
    REQUIRE(flags == 0, INVALID_VALUE);
    return *executable = track(new Work(*graph)), SUCCESS;
}

Status cuGraphLaunch(Work *executable, Stream *stream) {
    WITH(stream);
    REQUIRE(handles.count(executable), INVALID_HANDLE);
    tally.replays++;
    Status status = SUCCESS;
    for (auto &work : *executable) status = queue(stream, work);
    return status;
}

Status cuGraphDestroy(Work *graph) {
    WITH(graph);
    return destroy(graph);
}

Status cuGraphExecDestroy(Work *executable) { return cuGraphDestroy(executable); }
}
