// Context switching in user space: swapcontext would make a system call for the signal mask.
#pragma once

namespace emu {
// Where a fiber stopped. The clobber lists make the compiler save whatever else is live.
struct Context {
    void* stack;
    void* frame;
    void* resume;
};

#if defined(__x86_64__)
// Entry expects the alignment that follows a call.
constexpr int ENTRY_OFFSET = 8;

__attribute__((always_inline)) inline void switch_context(Context* from, Context* to) {
    asm volatile(
        "leaq 1f(%%rip), %%rax\n"
        "movq %%rsp, (%0)\n movq %%rbp, 8(%0)\n movq %%rax, 16(%0)\n"
        "movq (%1), %%rsp\n movq 8(%1), %%rbp\n jmpq *16(%1)\n"
        "1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}

inline unsigned long float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(unsigned long mode) { __builtin_ia32_ldmxcsr(mode); }
constexpr unsigned long FLUSH_DENORMALS = 0x8040;

#elif defined(__aarch64__)
constexpr int ENTRY_OFFSET = 0;

__attribute__((always_inline)) inline void switch_context(Context* from, Context* to) {
    register Context* x0 asm("x0") = from;
    register Context* x1 asm("x1") = to;
    asm volatile(
        "adr x16, 1f\n mov x2, sp\n"
        "stp x2, x29, [%0]\n str x16, [%0, 16]\n"
        "ldp x2, x29, [%1]\n ldr x16, [%1, 16]\n mov sp, x2\n br x16\n"
        "1:"
        : "+r"(x0), "+r"(x1)
        :
        : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
          "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
          "x30", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12",
          "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",
          "v26", "v27", "v28", "v29", "v30", "v31", "cc", "memory");
}

inline unsigned long float_mode() { return __builtin_aarch64_get_fpcr(); }
inline void set_float_mode(unsigned long mode) { __builtin_aarch64_set_fpcr(mode); }
constexpr unsigned long FLUSH_DENORMALS = 1 << 24;

#else
#error "The emulator runs on x86-64 and aarch64."
#endif
}  // namespace emu
