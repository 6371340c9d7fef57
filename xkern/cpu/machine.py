"""The processor that kernels are compiled for. numba's environment variables override what is detected."""

import os
import warnings
from collections.abc import Collection

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

TRIPLE: str = llvm.get_process_triple()
IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
IS_LINUX = "linux" in TRIPLE
# The small code model addresses constants without a register, but needs them within 2 GB of the code. LLVM's JITLink
# sees to that; its older linker maps each section by itself, and aborts if a large array lies between two.
LINKS_IN_ONE_PIECE = IS_X86 and IS_LINUX
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")


def _target_machine(name: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    model = {"reloc": "pic", "codemodel": "small"} if LINKS_IN_ONE_PIECE else {"codemodel": "jitdefault"}
    return target.create_target_machine(cpu=name, features=features, opt=2, jit=True, **model)


def optimise(module: llvm.ModuleRef, target: llvm.TargetMachine) -> None:
    """Runs LLVM's passes. Vectors and unrolling are explicit in the kernels, so its own would only add code."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(target, tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    NewPassManager._dispose(passes)  # its `close` finds an empty method first, and would leak up to 100 kB
    passes.detach()


def _implied(name: str, features: str, candidates: Collection[str]) -> set[str]:
    """The candidates that an x86 processor has. LLVM has no call for that, but it inlines only code that can run."""
    features = f"+64bit,{features}".rstrip(",")  # without it, LLVM ends the process for an unknown name
    probes = (
        f'define void @"needs.{each}"(ptr %p) "target-features"="{features},+{each}" {{ store volatile i8 0, ptr %p '
        f'ret void }} define void @"{each}"(ptr %p) {{ call void @"needs.{each}"(ptr %p) ret void }}'
        for each in candidates
    )
    module = llvm.parse_assembly("\n".join([f'target triple = "{TRIPLE}"', *probes]))
    optimise(module, _target_machine(name, features))
    return {each for each in candidates if "needs." not in str(module.get_function(each))}


def _processor() -> tuple[str, str]:
    """Its name and features. One that the user names loses the features that this machine lacks."""
    try:
        host = llvm.get_host_cpu_features()
    except RuntimeError:
        host = llvm.FeatureMap()
    name, features = (os.environ.get(each, "").strip() for each in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"))
    if any(each[0] not in "+-" for each in features.split(",") if each):
        raise ValueError(f"NUMBA_CPU_FEATURES must be a list such as '+avx2,-avx512f', got {features!r}")
    if name and IS_X86 and not _implied(name, "", ["cx8"]):  # which every 64-bit processor has
        warnings.warn(f"NUMBA_CPU_NAME={name!r} is unknown to LLVM, so xkern compiles for this machine", stacklevel=1)
        name = ""
    if not name and not features:
        return llvm.get_host_cpu_name(), host.flatten()
    name = name or llvm.get_host_cpu_name()
    if not IS_X86:
        return name, features
    signed = {("+" if host[each] else "-") + each for each in _implied(name, features, host)}
    signed |= {each for each in features.split(",") if each.startswith("-")}
    return name, ",".join(sorted(signed))  # each "-" comes last, and so overrides what a "+" implies


NAME, FEATURES = _processor()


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
# Zen's prefetchers keep up with several rows at once, so hints can cost more than they save. A Xeon's do not.
FOLLOWS_ROWS = NAME.startswith("znver")


def target_machine() -> llvm.TargetMachine:
    return _target_machine(NAME, FEATURES)
