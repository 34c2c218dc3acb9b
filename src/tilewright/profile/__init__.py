"""Modelled device time, and where it goes. Nothing here was measured on a card."""

from tilewright.profile.launch import Profile
from tilewright.profile.recordings import do_bench, recording

__all__ = ["Profile", "do_bench", "recording"]
