"""Graph Engine operator packages, which `tilewright ge` writes. Nothing here is public."""
