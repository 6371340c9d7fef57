"""`python -m tests.support.aarch64` compiles the kernels of `digests` for 64-bit Arm, under Linux and macOS.

Drivers choose their routines as they run, so the calls are first made here, for a processor with vectors as narrow.
LLVM ends the process if it meets an x86 intrinsic.
"""

import os
import re

import llvmlite.binding as llvm


def main():
    os.environ.update(NUMBA_CPU_NAME="generic", XKERN_NUM_THREADS="2")
    from tests.support import digests
    from xkern.cpu import jit, machine
    from xkern.cpu.jit.linker import ENTRY
    from xkern.cpu.pillow import dots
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
    machine.IS_X86, machine.IS_ARM, machine.LINKS_IN_ONE_PIECE = False, True, False
    lowering._CONVERTS_HALF, dots.PARTS = True, 1  # which were decided at import
    for machine.TRIPLE, machine.NAME in ("aarch64-unknown-linux-gnu", "generic"), ("arm64-apple-darwin", "apple-m1"):
        machine.FEATURES = "+neon"
        target = machine.target_machine()
        modules = [variants._module(variant)[0] for variants, variant in used]
        code = "".join(target.emit_assembly(module.clone()) for module in modules)
        for instruction in (r"fmla(\tv|\.)", r"tbl(\tv|\.)", r"fcvtl\tv", r"msr\tFPCR"):
            assert re.search(instruction, code), f"no kernel has Arm's {instruction}"
        assert "JTI" not in code, "the linker cannot relocate a jump table on Apple silicon"
        linker = llvm.create_lljit_compiler(target, use_jit_link=machine.LINKS_IN_ONE_PIECE)
        for number, module in enumerate(modules):
            library = llvm.JITLibraryBuilder().add_object_img(target.emit_object(module)).export_symbol(ENTRY)
            for needed in (each.name for each in module.functions if each.is_declaration):
                library.import_symbol(needed, id(linker))  # nothing runs, so any address will do
            for needed in ("memcpy", "memset", "bzero"):
                library.import_symbol(needed, id(linker))
            assert library.link(linker, f"kernel{number}")[ENTRY]
        print(f"{len(used)} kernels and routines compile and link for {machine.TRIPLE}")


if __name__ == "__main__":
    main()
