"""The scans of wgmma in SASS, against listings with known answers."""

import pytest

from tests.gpusim import hopper_sass, sass

pytestmark = pytest.mark.simulator

# The first has its sums in R24 to R31. The second has them in R32 to R39, and A in R8 to R11.
FIRST = "HGMMA.64x16x16.F32.BF16 R24, gdesc[UR4], RZ, !UPT, gsb0"
SECOND = "HGMMA.64x16x16.F32.BF16 R32, R8, gdesc[UR4].tnspB, R32, gsb0"
EMPTY_GROUP = "HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ, !UPT, gsb0"
WAIT_FOR_ALL, LEAVE_ONE = (f"WARPGROUP.DEPBAR.LE gsb0, 0x{n}" for n in (0, 1))
EXPONENTIAL = "MUFU.EX2 R24, R24"


def code(*lines):
    return sass.parse("\n".join(x if x.endswith(":") else f"  /*0*/ {x} ;" for x in lines))


@pytest.mark.parametrize(
    ("before", "write", "is_found"),
    [
        ([FIRST], "MOV R31, RZ", True),
        ([FIRST], "MOV R32, R31", False),
        ([FIRST], "@P0 MOV R24, RZ", True),
        ([FIRST], "SHFL.BFLY PT, R24, R0, 0x1, 0x1f", True),
        ([FIRST], "FSETP.GT.AND P0, PT, R24, RZ, PT", False),
        ([SECOND], "LDS.64 R6, [R0]", False),
        ([SECOND], "LDS.64 R10, [R0]", True),
        ([SECOND], "STS [R8], R9", False),
        ([FIRST, WAIT_FOR_ALL], "MOV R24, RZ", False),
        ([FIRST, "@P0 " + WAIT_FOR_ALL], "MOV R24, RZ", True),
        ([FIRST, "DEPBAR.LE SB0, 0x0"], "MOV R24, RZ", True),
        ([FIRST, SECOND, LEAVE_ONE], "MOV R24, RZ", False),
        ([FIRST, SECOND, LEAVE_ONE], "MOV R8, RZ", True),
        ([FIRST, EMPTY_GROUP, LEAVE_ONE], "MOV R24, RZ", False),
        # No wait covers a group that is still open.
        ([FIRST.removesuffix(", gsb0"), WAIT_FOR_ALL], "MOV R24, RZ", True),
        # One path is enough.
        ([FIRST, "@P0 BRA `(.L_0)", WAIT_FOR_ALL, ".L_0:"], "MOV R24, RZ", True),
        ([FIRST, "@P0 BRA `(.L_0)", SECOND, ".L_0:", LEAVE_ONE], "MOV R24, RZ", True),
        ([FIRST], FIRST, False),
        ([SECOND], FIRST.replace("R24", "R8"), True),
    ],
)
def test_a_write_is_found_if_a_running_product_uses_the_register(before, write, is_found):
    assert hopper_sass.overwrites(code(*before, write, "EXIT")) == [write] * is_found


@pytest.mark.parametrize(("wait", "is_found"), [(LEAVE_ONE, True), (WAIT_FOR_ALL, False)])
def test_a_product_runs_on_into_the_next_lap(wait, is_found):
    loop = code(".L_0:", load := "LDSM.16.M88.4 R8, [R0]", SECOND, wait, "@P0 BRA `(.L_0)", "EXIT")
    assert hopper_sass.overwrites(loop) == [load] * is_found


def test_the_inner_loop_skips_masks_and_counts_what_overlaps():
    tile = [
        ".L_1:", EXPONENTIAL, FIRST, SECOND, LEAVE_ONE,
        "@P0 BRA `(.L_2)", "FSEL R24, R24, -INF, P1", ".L_2:",
        EXPONENTIAL, EXPONENTIAL, WAIT_FOR_ALL, "@P2 BRA `(.L_1)",
    ]  # fmt: skip
    task = [".L_0:", FIRST, WAIT_FOR_ALL, "NOP", "NOP", "@P3 BRA `(.L_3)", *tile, ".L_3:"]
    inner, outer = hopper_sass.laps(code(*task, "@P4 BRA `(.L_0)", SECOND, "EXIT"))
    assert [hopper_sass.others_per_product(lap) for lap in (inner, outer)] == [3.5, 5]
    assert hopper_sass.overlapped_exponentials(inner) == 2
    assert hopper_sass.registers_in_use(inner) == 40
