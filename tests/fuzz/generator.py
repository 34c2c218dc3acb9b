"""Random valid kernels. A seed's remainder chooses the family."""

from fuzz.experts import Expert
from fuzz.matmuls import Matmul
from fuzz.mixtures import Mixture
from fuzz.stacks import Stack
from fuzz.sweeps import Sweep

FAMILIES = (*(Mixture, Matmul, Sweep) * 2, Expert, *(Mixture, Matmul, Sweep) * 2, Stack)


def family_of(seed):
    return FAMILIES[seed % len(FAMILIES)]


def generate(seed):
    return family_of(seed)(seed).program()
