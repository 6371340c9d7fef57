"""`python -m tests.support.aarch64` compiles the kernels of `digests` for 64-bit Arm.

Drivers choose their routines as they run, so the calls are first made here, for a processor with vectors as narrow.
LLVM ends the process if it meets an x86 intrinsic.
"""

import os

import llvmlite.binding as llvm


def main():
    os.environ.update(NUMBA_CPU_NAME="generic", XKERN_NUM_THREADS="2")
    from tests.support import digests
    from xkern.cpu import jit, machine
    from xkern.cpu.simd import lowering

    machine.VECTOR_REGISTERS = 32  # as Arm has, for the same microkernels
    used, look_up = {}, jit.Variants.__call__

    def noting(variants, *variant):
        used[variants, variant] = None
        return look_up(variants, *variant)

    jit.Variants.__call__ = noting
    digests.main()

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine.TRIPLE, machine.NAME, machine.FEATURES = "aarch64-unknown-linux-gnu", "generic", "+neon"
    machine.IS_X86, machine.IS_ARM, machine.LINKS_IN_ONE_PIECE = False, True, False
    lowering._CONVERTS_HALF = True
    code = "".join(variants.assembly(*variant) for variants, variant in used)
    for instruction in ("fmla\tv", "tbl\tv", "fcvtl\tv", "msr\tFPCR"):
        assert instruction in code, f"no kernel has Arm's {instruction.split()[0]}"
    print(f"{len(used)} kernels and routines compile for aarch64")


if __name__ == "__main__":
    main()
