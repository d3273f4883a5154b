// NVRTC's calls, on g++. A "cubin" is a shared library for the driver beside this one.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

enum Status { SUCCESS = 0, COMPILATION = 6 };

struct Program {
    // Only code for a real architecture has a cubin.
    std::string source, log, image, cubin;
};

const int ARCHITECTURES[] = {75, 80, 90};

// `memory.cpp` has the hooks that this instrumentation calls.
const char COMPILE[] =
    "g++ -std=c++17 -O1 -fPIC -fvisibility=hidden -fno-exceptions -fno-strict-aliasing "
    "-fno-stack-protector -fsanitize=thread,alignment,bounds,integer-divide-by-zero "
    "-fno-sanitize-recover=all --param tsan-instrument-func-entry-exit=0 "
    "-include ../prelude.h -c kernels.cpp";
const char LINK[] = "g++ -shared -o kernels.so kernels.o ../libcuda.so";

std::string own_folder() {
    Dl_info library;
    dladdr((void *)own_folder, &library);
    std::string path = library.dli_fname;
    return path.substr(0, path.rfind('/'));
}

// Reads a file, and removes it.
std::string take(const std::string &path) {
    std::string bytes;
    if (FILE *file = fopen(path.c_str(), "rb")) {
        for (int byte; (byte = getc(file)) != EOF;) bytes += char(byte);
        fclose(file);
    }
    remove(path.c_str());
    return bytes;
}

std::string quoted(const std::string &path) {
    std::string text = "'";
    for (char c : path) text += c == '\'' ? "'\\''" : std::string(1, c);
    return text + "'";
}

} // namespace

extern "C" {

Status nvrtcVersion(int *major, int *minor) {
    // A copy of this library that is named for CUDA 12 stays that, beside another version.
    Dl_info own;
    bool is_12 = dladdr(ARCHITECTURES, &own) && strstr(own.dli_fname, "libnvrtc.so.12");
    *major = getenv("SHIM_NVRTC") && !is_12 ? atoi(getenv("SHIM_NVRTC")) : 12;
    return *minor = 4, SUCCESS;
}

Status nvrtcGetNumSupportedArchs(int *count) { return *count = std::size(ARCHITECTURES), SUCCESS; }
Status nvrtcGetSupportedArchs(int *all) {
    return memcpy(all, ARCHITECTURES, sizeof ARCHITECTURES), SUCCESS;
}

Status nvrtcCreateProgram(Program **program, const char *source, const char *, int, void *,
                          void *) {
    return *program = new Program{source, "", "", ""}, SUCCESS;
}

Status nvrtcDestroyProgram(Program **program) { return delete *program, SUCCESS; }

Status nvrtcCompileProgram(Program *program, int count, const char *const *options) {
    int device = getenv("SHIM_ARCHITECTURE") ? atoi(getenv("SHIM_ARCHITECTURE")) : 75;
    // A cubin for an older GPU would not load on one that this NVRTC doesn't know.
    bool is_known = device <= std::end(ARCHITECTURES)[-1];
    std::string target = is_known ? "sm_" + std::to_string(device) : "compute_90";
    if (count < 1 || options[0] != "--gpu-architecture=" + target)
        return program->log = "the target is not " + target, COMPILATION;
    std::string folder = own_folder() + "/build-XXXXXX";
    FILE *file = mkdtemp(folder.data()) ? fopen((folder + "/kernels.cpp").c_str(), "w") : nullptr;
    if (!file) return program->log = "no room to compile in", COMPILATION;
    fputs(program->source.c_str(), file);
    fclose(file);
    std::string compile = COMPILE + (" -DSHIM_ARCHITECTURE=" + std::to_string(device));
    std::string command = "cd " + quoted(folder) + " && (" + compile + " && " + LINK + ") 2>log";
    int failed = system(command.c_str());
    program->log = take(folder + "/log");
    program->image = take(folder + "/kernels.so");
    if (is_known) program->cubin = program->image;
    for (const char *name : {"/kernels.cpp", "/kernels.o", ""}) remove((folder + name).c_str());
    return failed ? COMPILATION : SUCCESS;
}

#define PRODUCT(Name, field, ending)                                                               \
    Status nvrtcGet##Name##Size(Program *program, size_t *bytes) {                                 \
        return *bytes = program->field.size() + ending, SUCCESS;                                   \
    }                                                                                              \
    Status nvrtcGet##Name(Program *program, char *to) {                                            \
        return memcpy(to, program->field.c_str(), program->field.size() + ending), SUCCESS;        \
    }

PRODUCT(ProgramLog, log, 1)
PRODUCT(CUBIN, cubin, 0)
PRODUCT(PTX, image, 1)
}
