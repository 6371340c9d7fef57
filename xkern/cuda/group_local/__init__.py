"""Group-local convolution on CUDA."""

from xkern.cuda.group_local import launches
from xkern.plans.backend import Preparers
from xkern.plans.group_local_operations import DataGradient, Forward, WeightGradient

PREPARERS: Preparers = {
    Forward: launches.forward,
    DataGradient: launches.backward_data,
    WeightGradient: launches.backward_weight,
}
