"""The processor that kernels are compiled for. numba's environment variables override what is detected."""

import os

import llvmlite.binding as llvm

TRIPLE: str = llvm.get_process_triple()
NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")


def _features() -> str:
    if "NUMBA_CPU_FEATURES" in os.environ:
        return os.environ["NUMBA_CPU_FEATURES"]
    if "NUMBA_CPU_NAME" in os.environ:
        return ""
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:
        return ""


FEATURES = _features()
IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
# The small code model addresses constants without a register, but needs them within 2 GB of the code. LLVM's JITLink
# sees to that; its older linker maps each section by itself, and aborts if a large array lies between two.
LINKS_IN_ONE_PIECE = IS_X86 and "linux" in TRIPLE


def has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")


def _vector_bytes() -> int:
    chosen = os.environ.get("XKERN_VECTOR_BYTES", "").strip()
    if chosen not in ("", "16", "32", "64"):
        raise ValueError(f"XKERN_VECTOR_BYTES must be 16, 32 or 64, got {chosen!r}")
    return int(chosen or (64 if has("avx512bw") else 32 if has("avx2") else 16))


# No result depends on these. LLVM splits a vector that is wider than the processor's.
VECTOR_BYTES = _vector_bytes()
VECTOR_REGISTERS = 32 if IS_ARM or has("avx512vl") else 16


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    model = {"reloc": "pic", "codemodel": "small"} if LINKS_IN_ONE_PIECE else {"codemodel": "jitdefault"}
    return target.create_target_machine(cpu=NAME, features=FEATURES, opt=2, jit=True, **model)
