// Included ahead of a kernel's source. EMU_EXPORT, placed after it, describes the kernel's
// parameters to Python and gives the runtime a way to call it.
#pragma once
#include "cooperation.h"
#include "ptx.h"

namespace emu {
// Kinds are NumPy's letters, with V for a struct or void. Mirrored in arguments.py.
struct Parameter {
    int is_pointer, kind, size;  // of the pointee, for a pointer; of one element, for a vector
    int bytes;                   // taken in the argument block
};

template <class T>
constexpr Parameter describe = {0, __is_enum(T) ? 'i' : 'V', sizeof(T), sizeof(T)};
template <> constexpr Parameter describe<void> = {0, 'V', 1, 1};
template <> constexpr Parameter describe<bool> = {0, 'b', 1, 1};
template <> constexpr Parameter describe<char> = {0, 'i', 1, 1};
template <> constexpr Parameter describe<long> = {0, 'i', 8, 8};
template <> constexpr Parameter describe<unsigned long> = {0, 'u', 8, 8};
template <class T> constexpr Parameter describe<const T> = describe<T>;
template <class T> constexpr Parameter describe<volatile T> = describe<T>;
template <class T> constexpr Parameter describe<const volatile T> = describe<T>;
template <class T> constexpr Parameter describe<T*> = {1, describe<T>.kind, describe<T>.size, 8};
template <class T> constexpr Parameter describe<T**> = {1, 'u', 8, 8};

#define EMU_KIND(T, Element, kind) \
    template <> constexpr Parameter describe<T> = {0, kind, sizeof(Element), sizeof(T)};
#define EMU_KINDS(name, T, kind) \
    EMU_KIND(T, T, kind) EMU_KIND(name##2, T, kind) EMU_KIND(name##4, T, kind)
EMU_KINDS(char, signed char, 'i') EMU_KINDS(uchar, unsigned char, 'u')
EMU_KINDS(short, short, 'i') EMU_KINDS(ushort, unsigned short, 'u')
EMU_KINDS(int, int, 'i') EMU_KINDS(uint, unsigned, 'u')
EMU_KINDS(longlong, long long, 'i') EMU_KINDS(ulonglong, unsigned long long, 'u')
EMU_KINDS(float, float, 'f') EMU_KINDS(double, double, 'f')

template <class... T>
const Parameter* parameters(void (*)(T...)) {
    static constexpr Parameter list[] = {describe<T>..., {}};
    return list;
}

template <int... I>
struct Indices {};

// The argument block is host memory, so reading it must not go through the hooks.
template <class... T, int... I>
__attribute__((no_sanitize_thread)) void call(void (*kernel)(T...), void** values, Indices<I...>) {
    kernel(*(T*)values[I]...);
}

template <class... T>
constexpr auto indices(void (*)(T...)) { return Indices<__integer_pack(int(sizeof...(T)))...>{}; }

constexpr int first(int threads, int = 0, int = 0) { return threads; }
}  // namespace emu

extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

// The redeclaration fails to compile unless the kernel is extern "C", as CuPy needs it to be.
#define EMU_API extern "C" __attribute__((visibility("default")))
#define EMU_EXPORT(kernel)                                                                \
    extern "C" decltype(kernel) kernel;                                                   \
    EMU_API const void* const emu_image[] = {__ehdr_start, _end};                         \
    EMU_API const emu::Parameter* emu_parameters() { return emu::parameters(kernel); }    \
    EMU_API void emu_entry(void** values) { emu::call(kernel, values, emu::indices(kernel)); }
