"""What each chip has, as data. The compiler and the simulator share this package and nothing else."""

from tilewright.chips.catalog import Chip, chip_names, chip_of_card, families_with, get_chip

__all__ = ["Chip", "chip_names", "chip_of_card", "families_with", "get_chip"]
