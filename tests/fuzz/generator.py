"""Random valid kernels. A seed's remainders choose the family, and whether the compiler's thresholds are lowered."""

import dataclasses

from fuzz.combinations import Combination
from fuzz.edges import Edge
from fuzz.experts import Expert
from fuzz.matmuls import Matmul
from fuzz.mixtures import Mixture
from fuzz.packings import Packing
from fuzz.promotions import Promotion
from fuzz.ragged import Ragged
from fuzz.reals import RealMatmul, RealRows
from fuzz.scripts import Script
from fuzz.stacks import Stack
from fuzz.sweeps import Sweep
from fuzz.tensors import Convolution, Strided
from fuzz.threads import Threads
from fuzz.tokens import Token
from fuzz.views import View

FAMILIES = (
    *(Mixture, Matmul, Sweep, View) * 3,
    *(Script, Promotion, Edge, Threads, Combination) * 2,
    *(Token, Ragged, Packing) * 3,
    *(Expert, Stack, RealMatmul, RealRows, Strided, Convolution),
)
_REAL_THRESHOLDS_EVERY = 5  # it shares no factor with the length of FAMILIES, so every family gets its fifth


def family_of(seed):
    return FAMILIES[seed % len(FAMILIES)]


def generate(seed):
    program = family_of(seed)(seed).program()
    return dataclasses.replace(program, pressures=[]) if seed % _REAL_THRESHOLDS_EVERY == 0 else program
