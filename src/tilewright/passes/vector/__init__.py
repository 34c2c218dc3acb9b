"""The Vector cores' work is made legal and cheap."""
