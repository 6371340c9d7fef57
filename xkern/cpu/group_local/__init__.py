"""Group-local convolution on the CPU.

Each position is a small matrix product. The forward pass and the data gradient put the batch across the lanes and
repeat each weight, which suits any number of channels; a small batch puts the result's channels there instead or, where
those are few, positions. The weight gradient sums over the batch, so its lanes always hold channels or positions.
"""

from xkern.cpu.group_local import launches
from xkern.plans.backend import Preparers
from xkern.plans.group_local_operations import DataGradient, Forward, WeightGradient

PREPARERS: Preparers = {
    Forward: launches.forward,
    DataGradient: launches.backward_data,
    WeightGradient: launches.backward_weight,
}
